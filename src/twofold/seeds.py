"""Independent random streams from one seed.

Each purpose draws from its own stream. So two runs that differ only in their method see the same
subset, initial weights, batches and crops, and a resumed run needs no saved generator.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def seeded(seed: int, purpose: str, epoch: int = 0) -> torch.Generator:
    """A CPU generator for one purpose in one epoch."""
    return torch.Generator().manual_seed(random.Random(f"{seed} {purpose} {epoch}").getrandbits(63))


@contextmanager
def seeded_globally(
    seed: int, purpose: str, epoch: int = 0, device: torch.device | None = None
) -> Iterator[None]:
    """Seed the global generators that initialisation and dropout use, and restore them after."""
    device = device or torch.device("cpu")
    stream = seeded(seed, purpose, epoch).initial_seed()
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(stream)
        if accelerators:
            state = torch.Generator(device).manual_seed(stream).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
