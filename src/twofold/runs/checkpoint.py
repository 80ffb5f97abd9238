"""A trainer's state between two steps, as one safetensors file."""

import time
import zlib
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twofold.errors import InputError
from twofold.runs.migrations import upgrade_checkpoint
from twofold.storage import FORMAT_VERSION, check_version, read_tensors, write_tensors
from twofold.training.loop import PartialEpoch, Trainer
from twofold.training.optimizers import load_optimizer_, optimizer_tensors

SECONDS_BETWEEN_SAVES = 8
SHARE_OF_THE_TIME = 0.018
"""Saves come less often where they would take more than this."""


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    notes: dict[str, Any]

    @classmethod
    def of(cls, trainer: Trainer, **notes: Any) -> "Checkpoint":
        """A copy, which training on does not change."""
        parts = {"model": trainer.model.state_dict(), **_own_state(trainer)}
        parts["optimizer"] = optimizer_tensors(trainer.optimizer)
        tensors = {
            f"{part}/{key}": value.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for part in parts
            for key, value in parts[part].items()
        }
        partial = vars(trainer.partial) | {"losses": trainer.partial.losses.tolist()}
        notes |= {"scaler": trainer.scaler.state_dict(), "tally": partial}
        return cls(tensors, {"format_version": FORMAT_VERSION, **notes})

    @classmethod
    def empty(cls) -> "Checkpoint":
        """Of a run that would start again from nothing."""
        return cls({}, {"format_version": FORMAT_VERSION, "history": []})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            tensors, notes = read_tensors(path)
        except InputError as error:
            raise InputError(f"{error}. It is damaged; --overwrite starts again") from error
        check_version(notes, path)
        checkpoint = cls(tensors, upgrade_checkpoint(notes))
        if checkpoint.notes["checksum"] not in (None, checkpoint._checksum()):
            raise InputError(f"{path} is damaged: its checksum differs; --overwrite starts again")
        return checkpoint

    def write(self, path: Path) -> None:
        write_tensors(path, self.tensors, self.notes | {"checksum": self._checksum()})

    def restore_(self, trainer: Trainer) -> None:
        """Put the trainer back where it was."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in self.tensors.items():
            part, _, key = name.partition("/")
            if part == "margins" and not trainer.hardware.ranks.is_first:  # they are the first's
                continue
            parts[part][key] = tensor
        try:
            trainer.model.load_state_dict(parts["model"])
        except RuntimeError as error:
            raise InputError(f"cannot resume with other layers: {error}") from error
        for part, state in _own_state(trainer).items():
            for key, tensor in parts[part].items():
                state[key].copy_(tensor)
        load_optimizer_(trainer.optimizer, parts["optimizer"])
        if self.notes["scaler"]:
            trainer.scaler.load_state_dict(self.notes["scaler"])
        losses = torch.tensor(self.notes["tally"]["losses"], device=trainer.hardware.device)
        trainer.partial = PartialEpoch(**self.notes["tally"] | {"losses": losses})

    def _checksum(self) -> int:
        total = 0
        for _, tensor in sorted(self.tensors.items()):
            total = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, total)
        return total


def _own_state(trainer: Trainer) -> dict[str, dict[str, Tensor]]:
    return {"average": trainer.average.means, "margins": trainer.margins.state}


class Writer:
    """Writes checkpoints on a thread of its own, so that training does not wait for the disk."""

    def __init__(self, path: Path) -> None:
        self.path, self._pool = path, ThreadPoolExecutor(1)
        self._saved_at, self._cost = time.monotonic(), 0.0
        self._writing: Future[None] | None = None

    @property
    def is_due(self) -> bool:
        """Raises if the last write failed."""
        if self._writing and not self._writing.done():
            return False
        self.wait()
        pause = max(SECONDS_BETWEEN_SAVES, self._cost / SHARE_OF_THE_TIME)
        return time.monotonic() >= self._saved_at + pause

    def save(self, trainer: Trainer, **notes: Any) -> None:
        self.wait()
        self._saved_at = time.monotonic()
        checkpoint = Checkpoint.of(trainer, **notes)
        self._cost = time.monotonic() - self._saved_at
        self._writing = self._pool.submit(self._write, checkpoint)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self._pool.shutdown()
        self.wait()

    def _write(self, checkpoint: Checkpoint) -> None:
        started = time.thread_time()
        checkpoint.write(self.path)
        self._cost += time.thread_time() - started
