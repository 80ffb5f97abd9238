"""A trainer's state between two epochs, as one safetensors file."""

from pathlib import Path
from typing import Any

from twofold.storage import FORMAT_VERSION, check_version, read_tensors, write_tensors
from twofold.training.loop import Trainer
from twofold.training.optimizers import load_optimizer_, optimizer_tensors

History = list[dict[str, Any]]


def save_checkpoint(path: Path, trainer: Trainer, history: History) -> None:
    parts = {"model": trainer.model.state_dict(), "optimizer": optimizer_tensors(trainer.optimizer)}
    parts["average"] = trainer.average.means
    tensors = {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}
    scaler = trainer.scaler.state_dict()
    write_tensors(
        path, tensors, {"format_version": FORMAT_VERSION, "history": history, "scaler": scaler}
    )


def read_history(path: Path) -> History:
    _, notes = read_tensors(path)
    check_version(notes, path)
    return notes["history"]


def load_checkpoint_(path: Path, trainer: Trainer) -> None:
    """Put the trainer back where it was."""
    tensors, notes = read_tensors(path)
    parts: dict[str, dict[str, Any]] = {"model": {}, "optimizer": {}, "average": {}}
    for name, tensor in tensors.items():
        part, _, key = name.partition("/")
        parts[part][key] = tensor
    trainer.model.load_state_dict(parts["model"])
    load_optimizer_(trainer.optimizer, parts["optimizer"])
    for name, mean in trainer.average.means.items():
        mean.copy_(parts["average"][name])
    if notes["scaler"]:
        trainer.scaler.load_state_dict(notes["scaler"])
