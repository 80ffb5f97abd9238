"""The files of a run, and the rules that keep one run from harming another."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from twofold.data.sources import StrPath
from twofold.errors import InputError
from twofold.recipes.files import differences, load_recipe, to_toml
from twofold.recipes.recipe import Recipe
from twofold.storage import read_tensors, write_tensors, write_whole


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.description = self.path / "model.json"
        self.weights = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.json"
        self.recipe = self.path / "recipe.toml"
        self.trained_on = self.path / "trained_on.safetensors"

    @property
    def files(self) -> list[Path]:
        """Those of a run's files that are there."""
        first = self.description, self.checkpoint  # once these are gone, no run is left
        rest = self.weights, self.metrics, self.recipe, self.trained_on
        return [file for file in (*first, *rest) if file.exists()]

    @property
    def is_finished(self) -> bool:
        return self.description.exists()  # written last

    @property
    def is_begun(self) -> bool:
        """Whether at least one epoch is saved."""
        return self.is_finished or self.checkpoint.exists()

    @contextmanager
    def claimed(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Hold the folder against other processes, or refuse if it holds a run to keep."""
        if resume and overwrite:
            raise InputError("--resume keeps a run and --overwrite replaces it; choose one")
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, and a run needs a folder")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another process is training in {self.path}") from None
        try:
            with lock:
                if self.files and not (overwrite or (resume and self.is_begun)):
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

    def begin(
        self, recipe: Recipe, fingerprints: Tensor, labels: Tensor, classes: list[str]
    ) -> None:
        """Replace any earlier run with the record of what this one trains on, and how."""
        for file in self.files:
            file.unlink()
        write_whole(self.recipe, to_toml(recipe).encode())
        samples = {"fingerprints": fingerprints, "labels": labels}
        write_tensors(self.trained_on, samples, {"classes": classes})

    def require_same(
        self, recipe: Recipe, fingerprints: Tensor, labels: Tensor, classes: list[str]
    ) -> None:
        """Refuse to go on with anything other than what `begin` recorded."""
        changes = differences(load_recipe(self.recipe), recipe)
        samples, notes = read_tensors(self.trained_on)
        same_samples = torch.equal(samples["fingerprints"], fingerprints)
        same_labels = torch.equal(samples["labels"], labels) and notes["classes"] == classes
        if not changes and not (same_samples and same_labels):
            changes = [f"the training {'labels' if same_samples else 'images'} have changed"]
        if changes:
            raise InputError(f"cannot resume {self.path}: {'; '.join(changes)}")

    def trained_fingerprints(self) -> Tensor:
        return read_tensors(self.trained_on)[0]["fingerprints"]
