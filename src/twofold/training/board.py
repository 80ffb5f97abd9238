"""A run's history for TensorBoard."""

from pathlib import Path
from typing import Any


class Board:
    def __init__(self, folder: Path, is_wanted: bool) -> None:
        self.folder, self.is_wanted = folder, is_wanted
        self._writer: Any = None

    def log(self, step: int, entry: dict[str, Any]) -> None:
        """The first entry hides what an earlier start logged from that step on."""
        if not self.is_wanted:
            return
        from torch.utils.tensorboard import SummaryWriter

        self._writer = self._writer or SummaryWriter(str(self.folder), purge_step=step)
        for name, value in entry.items():
            if name not in ("epoch", "refit"):
                self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
