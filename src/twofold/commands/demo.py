"""`demo`: one cell of the DPL paper's Table 10, on the bundled digits."""

from tempfile import TemporaryDirectory

from twofold.commands.compare import compare
from twofold.data.sources.idx import MNIST_SAMPLE
from twofold.storage import StrPath
from twofold.studies.comparison import Comparison

PER_CLASS = 30
SEEDS = 4


def demo(
    out: StrPath | None = None, *, seed: int = 0, device: str = "auto", quiet: bool = False
) -> Comparison:
    """Compare LeNet-5 with and without DPL on 30 digits a class, scored on the rest of the sample.

    The runs and the report are kept only if `out` is given.
    """
    with TemporaryDirectory() as spare:
        return compare(
            MNIST_SAMPLE,
            out or spare,
            methods="dpl",
            seeds=SEEDS,
            recipe="dpl-mnist",
            per_class=PER_CLASS,
            seed=seed,
            device=device,
            report=bool(out),
            quiet=quiet,
        )
