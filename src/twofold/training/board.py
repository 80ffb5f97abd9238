"""A run's history for TensorBoard."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from twofold.errors import InputError


class Board:
    def __init__(self, folder: Path) -> None:
        if find_spec("tensorboard") is None:
            raise InputError("--tensorboard needs that package: pip install tensorboard")
        self.folder = folder
        self._writer: Any = None

    def log(self, step: int, entry: dict[str, Any]) -> None:
        """The first entry hides what an earlier start logged from that step on."""
        from torch.utils.tensorboard import SummaryWriter

        self._writer = self._writer or SummaryWriter(str(self.folder), purge_step=step)
        for name, value in entry.items():
            if name not in ("epoch", "refit"):
                self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
