"""Train classifiers from little data, with Dual Pattern Learning and Decision Propagation."""

import lazy_loader

__version__ = "0.6.0"

# Names load on first use, so that `twofold --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
