"""A run in its folder: checkpoints while `fit` trains, and then the scores and the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any, NamedTuple, Self

from torch import nn

from twofold.classifier.classifier import Classifier
from twofold.classifier.description import Temperature
from twofold.console import say
from twofold.errors import InputError
from twofold.models.cost import count_parameters
from twofold.process import leave, signals_deferred
from twofold.recipes.resolve import Setup
from twofold.runs.checkpoint import Checkpoint, Writer
from twofold.runs.claims import hashes_of, require_own
from twofold.runs.folder import RunFolder
from twofold.runs.result import SCORES, Result
from twofold.storage import from_plain, read_json, write_json
from twofold.tasks.score import Evaluation, Score
from twofold.training.fit import Callback
from twofold.training.log import Log
from twofold.training.loop import Trainer

OnEpoch = Callable[[dict[str, Any]], object]

STEPS_OF_GRACE = 3
"""After a signal, the other ranks go on for so long, since the first needs them until it saves."""


class Finished(NamedTuple):
    """What a report is made from."""

    folder: RunFolder
    setup: Setup
    classifier: Classifier
    log: Log
    evaluations: dict[str, Evaluation]


def require_tensorboard(is_wanted: bool) -> None:
    if is_wanted and find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs that package: pip install tensorboard")


class Run(Callback):
    """Every rank makes the same calls, and only the first touches the folder. Nothing is written
    before the first checkpoint, so a run that cannot start leaves nothing."""

    def __init__(
        self,
        folder: RunFolder,
        setup: Setup,
        *,
        on_epoch: OnEpoch | None = None,
        on_progress: Callable[[float], None] | None = None,
        tensorboard: bool = False,
    ) -> None:
        """The folder must be claimed. `on_progress` is given shares of the run as they are done."""
        self.folder, self.setup, self._ranks = folder, setup, setup.hardware.ranks
        self._on_epoch, self._on_progress = on_epoch, on_progress
        self._logs_events = tensorboard and self._ranks.is_first
        self._is_begun, self.is_complete = self._ranks.first(
            lambda: (folder.is_begun, folder.is_complete)
        )
        self.log, self._checkpoint = Log(), None
        if self._is_begun and not self.is_complete:
            self.log, self._checkpoint = self._ranks.first(self._read)
        self._writer, self._grace = Writer(folder.checkpoint), STEPS_OF_GRACE
        self._signals: list[int] = []
        self._events: Any = None
        self._is_compiled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._events:
            self._events.close()
        self._writer.close()

    def require_unchanged(self) -> None:
        """Refuse to go on with other settings or data than the run began with."""
        if self._is_begun:
            recipe, record = self.setup.recipe, self.setup.dataset.record
            self._ranks.first(lambda: self.folder.require_same(recipe, record))

    @contextmanager
    def training(self, trainer: Trainer, epochs_done: int) -> Iterator[None]:
        checkpoint, self._checkpoint = self._checkpoint, None
        self._is_compiled = trainer.compiled is not None
        if checkpoint:
            self._advance(len(self.log.history))
            if epochs_done or checkpoint.notes["tally"]["steps"]:  # else it is from before a refit
                checkpoint.restore_(trainer)
                say(f"Resuming after {_place(trainer, epochs_done)}")
        del checkpoint  # a second copy of every weight
        with signals_deferred() as self._signals:
            yield

    def after_step(self, trainer: Trainer, epoch: int, share: float) -> None:
        self._advance(share)
        if self._signals:
            self._stop(trainer, epoch)
        if self._writer.is_due:
            self._save_checkpoint(trainer, epoch)

    def after_epoch(self, trainer: Trainer, epoch: int) -> None:
        if self._on_epoch or epoch + 1 == trainer.recipe.epochs:
            self._save_checkpoint(trainer, epoch)
        if self._logs_events:
            self._log_events(len(self.log.history), self.log.history[-1])
        if self._on_epoch:
            self._writer.wait()
            self._on_epoch(self.log.history[-1])

    def score(self, classifier: Classifier) -> dict[str, Evaluation]:
        """By split. After a refit, the validation's is that of the model before it."""
        splits, recipe, found = self.setup.dataset.splits, self.setup.recipe, {}
        if self.log.cross_validation:
            found["cross_validation"] = self.log.cross_validation
        if validation := self.log.validation:
            if recipe.refit:
                validation = Evaluation(validation.score, None)
            elif validation.answers is None:  # as after a resume
                validation = classifier.evaluate(splits["validation"])
            found["validation"] = validation
        if "test" in splits:
            found["test"] = classifier.evaluate(splits["test"])
            if recipe.test_every:
                self.log.history[-1]["test_accuracy"] = found["test"].score.accuracy
        return found

    def save(
        self,
        classifier: Classifier,
        evaluations: dict[str, Evaluation],
        report: Callable[[Finished], None] | None = None,
    ) -> None:
        """Write the scores, the model and any report, and remove the checkpoint."""
        folder, model = self.folder, classifier.backbone

        def write() -> None:
            self._writer.wait()
            if not self._is_begun:  # no step was taken
                self._begin()
                self._write_metrics(model, {})
                Checkpoint.empty().write(folder.checkpoint)  # which marks the run as unfinished
            require_own(folder.home, results_only=not folder.replaces)  # a file may have come since
            self._write_metrics(model, evaluations)
            folder.write_classifier(classifier)
            if report:
                report(Finished(folder, self.setup, classifier, self.log, evaluations))
                if folder.wrong_labels.exists():  # so that a user's notes in it are known as such
                    self._write_metrics(model, evaluations, files=hashes_of([folder.wrong_labels]))
            folder.end()

        self._ranks.first(write)

    def result(self) -> Result:
        return self._ranks.first(lambda: Result.read(self.folder.home))

    def _read(self) -> tuple[Log, Checkpoint | None]:
        checkpoint, file = Checkpoint.read(self.folder.checkpoint), self.folder.metrics
        temperature, validation = checkpoint.notes["temperature"], read_json(file)["validation"]
        return Log(
            checkpoint.notes["history"],
            temperature and Temperature(**temperature),
            validation and Evaluation(from_plain(Score, validation, file), None),
        ), checkpoint

    def _advance(self, epochs: float) -> None:
        if self._on_progress:
            recipe = self.setup.recipe
            self._on_progress(epochs / (2 * recipe.epochs if recipe.refit else recipe.epochs))

    def _begin(self) -> None:
        self.folder.begin(self.setup.recipe, self.setup.dataset.table, self.setup.dataset.record)
        self._is_begun = True

    def _save_checkpoint(self, trainer: Trainer, epoch: int) -> None:
        """The writer does the rest on its own thread."""
        if not self._ranks.is_first:
            return
        trainer.require_finite(epoch)
        log = self.log
        if not self._is_begun:
            self._begin()
        self._write_metrics(trainer.model, {"validation": log.validation} if log.validation else {})
        temperature = log.temperature and asdict(log.temperature)
        self._writer.save(trainer, history=list(log.history), temperature=temperature)

    def _stop(self, trainer: Trainer, epoch: int) -> None:
        if not self._ranks.is_first and self._grace:
            self._grace -= 1
            return
        self._save_checkpoint(trainer, epoch)
        self._writer.wait()
        say(f"Stopped and saved after {_place(trainer, epoch)}; --resume goes on from there")
        if self.folder.replaces:
            say(f"Until it ends, {self.folder.home.path} holds the earlier run")
        leave(self._signals[-1])

    def _write_metrics(
        self, model: nn.Module, evaluations: dict[str, Evaluation], **more: object
    ) -> None:
        hardware = self.setup.hardware
        metrics = {
            **dict.fromkeys(SCORES),
            **{name: asdict(evaluation.score) for name, evaluation in evaluations.items()},
            "parameters": count_parameters(model),
            "device": str(hardware.device),
            "precision": hardware.precision,
            "processes": self._ranks.count,
            "launches": self._ranks.launches,
            "compiled": self._is_compiled,
            "history": self.log.history,
        }
        write_json(self.folder.metrics, metrics | more)

    def _log_events(self, step: int, entry: dict[str, Any]) -> None:
        """For TensorBoard. The first entry hides what an earlier start logged from that step on."""
        from torch.utils.tensorboard import SummaryWriter

        self._events = self._events or SummaryWriter(
            str(self.folder.home.tensorboard), purge_step=step
        )
        for name, value in entry.items():
            if name not in ("epoch", "refit"):
                self._events.add_scalar(name, value, step)
        self._events.flush()


def _place(trainer: Trainer, epochs_done: int) -> str:
    steps = trainer.partial.steps
    return f"step {steps} of epoch {epochs_done + 1}" if steps else f"epoch {epochs_done}"
