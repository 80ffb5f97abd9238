"""Independent random streams from one seed.

Each purpose draws from its own stream. So two runs that differ only in their method see the same
subset, initial weights, batches and crops, and a resumed run needs no saved generator.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


def seeded(seed: int, purpose: str, epoch: int = 0) -> torch.Generator:
    """A CPU generator for one purpose in one epoch."""
    return torch.Generator().manual_seed(random.Random(f"{seed} {purpose} {epoch}").getrandbits(63))


@contextmanager
def seeded_globally(
    seed: int, purpose: str, epoch: int = 0, device: torch.device | None = None
) -> Iterator[Callable[[int], None]]:
    """Seed the global generators that initialisation and dropout use, and restore them after.

    It gives a function that moves them to the stream of that number.
    """
    device = device or torch.device("cpu")
    first = seeded(seed, purpose, epoch).initial_seed()
    accelerators = [] if device.type == "cpu" else [device]

    def move_to(number: int) -> None:
        torch.default_generator.manual_seed(first + number)
        if accelerators:
            state = torch.Generator(device).manual_seed(first + number).get_state()
            torch.get_device_module(device).set_rng_state(state, device)

    with torch.random.fork_rng(accelerators, device_type=device.type):
        move_to(0)
        yield move_to
