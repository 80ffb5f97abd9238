"""What a run has done so far, and keeping that in its folder."""

from dataclasses import asdict

from twofold.classifier.description import Temperature
from twofold.classifier.scoring import Score
from twofold.commands.learner import Learner
from twofold.commands.run_scores import Scores
from twofold.models.cost import count_parameters
from twofold.storage import from_plain, read_json, write_json
from twofold.training.checkpoint import Checkpoint, History, Writer
from twofold.training.claims import hashes_of, require_own
from twofold.training.margins import Margins
from twofold.training.ranks import Ranks
from twofold.training.run_folder import RunFolder


class RunFiles:
    """Every rank makes the same calls, and only the first touches the folder."""

    def __init__(self, folder: RunFolder, ranks: Ranks) -> None:
        self.folder, self.ranks, self.writer = folder, ranks, Writer(folder.checkpoint)
        self.history: History = []
        self.scores = Scores()
        self.is_begun = False
        """Whether the run has written to its folder."""

    def recall(self) -> Checkpoint:
        folder, self.is_begun = self.folder, True
        checkpoint, metrics = self.ranks.first(
            lambda: (Checkpoint.read(folder.checkpoint), read_json(folder.metrics))
        )
        self.history = checkpoint.notes["history"]
        if validation := metrics["validation"]:
            self.scores.validation = from_plain(Score, validation, folder.metrics)
        if temperature := checkpoint.notes.get("temperature"):
            self.scores.temperature = Temperature(**temperature)
        return checkpoint

    def save(self, learner: Learner, epoch: int) -> None:
        """Start writing a checkpoint. `writer.wait` waits for it."""
        was_begun, self.is_begun = self.is_begun, True
        if not self.ranks.is_first:
            return
        learner.trainer.require_finite(epoch)
        if not was_begun:  # only now, so that a run that cannot start leaves nothing
            self.folder.begin(learner.recipe, learner.data.table, learner.data.record)
        self._write_metrics(learner)
        temperature = self.scores.temperature and asdict(self.scores.temperature)
        self.writer.save(learner.trainer, history=list(self.history), temperature=temperature)

    def finish(self, learner: Learner, command: str | None) -> None:
        """Save the model; and the report, if there is a `command` that repeats the run."""
        own = {name: tensor.cpu() for name, tensor in learner.trainer.margins.state.items()}
        margins = Margins.combined(self.ranks.gather(own, soon=True))

        def write() -> None:
            self.writer.wait()
            require_own(self.folder.home, results_only=not self.folder.replaces)  # by now
            self._write_metrics(learner)
            learner.classifier.save(self.folder)
            if command:
                from twofold.commands.run_report import write_report  # with the plotting library

                write_report(self.folder, learner, self.history, self.scores, margins, command)
                if self.folder.doubts.exists():  # so that a user's notes in it are known as such
                    self._write_metrics(learner, files=hashes_of([self.folder.doubts]))
            self.folder.end()

        self.ranks.first(write)

    def _write_metrics(self, learner: Learner, **more: object) -> None:
        metrics = {
            "test": self.scores.test and asdict(self.scores.test),
            "validation": self.scores.validation and asdict(self.scores.validation),
            "parameters": count_parameters(learner.objective.model),
            "device": str(learner.hardware.device),
            "precision": learner.hardware.precision,
            "processes": self.ranks.count,
            "launches": self.ranks.launches,
            "compiled": learner.trainer.compiled is not None,
            "history": self.history,
        }
        write_json(self.folder.metrics, metrics | more)
