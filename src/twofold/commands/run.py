"""One run, from its data and its recipe to a finished folder."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from twofold.commands.introduction import describe_training, introduction
from twofold.commands.learner import Learner
from twofold.commands.run_data import RunData
from twofold.commands.run_files import RunFiles
from twofold.console import Progress, say
from twofold.errors import InputError
from twofold.recipes.recipe import Recipe
from twofold.signals import DEFERRAL, leave
from twofold.training.board import Board
from twofold.training.checkpoint import Checkpoint
from twofold.training.hardware import Hardware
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
    tensorboard: bool = False
    command: str | None = None
    """The one that repeats the run, for the report. Without it, none is written."""

    def __post_init__(self) -> None:
        if self.tensorboard and find_spec("tensorboard") is None:
            raise InputError("--tensorboard needs that package: pip install tensorboard")


class Run:
    """Making one checks everything and writes nothing."""

    def __init__(
        self,
        folder: RunFolder,
        data: RunData,
        recipe: Recipe,
        hardware: Hardware,
        audience: Audience,
        ranks: Ranks = ALONE,
    ) -> None:
        self.data, self.hardware, self.audience, self.ranks = data, hardware, audience, ranks
        self.learner = Learner(data, "train", recipe, hardware, ranks)
        self.files, self._grace = RunFiles(folder, ranks), STEPS_OF_GRACE
        self._board = Board(folder.home.board, audience.tensorboard and ranks.is_first)

    @property
    def recipe(self) -> Recipe:
        return self.learner.recipe

    def fit(self, resuming: bool, deadline: float | None = None) -> Job[None]:
        """Train the steps that are not yet done, saving as it goes, and finish the run."""
        files = self.files
        checkpoint = files.recall() if resuming else None
        for topic, text in introduction(self.learner).items():
            say(f"{topic}: {text}")
        stages = ["train", "refit"] if self.recipe.refit else ["train"]
        with self.hardware.tuned(), closing(self._board), closing(files.writer):
            for number, stage in enumerate(stages):
                done = len(files.history) - number * self.recipe.epochs
                if done >= self.recipe.epochs and stage != stages[-1]:
                    continue
                self._prepare(stage, done, checkpoint, None if number or resuming else deadline)
                checkpoint = None
                with DEFERRAL.held():
                    yield from self._train(stage, done)
            files.scores.finish(self.learner)
            if files.scores.test and self.recipe.test_every:
                files.history[-1]["test_accuracy"] = files.scores.test.accuracy
            files.finish(self.learner, self.audience.command)

    def _prepare(
        self, stage: str, done: int, checkpoint: Checkpoint | None, deadline: float | None
    ) -> None:
        if stage == "refit":
            say("Refitting: training again, with the validation split too")
            self.learner = Learner(self.data, stage, self.recipe, self.hardware, self.ranks)
        self.learner.prepare(deadline)
        trainer = self.learner.trainer
        if checkpoint and (done or checkpoint.notes.get("tally", {}).get("steps")):
            checkpoint.restore_(trainer)
        slow = "; the first step compiles, which can take minutes" * bool(trainer.compiled)
        say(f"Training: {describe_training(self.learner)}{slow}")
        if done or trainer.tally.steps:
            say(f"Resuming after {self._place(done)}")

    def _train(self, stage: str, done: int) -> Job[None]:
        epochs, files, on_epoch = self.recipe.epochs, self.files, self.audience.on_epoch
        with Progress(f"Epoch {done + 1}/{epochs}", epochs, done) as progress:
            for epoch in range(done, epochs):
                entry = yield from self._epoch(epoch, progress)
                if stage == "refit":
                    entry["refit"] = True
                else:
                    entry |= files.scores.after_epoch(self.learner, epoch + 1)
                figures = f"loss {entry['loss']:.4f}"
                if "validation_accuracy" in entry:
                    figures += f", validation {entry['validation_accuracy']:.1%}"
                progress.text = f"Epoch {min(epoch + 2, epochs)}/{epochs}, {figures}"
                files.history.append(entry)
                if on_epoch or epoch + 1 == epochs:
                    files.save(self.learner, epoch)
                self._board.log(len(files.history), entry)
                if on_epoch:
                    files.writer.wait()
                    on_epoch(entry)
            progress.line()

    def _epoch(self, epoch: int, progress: Progress) -> Job[dict[str, Any]]:
        """The trainer's epoch, with a look at the clock and at signals after each step."""
        with closing(self.learner.trainer.epoch(epoch)) as steps:
            try:
                while True:
                    progress.advance(share := next(steps))
                    if DEFERRAL.received:
                        self._stop(epoch, DEFERRAL.received)
                    if self.files.writer.is_due:
                        self.files.save(self.learner, epoch)
                    yield share
            except StopIteration as end:
                return end.value

    def _stop(self, epoch: int, signal: int) -> None:
        files = self.files
        if not self.ranks.is_first and self._grace:
            self._grace -= 1
            return
        files.save(self.learner, epoch)
        files.writer.wait()
        say(f"Stopped and saved after {self._place(epoch)}; --resume goes on from there")
        if files.folder.replaces:
            say(f"Until it ends, {files.folder.home.path} holds the earlier run")
        leave(signal)

    def _place(self, epochs_done: int) -> str:
        steps = self.learner.trainer.tally.steps
        return f"step {steps} of epoch {epochs_done + 1}" if steps else f"epoch {epochs_done}"
