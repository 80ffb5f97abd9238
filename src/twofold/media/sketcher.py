"""A sketch is a few numbers for a sample, which a copy keeps when it is re-encoded, resized or
lightly changed. `data/near_copies.py` compares them.

Run folders store sketches, so a change in how they are made needs a new format version.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

Sketches = NDArray[np.int8]
"""`(count, SIZE)`: a pattern, and then measures that the pattern ignores."""
Floats = NDArray[np.float32]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]

PATTERN = 144
SIZE = PATTERN + 7


class Sketcher(ABC):
    shares: ClassVar[dict[int, float]]
    """A sample's radius as a share of the distance to its 12th, 48th or 160th nearest, where that
    distance is 1. The later ones serve long bursts, in which the nearest samples are all copies."""

    def sketches(self, outlines: list[bytes]) -> Sketches:
        """From the outlines of `Modality.survey`, which by default are sketches already."""
        return np.frombuffer(b"".join(outlines), np.int8).reshape(-1, SIZE)

    def limit_radii(self, radii: Floats, sketches: Sketches) -> Floats:
        return radii

    def more_pairs(
        self, points: Floats, sketches: Sketches, radii: Floats, nearest: Rows, likeness: Floats
    ) -> list[Rows]:
        """Copies that lie outside each other's radius, as `(2, count)` rows. `points` are the
        patterns at unit length, and `likeness` is each one's cosine to its `nearest`."""
        return []

    @abstractmethod
    def agree(self, ours: Floats, theirs: Floats, same_label: Mask) -> Mask:
        """Whether the measures of pairs with like patterns allow them to be copies."""


def quantised(patterns: Floats) -> Sketches:
    """What is all but flat has no pattern."""
    peaks = np.abs(patterns).max(1, keepdims=True)
    return np.where(peaks > 0.05, 127 * patterns / (peaks + 1e-9), 0).round().astype(np.int8)


def unit(patterns: Floats) -> Floats:
    return patterns / (np.linalg.norm(patterns, axis=1, keepdims=True) + 1e-9)
