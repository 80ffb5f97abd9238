"""The files of a run, and the step by which a new run takes an old one's place."""

import os
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier
from twofold.classifier.description import Description
from twofold.data.dataset import Record
from twofold.data.table import Table
from twofold.device.hardware import Hardware
from twofold.errors import InputError, listing
from twofold.media import MODALITIES
from twofold.models.own import ModelFunction, OwnModel, is_own_name
from twofold.output import csv_text
from twofold.recipes.recipe import Recipe, differences, load_recipe, to_toml
from twofold.runs import migrations
from twofold.seeds import seeded_globally
from twofold.storage import (
    FORMAT_VERSION,
    StrPath,
    as_path,
    check_version,
    from_plain,
    partial_of,
    read_json,
    read_tensors,
    to_plain,
    write_json,
    write_tensors,
    write_whole,
)


class RunFolder:
    """A run that is to replace another is trained in a hidden folder inside it. Renaming that
    folder is the one step that replaces the model: from then on, readers look there first, and its
    files are moved out one by one."""

    def __init__(self, path: StrPath, replaces: "RunFolder | None" = None) -> None:
        self.path, self.replaces = as_path(path, "the run folder"), replaces
        self.description = self.path / "model.json"
        self.weights = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.json"
        self.recipe = self.path / "recipe.toml"
        self.trained_on = self.path / "trained_on.safetensors"
        self.split = self.path / "split.csv"
        self.left_out = self.path / "left_out.csv"
        self.report = self.path / "report.html"
        self.wrong_labels = self.path / "likely_wrong_labels.csv"
        self.tensorboard = self.path / "tensorboard"
        self._ready = self.path / ".twofold-ready"

    @property
    def home(self) -> "RunFolder":
        """Where the run's files end up."""
        return self.replaces or self

    @property
    def replacement(self) -> "RunFolder":
        return RunFolder(self.path / ".twofold-next", self)

    @property
    def names(self) -> list[Path]:
        """All that a run may write."""
        results = self.weights, self.metrics, self.report, self.wrong_labels
        inputs = self.recipe, self.split, self.left_out, self.trained_on
        return [self.description, self.checkpoint, *results, *inputs]

    @property
    def files(self) -> list[Path]:
        return [file for file in self.names if os.path.lexists(file)]

    @property
    def is_finished(self) -> bool:
        return self._latest(self.description).exists()  # written after the weights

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

    def begin(self, recipe: Recipe, table: Table, record: Record) -> None:
        """Write what the run trains on, and how."""
        self.path.mkdir(exist_ok=True)
        for file in self.files[::-1]:  # of a start that saved no step
            if file != self.trained_on:
                file.unlink()
        rows = ((table.name(s.item), s.label, s.split, s.group) for s in table.samples)
        texts = {self.recipe: to_toml(recipe)}
        texts[self.split] = csv_text([("path", "label", "split", "group"), *rows])
        if table.left_out:
            reasons = ((table.name(entry.item), entry.reason) for entry in table.left_out)
            texts[self.left_out] = csv_text([("path", "reason"), *reasons])
        assert record.sketches is not None
        assert record.near_copies is not None
        tensors = {"fingerprints": record.trained, "labels": record.targets, **record.held_out}
        tensors |= {"held_back": record.calibration, "near_copies": record.near_copies}
        tensors["sketches"] = record.sketches
        hashes = {file.name: sha256(text.encode()).hexdigest() for file, text in texts.items()}
        write_tensors(self.trained_on, tensors, {"classes": record.classes, "files": hashes})
        for file, text in texts.items():
            write_whole(file, text.encode())

    def end(self) -> None:
        """Remove the checkpoint, and whatever a killed process left half written. A replacement
        then takes its place."""
        for file in map(partial_of, self.names):
            file.unlink(missing_ok=True)
        if self.replaces:
            self.path.rename(self.replaces._ready)
            self.replaces.move_in()
        else:
            self.checkpoint.unlink(missing_ok=True)

    def move_in(self) -> None:
        """Move a complete replacement's files here. It can be cut short and called again."""
        ready = RunFolder(self._ready)
        if not ready.path.is_dir():
            return
        if ready.checkpoint.exists():  # which marks that no file has been moved yet
            for ours, theirs in zip(self.names, ready.names, strict=True):
                if ours == self.checkpoint or not theirs.exists():
                    ours.unlink(missing_ok=True)
                partial_of(ours).unlink(missing_ok=True)
            ready.checkpoint.unlink()
        for file in ready.files[::-1]:
            file.replace(self.path / file.name)
        with suppress(OSError):  # a file manager may have put something there
            ready.path.rmdir()

    def write_classifier(self, classifier: Classifier) -> None:
        notes = {"format_version": FORMAT_VERSION}
        write_tensors(self.weights, classifier.backbone.state_dict(), notes)
        preprocessing = {classifier.modality.description_key: classifier.preprocessor.describe()}
        write_json(self.description, to_plain(classifier.description) | preprocessing)

    def read_classifier(self, hardware: Hardware, own: ModelFunction | None = None) -> Classifier:
        """`own` builds the model, for a run that was trained with such a function."""
        self.require_finished()
        plain, weights = self._read_model()
        plain, source = migrations.upgrade_description(plain), self.description
        kinds = [each for each in MODALITIES.values() if each.description_key in plain]
        if len(kinds) != 1:
            keys = listing(each.description_key for each in MODALITIES.values())
            raise InputError(f"{source} must have exactly one of {keys}")
        preprocessor = kinds[0].restore_preprocessor(plain.pop(kinds[0].description_key), source)
        description = from_plain(Description, plain, source)
        name, shape = description.architecture, preprocessor.modality.input_shape
        if own is not None and not is_own_name(name):
            raise InputError(f"{self.path} holds {name}, which is rebuilt without model=")
        with seeded_globally(0, "weights to be replaced"):
            name = name if own is None else OwnModel(own)
            model = description.build(name, shape)
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"{self.weights} does not fit {source if own is None else name}: {error}"
            ) from error
        classifier = Classifier(model, preprocessor, description, hardware)
        classifier.model.eval()
        return classifier

    def _read_model(self) -> tuple[Any, dict[str, Tensor]]:
        """`model.json` and the weights, of one and the same run even while it is being replaced."""
        while True:
            before = self._model_files()
            try:
                check_version(plain := read_json(self._latest(self.description)), self.description)
                weights = read_tensors(self._latest(self.weights))[0]
            except InputError:
                if self._model_files() == before:
                    raise
            else:
                if self._model_files() == before:
                    return plain, weights

    def read_recipe(self) -> Recipe:
        return migrations.upgrade_recipe(load_recipe(self._latest(self.recipe)), self.read_record())

    def require_same(self, recipe: Recipe, record: Record) -> None:
        """Refuse to go on with anything other than what `begin` recorded."""
        changes, was = differences(self.read_recipe(), recipe), self.read_record()
        same_samples = torch.equal(was.trained, record.trained)
        same_labels = torch.equal(was.targets, record.targets) and was.classes == record.classes
        if not changes and not (same_samples and same_labels):
            what = "labels" if same_samples else f"{recipe.modality.kind}s"
            changes = [f"the training {what} have changed"]
        pairs = {
            f"{split} samples": (was.held_out[split], record.held_out[split])
            for split in was.held_out
        }
        pairs["samples to calibrate on"] = was.calibration, record.calibration
        changes = changes or [
            f"the {what} have changed" for what, pair in pairs.items() if not torch.equal(*pair)
        ]
        if changes:
            raise InputError(f"cannot resume {self.home.path}: {'; '.join(changes)}")

    def read_record(self) -> Record:
        tensors, notes = read_tensors(self._latest(self.trained_on))
        stored = migrations.upgrade_record(tensors)
        return Record(
            trained=stored["fingerprints"],
            targets=stored["labels"],
            classes=notes["classes"],
            held_out={name: stored[name] for name in ("validation", "test") if name in stored},
            calibration=stored["held_back"],
            sketches=stored["sketches"],
            near_copies=stored["near_copies"],
        )

    def _latest(self, file: Path) -> Path:
        return newer if (newer := self._ready / file.name).exists() else file

    def _model_files(self) -> list[object]:
        """Changes whenever either file is moved or replaced."""
        found: list[object] = []
        for file in map(self._latest, (self.description, self.weights)):
            with suppress(OSError):
                found.append((file, file.stat().st_ino))
        return found
