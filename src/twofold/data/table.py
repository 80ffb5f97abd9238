"""The one table that every source becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twofold.errors import InputError, listing

Pixels = NDArray[np.uint8]
Picture = Path | Pixels
"""A file, or the `(height, width)` pixels of a grey image."""


class Sample(NamedTuple):
    picture: Picture
    label: str


@dataclass
class Table:
    """Samples by split: `train`, `validation` or `test`. Data without splits is all `train`."""

    splits: dict[str, list[Sample]]
    skipped: list[Path] = field(default_factory=list)
    """Files that are not images of a class."""


def class_names(samples: Sequence[Sample]) -> list[str]:
    """The labels in order, with numbers by value: 1, 2, 10."""
    labels = {sample.label for sample in samples}
    return sorted(labels, key=lambda label: (label.zfill(20) if label.isdigit() else label, label))


def class_indices(samples: Sequence[Sample], classes: Sequence[str]) -> list[int]:
    """Each sample's place in `classes`, matched by name."""
    index = {name: number for number, name in enumerate(classes)}
    if unknown := [name for name in class_names(samples) if name not in index]:
        raise InputError(
            f"classes that are not in the training data: {listing(unknown)}. "
            f"Its classes are {listing(classes, 20)}"
        )
    return [index[sample.label] for sample in samples]
