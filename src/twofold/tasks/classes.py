"""The task of giving each sample one class."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from twofold.errors import InputError, listing
from twofold.methods.criterion import BalancedCrossEntropy, Criterion, choose_criterion
from twofold.tasks.score import Answer, Answers, ClassScore, Score
from twofold.tasks.task import Probabilities, Task, Values

CALIBRATION_BINS = 15


class Classes(Task):
    """A target is its class's place in `classes`."""

    @classmethod
    def accepts(cls, labels: Sequence[str]) -> bool:
        return True

    @classmethod
    def of(cls, labels: Sequence[str]) -> Self:
        return cls(tuple(labels))

    def targets(self, labels: Iterable[str]) -> Tensor:
        index, labels = {name: number for number, name in enumerate(self.classes)}, list(labels)
        if unknown := sorted(set(labels) - set(index)):
            raise InputError(
                f"classes that are not in the training data: {listing(unknown)}. "
                f"Its classes are {listing(self.classes, 20)}"
            )
        return torch.tensor([index[label] for label in labels], dtype=torch.int64)

    def labels(self, targets: Tensor) -> list[str]:
        return [self.classes[number] for number in targets.tolist()]

    def strata(self, targets: Tensor) -> Tensor:
        return targets

    def criterion(self, targets: Tensor, smoothing: float, balance: bool) -> Criterion:
        if balance:
            return BalancedCrossEntropy(smoothing, targets.bincount() / len(targets))
        return choose_criterion(None, smoothing, None)

    def regression_goals(self, targets: Tensor, balance: bool) -> tuple[Tensor, Tensor]:
        classes, counts = len(self.classes), targets.bincount()[targets]
        weights = len(targets) / classes / counts if balance else torch.ones(len(targets))
        lead = 1 + math.log(9 * classes)  # about what label smoothing asks for
        return lead * (one_hot(targets, classes).double() - 1 / classes), weights

    def margins(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        best, rivals = logits.scatter(1, targets[:, None], -torch.inf).max(1)
        return (logits.gather(1, targets[:, None])[:, 0] - best).float(), rivals

    def activate(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def tempered(self, probabilities: Values, temperature: float) -> Values:
        """Temperature scaling (Guo et al., arXiv:1706.04599), which changes no answer."""
        top = probabilities.amax(-1) if isinstance(probabilities, Tensor) else probabilities.max(-1)
        raised = (probabilities / top[..., None]) ** (1 / temperature)  # so that not all underflow
        return raised / raised.sum(-1)[..., None]

    def fit_temperature(
        self, found: Probabilities, targets: Tensor, usual: float, spread: float
    ) -> float:
        from scipy.optimize import minimize_scalar

        logs = torch.from_numpy(found).double().clamp_min(1e-30).log()

        def cost(step: float) -> float:
            misfit = cross_entropy(logs / (usual * math.exp(step)), targets, reduction="sum")
            return misfit.item() + (step / spread) ** 2 / 2

        return round(usual * math.exp(minimize_scalar(cost, bounds=(-2, 3)).x), 3)

    def leads(self, probabilities: Probabilities) -> NDArray[Any]:
        return np.ptp(np.sort(probabilities)[:, -2:], axis=1)

    def decide(self, probabilities: Probabilities) -> tuple[str, float]:
        return self.classes[probabilities.argmax()], float(probabilities.max())

    def answer(self, probabilities: Probabilities, target: int) -> Answer:
        """Of equal probabilities, the earlier class comes first."""
        guess, own = int(probabilities.argmax()), probabilities[target]
        place = (probabilities > own).sum() + (probabilities[:target] == own).sum()
        return target, guess, float(probabilities[guess]), int(place)

    def score(self, answers: Answers, **facts: Any) -> Score:
        from scipy.stats import binomtest

        by_class, right = self._by_class(answers), answers.are_right
        recalls = [each.recall for each in by_class.values() if each.recall is not None]
        low, high = binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
        return Score(
            accuracy=float(right.mean()),
            count=len(right),
            interval=(float(low), float(high)),
            balanced_accuracy=sum(recalls) / len(recalls),
            top5_accuracy=float((answers.places < 5).mean()) if len(by_class) > 5 else None,
            calibration_error=_calibration_error(answers),
            classes=by_class,
            confusion=self._confusion(answers),
            untested=[name for name, each in by_class.items() if not each.count],
            no_better_than_guessing=_is_like_guessing(by_class.values()),
            **facts,
        )

    def _by_class(self, answers: Answers) -> dict[str, ClassScore]:
        from sklearn.metrics import precision_recall_fscore_support

        with warnings.catch_warnings(action="ignore"):  # that few samples a class look like numbers
            *shares, counts = precision_recall_fscore_support(
                answers.labels,
                answers.guesses,
                labels=range(len(self.classes)),
                zero_division=np.nan,
            )
        return {
            name: ClassScore(int(count), *(None if np.isnan(s) else float(s) for s in own))
            for name, count, *own in zip(self.classes, counts, *shares, strict=True)
        }

    def _confusion(self, answers: Answers) -> dict[str, dict[str, int]]:
        """scikit-learn's is dense, and so grows with the square of the classes."""
        matrix: dict[str, dict[str, int]] = {name: {} for name in self.classes}
        pairs = Counter(zip(answers.labels.tolist(), answers.guesses.tolist(), strict=True))
        for (label, guess), count in sorted(pairs.items()):
            matrix[self.classes[label]][self.classes[guess]] = count
        return matrix


def _calibration_error(answers: Answers) -> float:
    """The mean gap between confidence and accuracy, within equal bins of confidence."""
    bins = np.ceil(answers.confidences * CALIBRATION_BINS).astype(int).clip(1, CALIBRATION_BINS)
    gaps = np.bincount(bins, answers.confidences - answers.are_right)
    return float(np.abs(gaps).sum() / len(bins))


def _is_like_guessing(classes: Iterable[ClassScore]) -> bool:
    """Whether the balanced accuracy is nearer to chance than to 1, and within what guessing would
    reach one time in a hundred."""
    tested = [(each.recall, each.count) for each in classes if each.recall is not None]
    if len(tested) < 2:
        return False
    chance, mean = 1 / len(tested), sum(recall for recall, _ in tested) / len(tested)
    error = chance * sum(chance * (1 - chance) / count for _, count in tested) ** 0.5
    return mean < min(chance + 2.33 * error, (1 + chance) / 2)
