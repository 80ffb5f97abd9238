"""A score on samples that a run did not train on, and what in the data qualifies it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twofold.errors import listing
from twofold.output import Shown, percent, table_lines

MOST_IN_A_PRINTED_MATRIX = 12

_REMARKS = {
    "trained_on": "left out {:,} that the run trained on",
    "near_copies": "left out {:,} that are near copies of training samples",
    "unreadable": "left out {:,} of the data that cannot be read",
    "in_validation": "{:,} are in the run's validation split too",
    "two_labels": "{:,} of the data have a copy under another label",
    "shared_groups": "groups that are in more than one split: {:,}",
}
Answer = tuple[int, int, float, int]


class Answers(NamedTuple):
    """Memory grows with the samples, and not with the classes."""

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


def accuracy_by_coverage(answers: Answers) -> tuple[NDArray[Any], NDArray[Any]]:
    """Answering only the most confident samples: each share answered, and its accuracy."""
    right = answers.are_right[np.argsort(-answers.confidences, kind="stable")]
    counts = np.arange(1, len(right) + 1)
    return counts / len(right), right.cumsum() / counts


@dataclass(frozen=True)
class ClassScore:
    count: int
    precision: float | None
    """None if the class was never answered."""
    recall: float | None
    """None if it has no samples."""
    f1: float | None


@dataclass(frozen=True)
class Score(Shown):
    """Runs stored before format version 3 lack the figures from `interval` on."""

    accuracy: float
    count: int
    split: str
    """`test`, `validation`, `cross_validation`, or `all` for data without splits."""
    trained_on: int
    """Samples left out of the score because the run trained on them, or on identical files."""
    unreadable: int = 0
    """Damaged or unsupported files, which were left out."""
    in_validation: int = 0
    """Test samples with a copy in the validation split."""
    two_labels: int = 0
    """Samples with a copy under another label."""
    shared_groups: int = 0
    """Groups, such as speakers, that the data's own splits share."""
    held_out: bool = False
    """Whether the split is one that the run made, and not the data's own."""
    chose: str = ""
    """What these samples were also used to choose, if anything."""
    interval: tuple[float, float] | None = None
    """Of the accuracy: Wilson's, at 95%."""
    balanced_accuracy: float | None = None
    top5_accuracy: float | None = None
    """None for five classes or fewer."""
    calibration_error: float | None = None
    classes: dict[str, ClassScore] = field(default_factory=dict, repr=False)
    confusion: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)
    """For each true class, how often each class was answered. Zeros are left out."""
    near_copies: int = 0
    """Samples left out of the score because they are near copies of ones that it trained on."""
    untested: list[str] = field(default_factory=list)
    """The model's classes of which no sample was scored."""
    no_better_than_guessing: bool = False

    def __str__(self) -> str:
        span = "; 95% interval {:.1%} to {:.1%}".format(*self.interval) if self.interval else ""
        text = f"accuracy {self.accuracy:.2%} (error {1 - self.accuracy:.2%}{span})"
        text = "; ".join([f"{text} on {self.samples}", *self.remarks])
        return f"no better than guessing: {text}" if self.no_better_than_guessing else text

    @property
    def samples(self) -> str:
        if self.split == "cross_validation":
            return f"{self.count:,} training samples, by cross-validation"
        text = f"{self.count:,} " + ("samples" if self.split == "all" else f"{self.split} samples")
        if self.held_out:
            text += " that the run held out"
        return f"{text}, which also chose {self.chose}" if self.chose else text

    @property
    def remarks(self) -> list[str]:
        counts = {remark: getattr(self, name) for name, remark in _REMARKS.items()}
        remarks = [remark.format(count) for remark, count in counts.items() if count]
        if self.untested:
            remarks.insert(0, f"never tested, with no sample to score: {listing(self.untested)}")
        return remarks

    @property
    def confusions(self) -> list[tuple[str, str, int]]:
        """True class, answer and count of each kind of mistake, the commonest first."""
        cells = ((a, b, n) for a, row in self.confusion.items() for b, n in row.items() if a != b)
        return sorted(cells, key=lambda cell: -cell[2])

    def details(self) -> str:
        """Every figure, as `evaluate` prints them."""
        lines, top5 = [str(self)], ""
        if not self.chose:
            lines.append("these samples played no part in training or tuning")
        if self.top5_accuracy is not None:
            top5 = f", top-5 accuracy {percent(self.top5_accuracy)}"
        lines.append(
            f"balanced accuracy {percent(self.balanced_accuracy)}{top5}, "
            f"calibration error {self.calibration_error:.3f}\n"
        )
        rows = [
            [name, *map(percent, (each.precision, each.recall, each.f1)), f"{each.count:,}"]
            for name, each in self.classes.items()
        ]
        lines += [*table_lines(["class", "precision", "recall", "F1", "count"], rows), ""]
        if len(names := list(self.classes)) > MOST_IN_A_PRINTED_MATRIX:
            rows = [[f"{a} as {b}", f"{count:,}"] for a, b, count in self.confusions[:20]]
            return "\n".join(lines + table_lines(["commonest mistakes", "count"], rows))
        rows = [[a, *(f"{row.get(b, 0):,}" for b in names)] for a, row in self.confusion.items()]
        return "\n".join(lines + table_lines(["true \\ answer", *names], rows))


class Evaluation(NamedTuple):
    score: Score
    answers: Answers | None
    """None where the model that gave them is not the one at hand."""
