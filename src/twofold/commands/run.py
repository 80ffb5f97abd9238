"""One run, from its data and its recipe to a finished folder."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from twofold.classifier.scoring import Score
from twofold.commands.learner import Learner
from twofold.commands.run_data import RunData
from twofold.console import Progress, say
from twofold.errors import listing
from twofold.models.cost import count_parameters
from twofold.recipes.recipe import Recipe
from twofold.storage import read_json, write_json
from twofold.training.checkpoint import History, load_checkpoint_, read_history, save_checkpoint
from twofold.training.hardware import Hardware
from twofold.training.run_folder import RunFolder
from twofold.training.turns import Job

OnEpoch = Callable[[dict[str, Any]], object]

SECONDS_BETWEEN_SAVES = 5
"""Or longer, so that saving takes 1% of the time. On a GPU, a save can outlast an epoch."""


class Run:
    """Making one checks everything and writes nothing."""

    def __init__(
        self, folder: RunFolder, data: RunData, recipe: Recipe, hardware: Hardware
    ) -> None:
        self.folder, self.data, self.hardware = folder, data, hardware
        self.learner = Learner(data, "train", recipe, hardware)
        self.history: History = []
        self.validation: Score | None = None

    @property
    def recipe(self) -> Recipe:
        return self.learner.recipe

    def fit(self, resuming: bool, deadline: float | None, on_epoch: OnEpoch | None) -> Job[None]:
        """Train the epochs that are not yet done, saving as it goes, and finish the run."""
        folder, stages = self.folder, ["train", "refit"] if self.recipe.refit else ["train"]
        if resuming:
            self.history = read_history(folder.checkpoint)
            if folder.metrics.exists() and (saved := read_json(folder.metrics)["validation"]):
                self.validation = Score(**saved)
        self._introduce()
        with self.hardware.tuned():
            for number, stage in enumerate(stages):
                if stage == "refit":
                    say("Refitting: training again, with the validation split too")
                    self.learner = Learner(self.data, stage, self.recipe, self.hardware)
                done = len(self.history) - number * self.recipe.epochs
                if done >= self.recipe.epochs and stage != stages[-1]:
                    continue
                self.learner.prepare(None if number or resuming else deadline)
                if done:
                    load_checkpoint_(folder.checkpoint, self.learner.trainer)
                self._describe_training(done)
                yield from self._train(stage, done, on_epoch)
            if self.validation is None:  # as when version 1 stopped after its last epoch
                self.validation = self._score("validation")
            self._write_metrics(self._score("test"))
        self.learner.classifier.save(folder)
        folder.checkpoint.unlink()

    def _train(self, stage: str, done: int, on_epoch: OnEpoch | None) -> Job[None]:
        epochs, trainer, save_at = self.recipe.epochs, self.learner.trainer, time.monotonic()
        with Progress(f"Epoch {done + 1}/{epochs}", epochs, done) as progress:
            for epoch in range(done, epochs):
                entry = yield from trainer.epoch(epoch, progress.advance)
                figures, is_last = f"loss {entry['loss']:.4f}", epoch + 1 == epochs
                entry |= {"refit": True} if stage == "refit" else {}
                is_due = is_last or (epoch + 1) % self.recipe.validate_every == 0
                if stage == "train" and is_due and (score := self._score("validation")):
                    entry["validation_accuracy"] = score.accuracy
                    figures += f", validation {score.accuracy:.1%}"
                    self.validation = score if is_last else None
                progress.text = f"Epoch {min(epoch + 2, epochs)}/{epochs}, {figures}"
                self.history.append(entry)
                if len(self.history) == 1:  # so that a run that cannot start replaces nothing
                    self.folder.begin(self.recipe, self.data.table, self.data.record)
                if on_epoch or time.monotonic() >= save_at:
                    now = time.monotonic()
                    self._write_metrics()
                    save_checkpoint(self.folder.checkpoint, trainer, self.history)
                    save_at = now + max(SECONDS_BETWEEN_SAVES, 100 * (time.monotonic() - now))
                if on_epoch:
                    on_epoch(entry)
            progress.line()

    def _score(self, split: str) -> Score | None:
        return self.data.score(self.learner.classifier, split)

    def _write_metrics(self, test: Score | None = None) -> None:
        metrics = {
            "test": test and asdict(test),
            "validation": self.validation and asdict(self.validation),
            "device": str(self.hardware.device),
            "precision": self.hardware.precision,
            "compiled": self.learner.trainer.compiled is not None,
            "history": self.history,
        }
        write_json(self.folder.metrics, metrics)

    def _introduce(self) -> None:
        recipe, data, objective = self.recipe, self.data, self.learner.objective
        channels, height, width = recipe.decoder.input_shape
        splits = [split for split in data.stores if split != "refit"]
        counts = ", ".join(f"{len(data.stores[split]):,} {split}" for split in splits)
        form = f"{height}x{width} {'grey' if channels == 1 else 'colour'}"
        if sound := recipe.sound:
            form = f"{sound.seconds:g} s windows at {sound.rate:,} Hz, {sound.front_end}"
        streamed = sum(data.stores[split].streamed for split in splits)
        form += f"; {streamed:,} do not fit --memory, and stream from disk" * bool(streamed)
        say(f"Classes: {listing(data.classes, 12)}")
        say(f"Data: {len(data.classes)} classes; {counts}; as {form}")
        start = "pretrained" if recipe.pretrained else "from scratch"
        start += f", frozen up to {recipe.tune.frozen}" if recipe.tune.frozen else ""
        say(f"Model: {recipe.model}, {start}, {count_parameters(objective.model):,} parameters")
        places = [f"mixing after {recipe.dpl.cut}"] * recipe.uses("dpl")
        places += [f"{len(objective.units)} DPMs"] * recipe.uses("dpm")
        say(f"Method: {', '.join([recipe.method, *places])}")
        changes = ", ".join(recipe.augment.in_use()) if recipe.tune.views != 1 else ""
        views = f", in {recipe.tune.views} fixed views" * (recipe.tune.views > 1)
        say(f"Augmentation: {changes + views if changes else 'none'}")

    def _describe_training(self, epochs_done: int) -> None:
        recipe, hardware = self.recipe, self.hardware
        say(
            f"Training: {recipe.epochs} epochs of {recipe.optimizer.name} in batches of "
            f"{recipe.batch_size}, on {hardware.device} in {hardware.precision}, seed {recipe.seed}"
            + "; the first step compiles, which can take minutes"
            * bool(self.learner.trainer.compiled)
        )
        if epochs_done:
            say(f"Resuming after epoch {epochs_done}")
