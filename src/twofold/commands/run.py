"""One run, from its data and its recipe to a finished folder."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from twofold.classifier.description import Temperature
from twofold.classifier.metrics import Answers
from twofold.classifier.scoring import Score
from twofold.commands.introduction import describe_training, introduction
from twofold.commands.learner import Learner
from twofold.commands.run_data import RunData
from twofold.console import Progress, say
from twofold.models.cost import count_parameters
from twofold.recipes.recipe import Recipe
from twofold.signals import DEFERRAL, leave
from twofold.storage import from_plain, read_json, write_json
from twofold.training.board import Board
from twofold.training.checkpoint import Checkpoint, History, Writer
from twofold.training.hardware import Hardware
from twofold.training.margins import Margins
from twofold.training.ranks import ALONE, Ranks
from twofold.training.run_folder import RunFolder
from twofold.training.turns import Job

OnEpoch = Callable[[dict[str, Any]], object]

STEPS_OF_GRACE = 3
"""After a signal, the other ranks go on for so long, since the first needs them until it saves."""


@dataclass(frozen=True)
class Audience:
    """Who is told about a run, besides its folder and the console."""

    on_epoch: OnEpoch | None = None
    board: Board | None = None
    command: str | None = None
    """The one that repeats the run, for the report. Without it, none is written."""


class Run:
    """Making one checks everything and writes nothing. Only the first rank touches the folder."""

    def __init__(
        self,
        folder: RunFolder,
        data: RunData,
        recipe: Recipe,
        hardware: Hardware,
        ranks: Ranks = ALONE,
        audience: Audience | None = None,
    ) -> None:
        self.folder, self.data, self.hardware, self.ranks = folder, data, hardware, ranks
        self.audience = audience or Audience()
        self.learner = Learner(data, "train", recipe, hardware, ranks)
        self.history: History = []
        self.validation: Score | None = None
        self.temperature: Temperature | None = None
        self._answers: dict[str, Answers] = {}
        self._writer, self._is_begun, self._grace = Writer(folder.checkpoint), False, STEPS_OF_GRACE

    @property
    def recipe(self) -> Recipe:
        return self.learner.recipe

    def fit(self, resuming: bool, deadline: float | None = None) -> Job[None]:
        """Train the steps that are not yet done, saving as it goes, and finish the run."""
        checkpoint = self._recall() if resuming else None
        for topic, text in introduction(self.learner).items():
            say(f"{topic}: {text}")
        stages = ["train", "refit"] if self.recipe.refit else ["train"]
        with self.hardware.tuned():
            for number, stage in enumerate(stages):
                if stage == "refit":
                    say("Refitting: training again, with the validation split too")
                    self.learner = Learner(self.data, stage, self.recipe, self.hardware, self.ranks)
                done = len(self.history) - number * self.recipe.epochs
                if done >= self.recipe.epochs and stage != stages[-1]:
                    continue
                self.learner.prepare(None if number or resuming else deadline)
                trainer = self.learner.trainer
                if checkpoint and (done or checkpoint.notes.get("tally", {}).get("steps")):
                    checkpoint.restore_(trainer)
                checkpoint = None
                slow = "; the first step compiles, which can take minutes" * bool(trainer.compiled)
                say(f"Training: {describe_training(self.learner)}{slow}")
                if done or trainer.tally.steps:
                    say(f"Resuming after {self._place(done)}")
                try:
                    with DEFERRAL.held():
                        yield from self._train(stage, done)
                finally:
                    self._writer.wait()
            self._finish()

    def _recall(self) -> Checkpoint:
        folder, self._is_begun = self.folder, True
        checkpoint, metrics = self.ranks.first(
            lambda: (Checkpoint.read(folder.checkpoint), read_json(folder.metrics))
        )
        self.history = checkpoint.notes["history"]
        self.validation = (
            from_plain(Score, v, folder.metrics) if (v := metrics["validation"]) else None
        )
        self.temperature = Temperature(**t) if (t := checkpoint.notes.get("temperature")) else None
        return checkpoint

    def _train(self, stage: str, done: int) -> Job[None]:
        epochs, audience = self.recipe.epochs, self.audience
        with Progress(f"Epoch {done + 1}/{epochs}", epochs, done) as progress:
            for epoch in range(done, epochs):
                entry = yield from self._epoch(epoch, progress)
                entry |= {"refit": True} if stage == "refit" else self._assess(epoch + 1)
                figures = f"loss {entry['loss']:.4f}"
                if "validation_accuracy" in entry:
                    figures += f", validation {entry['validation_accuracy']:.1%}"
                progress.text = f"Epoch {min(epoch + 2, epochs)}/{epochs}, {figures}"
                self.history.append(entry)
                if audience.on_epoch or not self._is_begun or epoch + 1 == epochs:
                    self._save(epoch)
                if audience.board and self.ranks.is_first:
                    audience.board.log(len(self.history), entry)
                if audience.on_epoch:
                    self._writer.wait()
                    audience.on_epoch(entry)
            progress.line()

    def _epoch(self, epoch: int, progress: Progress) -> Job[dict[str, Any]]:
        """The trainer's epoch, with a look at the clock and at signals after each step."""
        steps = self.learner.trainer.epoch(epoch)
        try:
            while True:
                progress.advance(share := next(steps))
                if DEFERRAL.received:
                    self._stop(epoch, DEFERRAL.received)
                if self._writer.is_due:
                    self._save(epoch)
                yield share
        except StopIteration as end:
            return end.value
        finally:
            steps.close()

    def _assess(self, epochs_done: int) -> dict[str, float]:
        """Calibrate and score, if it is time to."""
        recipe, found = self.recipe, dict[str, float]()
        if epochs_done == self.learner.trainer.plan.turn:
            self.temperature = self.learner.calibrate()
        is_last = epochs_done == recipe.epochs
        if is_last or epochs_done % recipe.validate_every == 0:
            score = self._score("validation")
            found |= {"validation_accuracy": score.accuracy} if score else {}
            self.validation = score if is_last else None
        if recipe.test_every and epochs_done % recipe.test_every == 0 and not is_last:
            found |= {"test_accuracy": score.accuracy} if (score := self._score("test")) else {}
        return found

    def _score(self, split: str) -> Score | None:
        classifier = self.learner.classifier
        classifier.description = replace(classifier.description, temperature=self.temperature)
        if split not in self.data.stores:
            return None
        self._answers[split] = self.data.answers(classifier, split, self.ranks)
        return self.data.score(self._answers[split], split)

    def _stop(self, epoch: int, signal: int) -> None:
        if not self.ranks.is_first and self._grace:
            self._grace -= 1
            return
        if self._is_begun or not self.folder.is_begun:
            self._save(epoch)
            self._writer.wait()
            say(f"Stopped and saved after {self._place(epoch)}; --resume goes on from there")
        else:
            say(f"Stopped. {self.folder.path} still holds the earlier run")
        leave(signal)

    def _place(self, epochs_done: int) -> str:
        steps = self.learner.trainer.tally.steps
        return f"step {steps} of epoch {epochs_done + 1}" if steps else f"epoch {epochs_done}"

    def _save(self, epoch: int) -> None:
        trainer, was_begun, self._is_begun = self.learner.trainer, self._is_begun, True
        if not self.ranks.is_first:
            return
        trainer.require_finite(epoch)
        if not was_begun:  # only now, so that a run that cannot start replaces nothing
            self.folder.begin(self.recipe, self.data.table, self.data.record)
        self._write_metrics()
        temperature = self.temperature and asdict(self.temperature)
        self._writer.save(trainer, history=list(self.history), temperature=temperature)

    def _finish(self) -> None:
        learned_validation = self.recipe.refit
        if not learned_validation and "validation" not in self._answers:  # as after a resume
            self.validation = self._score("validation")
        test = self._score("test")
        if test and self.recipe.test_every:
            self.history[-1]["test_accuracy"] = test.accuracy
        own = {name: tensor.cpu() for name, tensor in self.learner.trainer.margins.state.items()}
        margins = Margins.combined(self.ranks.gather(own, soon=True))

        def write() -> None:
            self._write_metrics(test)
            self.learner.classifier.save(self.folder)
            if command := self.audience.command:
                from twofold.commands.run_report import write_report  # with the plotting library

                score = test or self.validation
                answers = self._answers.get("test" if test else "validation")
                answers = answers if test or not learned_validation else None
                write_report(
                    self.folder, self.learner, self.history, score, answers, margins, command
                )
            self.folder.end()

        self.ranks.first(write)

    def _write_metrics(self, test: Score | None = None) -> None:
        metrics = {
            "test": test and asdict(test),
            "validation": self.validation and asdict(self.validation),
            "parameters": count_parameters(self.learner.objective.model),
            "device": str(self.hardware.device),
            "precision": self.hardware.precision,
            "processes": self.ranks.count,
            "launches": self.ranks.launches,
            "compiled": self.learner.trainer.compiled is not None,
            "history": self.history,
        }
        write_json(self.folder.metrics, metrics)
