"""`train`: from data to a run folder."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from twofold.classifier.classifier import Classifier
from twofold.classifier.description import Attachments, Description
from twofold.classifier.scoring import Score
from twofold.commands.prepare import build_objective, choose_preprocessing, settle_recipe
from twofold.commands.run_data import RunData
from twofold.console import Progress, say, silenced
from twofold.data.sources.any_source import Data, read_table
from twofold.models.cost import count_parameters
from twofold.recipes.files import load_recipe
from twofold.recipes.recipe import Recipe
from twofold.storage import StrPath, read_json, write_json
from twofold.training.checkpoint import History, load_checkpoint_, save_checkpoint
from twofold.training.hardware import Hardware
from twofold.training.loop import Trainer
from twofold.training.run_folder import RunFolder
from twofold.training.turns import Job, finish

OnEpoch = Callable[[dict[str, Any]], object]

SECONDS_BETWEEN_SAVES = 5
"""Or longer, so that saving takes 1% of the time. On a GPU, a save can outlast an epoch."""


@dataclass(frozen=True)
class Result:
    """A finished run. The scores are the last epoch's, and None where there is no such split."""

    out: Path
    recipe: Recipe
    test: Score | None
    validation: Score | None
    history: History = field(repr=False)

    @classmethod
    def read(cls, folder: RunFolder) -> "Result":
        metrics = read_json(folder.metrics)
        test, validation = (metrics[s] and Score(**metrics[s]) for s in ("test", "validation"))
        return cls(folder.path, load_recipe(folder.recipe), test, validation, metrics["history"])


def train(
    data: Data,
    out: StrPath,
    *,
    recipe: StrPath | Recipe = "auto",
    model: str | None = None,
    method: str | None = None,
    epochs: int | None = None,
    per_class: int | None = None,
    seed: int | None = None,
    pretrained: bool | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    memory: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Train a classifier on `data`, and save it in the folder `out`.

    `recipe` is `auto`, a built-in name, a TOML file or a `Recipe`. The next six arguments
    override its parts, and `settings` any other, by dotted key: `{"dpl.alpha": 0.5}`.
    `memory` is the GiB of decoded samples to hold, 2 by default; the rest stream from disk.
    `on_epoch` gets each entry of the history once that epoch is saved.
    """
    named = {"model": model, "method": method, "epochs": epochs, "seed": seed}
    named |= {"data.per_class": per_class, "pretrained": pretrained}
    settings = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    with silenced(quiet):
        options = device, memory, resume, overwrite, on_epoch
        return finish(training(data, out, recipe, settings, *options))


def training(
    data: Data,
    out: StrPath,
    recipe: StrPath | Recipe,
    settings: Mapping[str, Any],
    device: str = "auto",
    memory: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Job[Result]:
    """`train` as a job that pauses after each step."""
    folder = RunFolder(out)
    with folder.claimed(resume=resume, overwrite=overwrite):
        resuming = resume and folder.is_begun
        if resume and not resuming:
            say(f"{out} has no finished epoch to resume from, so this starts afresh")
        table = read_table(data)
        base = folder.recipe if resuming and recipe == "auto" else recipe
        settled = settle_recipe(base, settings, table)
        hardware = Hardware.choose(device, settled.precision)
        is_version_1 = resuming and not folder.read_record().held_out
        run = _Run(folder, RunData(table, settled, memory, is_version_1), settled, hardware)
        if resuming:
            folder.require_same(run.recipe, run.data.record)
        if not (resuming and folder.is_finished):
            history = load_checkpoint_(folder.checkpoint, run.trainer) if resuming else []
            yield from run.fit(history, on_epoch)
        return Result.read(folder)


class _Run:
    """A run that is ready to train. Making one checks everything and writes nothing."""

    def __init__(
        self, folder: RunFolder, data: RunData, recipe: Recipe, hardware: Hardware
    ) -> None:
        objective = build_objective(recipe, len(data.classes))
        recipe = replace(recipe, dpl=objective.dpl or recipe.dpl, dpm=objective.dpm or recipe.dpm)
        store, labels = data.stores["train"], data.record.labels
        description = Description(
            architecture=recipe.model,
            attachments=Attachments(dpl=objective.dpl, dpm=objective.dpm),
            classes=tuple(data.classes),
            preprocessing=choose_preprocessing(recipe, store),
            sound=recipe.sound,
        )
        self.folder, self.data, self.recipe = folder, data, recipe
        self.classifier = Classifier(objective.model, description, hardware)
        self.trainer = Trainer(objective, store, labels, self.classifier.batcher, recipe, hardware)

    def fit(self, history: History, on_epoch: OnEpoch | None) -> Job[None]:
        """Train the epochs that `history` lacks, saving as it goes, and finish the run."""
        epochs, trainer, folder = self.recipe.epochs, self.trainer, self.folder
        self._introduce(len(history))
        progress = Progress(f"Epoch {len(history) + 1}/{epochs}", epochs, len(history))
        save_at = time.monotonic()
        with trainer.hardware.tuned(), progress:
            for epoch in range(len(history), epochs):
                entry = yield from trainer.epoch(epoch, progress.advance)
                figures = f"loss {entry['loss']:.4f}"
                if validation := self._score("validation"):
                    entry["validation_accuracy"] = validation.accuracy
                    figures += f", validation {validation.accuracy:.1%}"
                progress.text = f"Epoch {min(epoch + 2, epochs)}/{epochs}, {figures}"
                history.append(entry)
                if epoch == 0:  # not sooner, so that a run that cannot start replaces nothing
                    folder.begin(self.recipe, self.data.table, self.data.record)
                if on_epoch or time.monotonic() >= save_at:
                    now = time.monotonic()
                    save_checkpoint(folder.checkpoint, trainer, history)
                    self._write_metrics(history)
                    save_at = now + max(SECONDS_BETWEEN_SAVES, 100 * (time.monotonic() - now))
                if on_epoch:
                    on_epoch(entry)
            progress.line()
            self._write_metrics(history, self._score("test"), self._score("validation"))
        self.classifier.save(folder)
        folder.checkpoint.unlink()

    def _score(self, split: str) -> Score | None:
        return self.data.score(self.classifier, split)

    def _write_metrics(
        self, history: History, test: Score | None = None, validation: Score | None = None
    ) -> None:
        hardware = self.trainer.hardware
        metrics = {
            "test": test and asdict(test),
            "validation": validation and asdict(validation),
            "device": str(hardware.device),
            "precision": hardware.precision,
            "compiled": self.trainer.compiled is not None,
            "history": history,
        }
        write_json(self.folder.metrics, metrics)

    def _introduce(self, epochs_done: int) -> None:
        recipe, trainer = self.recipe, self.trainer
        channels, height, width = recipe.decoder.input_shape
        counts = ", ".join(f"{len(labels):,} {split}" for split, labels in self.data.labels.items())
        form = f"{height}x{width} {'grey' if channels == 1 else 'colour'}"
        if sound := recipe.sound:
            form = f"{sound.seconds:g} s windows at {sound.rate:,} Hz, {sound.front_end}"
        streamed = sum(store.streamed for store in self.data.stores.values())
        form += f"; {streamed:,} do not fit --memory, and stream from disk" * bool(streamed)
        say(f"Data: {len(self.classifier.classes)} classes; {counts}; as {form}")
        parameters = count_parameters(trainer.model)
        start = "pretrained" if recipe.pretrained else "from scratch"
        say(f"Model: {recipe.model}, {start}, {parameters:,} parameters")
        places = [f"mixing after {recipe.dpl.cut}"] * recipe.uses("dpl")
        places += [f"{len(trainer.objective.units)} DPMs"] * recipe.uses("dpm")
        say(f"Method: {', '.join([recipe.method, *places])}")
        say(
            f"Training: {recipe.epochs} epochs of {recipe.optimizer.name} on "
            f"{trainer.hardware.device} in {trainer.hardware.precision}, seed {recipe.seed}"
            + ("; the first step compiles, which can take minutes" if trainer.compiled else "")
        )
        if epochs_done:
            say(f"Resuming after epoch {epochs_done}")
