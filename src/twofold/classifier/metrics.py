"""Figures from a model's answers. Memory grows with the samples, and not with classes squared."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

BINS = 15
Answer = tuple[int, int, float, int]


def answer(probabilities: NDArray[np.float32], label: int) -> Answer:
    """One row of `Answers`. Of equal probabilities, the earlier class comes first."""
    guess, own = int(probabilities.argmax()), probabilities[label]
    place = (probabilities > own).sum() + (probabilities[:label] == own).sum()
    return label, guess, float(probabilities[guess]), int(place)


class Answers(NamedTuple):
    labels: NDArray[np.int64]
    guesses: NDArray[np.int64]
    confidences: NDArray[np.float64]
    places: NDArray[np.int64]
    """How many classes the model put before the true one."""

    @classmethod
    def of(cls, rows: Iterable[Answer]) -> "Answers":
        return cls(*map(np.array, zip(*rows, strict=True)))

    @property
    def are_right(self) -> NDArray[np.bool_]:
        return self.labels == self.guesses

    @property
    def accuracy(self) -> float:
        return float(self.are_right.mean())


@dataclass(frozen=True)
class ClassScore:
    count: int
    precision: float | None
    """None if the class was never answered."""
    recall: float | None
    """None if it has no samples."""
    f1: float | None


def by_class(answers: Answers, classes: Sequence[str]) -> dict[str, ClassScore]:
    columns = answers.labels[answers.are_right], answers.labels, answers.guesses
    counts = (np.bincount(column, minlength=len(classes)).tolist() for column in columns)
    return {
        name: ClassScore(true, _ratio(hit, said), _ratio(hit, true), _ratio(2 * hit, true + said))
        for name, hit, true, said in zip(classes, *counts, strict=True)
    }


def confusion(answers: Answers, classes: Sequence[str]) -> dict[str, dict[str, int]]:
    matrix: dict[str, dict[str, int]] = {name: {} for name in classes}
    pairs = Counter(zip(answers.labels.tolist(), answers.guesses.tolist(), strict=True))
    for (label, guess), count in sorted(pairs.items()):
        matrix[classes[label]][classes[guess]] = count
    return matrix


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval of a share of independent samples."""
    z = NormalDist().inv_cdf(0.975)
    centre = (count * share + z**2 / 2) / (count + z**2)
    half = z * (count * share * (1 - share) + z**2 / 4) ** 0.5 / (count + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def calibration_error(answers: Answers) -> float:
    """The mean gap between confidence and accuracy, within equal bins of confidence."""
    bins = np.ceil(answers.confidences * BINS).astype(int).clip(1, BINS)
    gaps = np.bincount(bins, answers.confidences - answers.are_right)
    return float(np.abs(gaps).sum() / len(bins))


def accuracy_by_coverage(answers: Answers) -> tuple[NDArray[Any], NDArray[Any]]:
    """Answering only the most confident samples: each share answered, and its accuracy."""
    right = answers.are_right[np.argsort(-answers.confidences, kind="stable")]
    counts = np.arange(1, len(right) + 1)
    return counts / len(right), right.cumsum() / counts


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def is_like_guessing(classes: Iterable[ClassScore]) -> bool:
    """Whether the balanced accuracy is nearer to chance than to 1, and within what guessing would
    reach one time in a hundred."""
    tested = [(each.recall, each.count) for each in classes if each.recall is not None]
    if len(tested) < 2:
        return False
    chance, mean = 1 / len(tested), sum(recall for recall, _ in tested) / len(tested)
    error = chance * sum(chance * (1 - chance) / count for _, count in tested) ** 0.5
    return mean < min(chance + 2.33 * error, (1 + chance) / 2)
