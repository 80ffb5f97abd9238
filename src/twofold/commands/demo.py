"""`demo`: one cell of the DPL paper's Table 10, on the bundled digits."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from twofold.commands.train import train
from twofold.data.sources.idx import MNIST_SAMPLE

PER_CLASS = 30
PAPER_ERRORS = {"plain": 0.1405, "dpl": 0.0967}
"""Table 10 at 30 images a class, on MNIST's test set."""


@dataclass(frozen=True)
class DemoRow:
    method: str
    error: float
    count: int
    paper_error: float


def demo(*, seed: int = 0, device: str = "auto", quiet: bool = False) -> list[DemoRow]:
    """Train LeNet-5 with and without DPL on 30 digits a class, and score the rest of the sample."""
    rows = []
    with TemporaryDirectory() as folder:
        for method, paper_error in PAPER_ERRORS.items():
            test = train(
                MNIST_SAMPLE,
                Path(folder, method),
                recipe="dpl-mnist",
                method=method,
                per_class=PER_CLASS,
                seed=seed,
                device=device,
                quiet=quiet,
            ).test
            assert test
            rows.append(DemoRow(method, 1 - test.accuracy, test.count, paper_error))
    return rows
