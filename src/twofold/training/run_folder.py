"""The files of a run, and the rules that keep one run from harming another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from twofold.data.table import Table
from twofold.errors import InputError, listing
from twofold.paths import StrPath, as_path
from twofold.recipes.files import differences, load_recipe, to_toml
from twofold.recipes.recipe import Recipe
from twofold.storage import partial_of, read_tensors, write_csv, write_tensors, write_whole


class Record(NamedTuple):
    """The fingerprints of a run's samples, by which it knows them again under any name."""

    trained: Tensor
    labels: Tensor
    classes: list[str]
    held_out: dict[str, Tensor]
    """Of `validation` and `test`. Format version 1 has neither."""
    held_back: Tensor
    """Of the training samples that calibrate. None do before version 3."""


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = as_path(path, "the run folder")
        self.description = self.path / "model.json"
        self.weights = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.json"
        self.recipe = self.path / "recipe.toml"
        self.trained_on = self.path / "trained_on.safetensors"
        self.split = self.path / "split.csv"
        self.left_out = self.path / "left_out.csv"
        self.report = self.path / "report.html"
        self.doubts = self.path / "likely_wrong_labels.csv"
        self.board = self.path / "tensorboard"

    @property
    def names(self) -> list[Path]:
        """All that a run may write. Once the first two are gone, no run is left."""
        results = self.weights, self.metrics, self.report, self.doubts
        inputs = self.recipe, self.split, self.left_out, self.trained_on
        return [self.description, self.checkpoint, *results, *inputs]

    @property
    def files(self) -> list[Path]:
        return [file for file in self.names if file.exists()]

    @property
    def is_finished(self) -> bool:
        return self.description.exists()  # written after the weights

    @property
    def is_complete(self) -> bool:
        """Whether the report is written too."""
        return self.is_finished and not self.checkpoint.exists()

    @property
    def is_begun(self) -> bool:
        """Whether at least one step is saved."""
        return self.is_finished or self.checkpoint.exists()

    def require_finished(self) -> None:
        if self.is_finished:
            return
        if self.is_begun:
            raise InputError(f"{self.path} holds an unfinished run; go on with train --resume")
        fault = "holds no model.json" if self.path.is_dir() else "is a file"
        near = sorted(
            islice((self.path if self.path.is_dir() else self.path.parent).glob("*"), 999)
        )
        runs = [p for p in (self.path.parent, *near) if os.access(p / "model.json", os.R_OK)]
        raise InputError(
            f"{self.path} {fault if self.path.exists() else 'does not exist'}. Give the folder "
            f"that train wrote first{f', such as {listing(runs, 3)}' if runs else ''}"
        )

    @contextmanager
    def claimed(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Hold the folder against other processes, or refuse if it holds a run to keep."""
        if resume and overwrite:
            raise InputError("--resume keeps a run and --overwrite replaces it; choose one")
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, and a run needs a folder")
        is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another process is training in {self.path}") from None
        except OSError as error:
            raise InputError(f"cannot write in {self.path}: {error.strerror}") from error
        try:
            with lock:
                # As a run leaves it that is killed before its first checkpoint is whole.
                is_stub = self.trained_on.exists() and not self.weights.exists()
                if self.files and not (overwrite or (resume and (self.is_begun or is_stub))):
                    go_on = "--resume to go on with it, " if self.checkpoint.exists() else ""
                    raise InputError(
                        f"{self.path} already holds a run ({self.files[0].name}); "
                        f"use {go_on}--overwrite to replace it, or another --out"
                    )
                yield
        finally:
            with suppress(OSError):
                (self.path / ".lock").unlink(missing_ok=True)
                if is_new:
                    self.path.rmdir()  # only if the run left nothing

    def begin(self, recipe: Recipe, table: Table, record: Record) -> None:
        """Replace any earlier run with the record of what this one trains on, and how."""
        for file in self.files:
            file.unlink()
        tensors = {"fingerprints": record.trained, "labels": record.labels, **record.held_out}
        tensors["held_back"] = record.held_back
        write_tensors(self.trained_on, tensors, {"classes": record.classes})
        write_whole(self.recipe, to_toml(recipe).encode())
        rows = ((table.name(s.item), s.label, s.split, s.group) for s in table.samples)
        write_csv(self.split, ("path", "label", "split", "group"), rows)
        if table.left_out:
            reasons = ((table.name(entry.item), entry.reason) for entry in table.left_out)
            write_csv(self.left_out, ("path", "reason"), reasons)

    def end(self) -> None:
        """Remove the checkpoint, and whatever a killed process left half written."""
        for file in (*map(partial_of, self.names), self.checkpoint):
            file.unlink(missing_ok=True)

    def require_same(self, recipe: Recipe, record: Record) -> None:
        """Refuse to go on with anything other than what `begin` recorded."""
        changes, was = differences(load_recipe(self.recipe), recipe), self.read_record()
        same_samples = torch.equal(was.trained, record.trained)
        same_labels = torch.equal(was.labels, record.labels) and was.classes == record.classes
        if not changes and not (same_samples and same_labels):
            what = "labels" if same_samples else f"{recipe.decoder.kind}s"
            changes = [f"the training {what} have changed"]
        pairs = {
            f"{split} samples": (was.held_out[split], record.held_out[split])
            for split in was.held_out
        }
        pairs["samples to calibrate on"] = was.held_back, record.held_back
        changes = changes or [
            f"the {what} have changed" for what, pair in pairs.items() if not torch.equal(*pair)
        ]
        if changes:
            raise InputError(f"cannot resume {self.path}: {'; '.join(changes)}")

    def read_record(self) -> Record:
        tensors, notes = read_tensors(self.trained_on)
        trained, labels = tensors.pop("fingerprints"), tensors.pop("labels")
        held_back = tensors.pop("held_back", trained[:0])
        return Record(trained, labels, notes["classes"], tensors, held_back)
