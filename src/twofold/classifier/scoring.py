"""Accuracy on samples that a run did not train on."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier
from twofold.data.images import Decoded


@dataclass(frozen=True)
class Score:
    accuracy: float
    count: int
    split: str
    """`test`, `validation`, or `all` for data without such a split."""
    trained_on: int
    """Samples left out of the score because the run trained on them, or on identical files."""

    def __str__(self) -> str:
        text = f"accuracy {self.accuracy:.2%} (error {1 - self.accuracy:.2%}) on {self.count:,} "
        text += "images" if self.split == "all" else f"{self.split} images"
        if self.trained_on:
            text += f"; left out {self.trained_on:,} that the run trained on"
        return text


def score(
    classifier: Classifier, parts: Iterable[tuple[Decoded, Tensor]], trained: Tensor, split: str
) -> Score | None:
    """Score parts of pixels and labels, less those whose fingerprints are among `trained`.

    None if that leaves nothing.
    """
    correct = count = left_out = 0
    for decoded, labels in parts:
        unseen = ~torch.isin(decoded.fingerprints, trained)
        left_out += int((~unseen).sum())
        if unseen.any():
            guesses = classifier.probabilities(decoded.pixels[unseen]).argmax(1)
            correct += int((guesses == labels[unseen]).sum())
            count += len(guesses)
    return Score(correct / count, count, split, left_out) if count else None
