"""A run's scores on held-out samples, and its calibration."""

from dataclasses import dataclass, field, replace

from twofold.classifier.description import Temperature
from twofold.classifier.metrics import Answers
from twofold.classifier.scoring import Score
from twofold.commands.learner import Learner


@dataclass
class Scores:
    """`validation` and `test` are those of the last epoch, and None until then."""

    validation: Score | None = None
    temperature: Temperature | None = None
    test: Score | None = None
    answers: dict[str, Answers] = field(default_factory=dict)
    """The latest, by split."""

    def after_epoch(self, learner: Learner, epochs_done: int) -> dict[str, float]:
        """Calibrate and score, if it is time to. Returns figures for the history."""
        recipe, found = learner.recipe, dict[str, Score | None]()
        if epochs_done == learner.trainer.plan.turn:
            self.temperature = learner.calibrate()
        is_last = epochs_done == recipe.epochs
        if is_last or epochs_done % recipe.validate_every == 0:
            found["validation"] = self._score(learner, "validation")
            self.validation = found["validation"] if is_last else None
        if recipe.test_every and epochs_done % recipe.test_every == 0 and not is_last:
            found["test"] = self._score(learner, "test")
        return {f"{split}_accuracy": score.accuracy for split, score in found.items() if score}

    def finish(self, learner: Learner) -> None:
        """Score the model that is saved. Only its own answers are kept."""
        if learner.recipe.refit:
            self.answers.clear()
        elif "validation" not in self.answers:  # as after a resume
            self.validation = self._score(learner, "validation")
        self.test = self._score(learner, "test")

    def _score(self, learner: Learner, split: str) -> Score | None:
        classifier, data = learner.classifier, learner.data
        classifier.description = replace(classifier.description, temperature=self.temperature)
        if split not in data.stores:
            return None
        self.answers[split] = data.answers(classifier, split, learner.ranks)
        return data.score(self.answers[split], split)
