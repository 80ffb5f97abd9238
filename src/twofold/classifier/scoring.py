"""Accuracy on samples that a run did not train on, and what in the data qualifies it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from twofold.classifier.classifier import Classifier
from twofold.data.overlaps import find_copies, groups_across_splits, under_two_labels
from twofold.data.table import Table

_REMARKS = {
    "trained_on": "left out {:,} that the run trained on",
    "unreadable": "left out {:,} of the data that cannot be read",
    "in_validation": "{:,} are in the run's validation split too",
    "two_labels": "{:,} of the data have an identical copy under another label",
    "shared_groups": "groups that are in more than one split: {:,}",
}


@dataclass(frozen=True)
class Score:
    accuracy: float
    count: int
    split: str
    """`test`, `validation`, or `all` for data without such a split."""
    trained_on: int
    """Samples left out of the score because the run trained on them, or on identical files."""
    unreadable: int = 0
    """Damaged or unsupported files, which were left out."""
    in_validation: int = 0
    """Test samples with an identical file in the validation split."""
    two_labels: int = 0
    """Samples with an identical file under another label."""
    shared_groups: int = 0
    """Groups, such as speakers, that the data's own splits share."""
    held_out: bool = False
    """Whether the split is one that the run made, and not the data's own."""

    def __str__(self) -> str:
        text = f"accuracy {self.accuracy:.2%} (error {1 - self.accuracy:.2%}) on {self.count:,} "
        text += "samples" if self.split == "all" else f"{self.split} samples"
        text += " that the run held out" * self.held_out
        counts = {remark: getattr(self, name) for name, remark in _REMARKS.items()}
        return "; ".join([text, *(remark.format(n) for remark, n in counts.items() if n)])


def guesses(classifier: Classifier, arrays: Iterable[Any]) -> list[int]:
    return [int(scores.argmax()) for scores in classifier.probabilities(arrays)]


def accuracy(guessed: list[int], labels: list[int]) -> float:
    return sum(guess == label for guess, label in zip(guessed, labels, strict=True)) / len(labels)


def findings(table: Table, fingerprints: Tensor) -> dict[str, Any]:
    """The counts that a score of this data reports, by the names of `Score`'s fields."""
    copies = find_copies(table, fingerprints)
    unseen = (same.splits for same in copies if "train" not in same.splits)
    return {
        "unreadable": len(table.damaged),
        "in_validation": sum(splits.count("test") for splits in unseen if "validation" in splits),
        "two_labels": sum(len(same.paths) for same in under_two_labels(copies)),
        "shared_groups": len(groups_across_splits(table)),
    }
