"""The one table that every source becomes."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from twofold.media.items import Examples, Item

SPLITS = "train", "validation", "test"
UNUSED = "unused"
"""The split of samples that a run neither learns from nor may be scored on."""
_SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "eval": "validation",
    "evaluation": "validation",
    "testing": "test",
}


class Sample(NamedTuple):
    item: Item
    label: str
    split: str = "train"
    """Data without splits is all `train`."""
    group: str = ""
    """A speaker or a patient, whose samples belong on one side of a split."""


class LeftOut(NamedTuple):
    item: Item
    reason: str
    label: str | None = None
    """Set if it was meant as a sample and cannot be read. None for a README and the like."""
    split: str = "train"

    @classmethod
    def unreadable(cls, sample: Sample, reason: str) -> "LeftOut":
        return cls(sample.item, reason, sample.label, sample.split)


@dataclass
class Table:
    kind: str
    """Its modality's."""
    samples: list[Sample]
    left_out: list[LeftOut] = field(default_factory=list)
    order: Sequence[str] = ()
    """The source's own order of its classes, if it has one."""
    root: Path | None = None
    """The folder that its paths start from."""
    passed_over: int = 0
    """Samples of the source that a subset has no need of."""
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the source was read."""

    @property
    def is_split(self) -> bool:
        return any(sample.split != "train" for sample in self.samples)

    @property
    def damaged(self) -> list[LeftOut]:
        return [entry for entry in self.left_out if entry.label is not None]

    @property
    def damaged_first(self) -> list[LeftOut]:
        """All that is left out."""
        return sorted(self.left_out, key=lambda entry: entry.label is None)

    @property
    def held_out_split(self) -> str:
        """The one to score."""
        return next((name for name in ("test", "validation") if self.rows(name)), "all")

    def rows(self, split: str) -> list[int]:
        return [row for row, sample in enumerate(self.samples) if sample.split == split]

    def classes(self, split: str | None = "train") -> list[str]:
        """The labels in the source's order, or else by name with numbers by value: 1, 2, 10."""
        labels = {sample.label for sample in self.samples if split in (None, sample.split)}
        ordered = [label for label in dict.fromkeys(self.order) if label in labels]
        rest = labels.difference(ordered)
        return ordered + sorted(rest, key=lambda n: (n.zfill(20) if n.isdigit() else n, n))

    def training_examples(self) -> Examples:
        samples = [sample for sample in self.samples if sample.split == "train"] or self.samples
        return Examples([sample.item for sample in samples], [sample.label for sample in samples])

    def only(self, split: str) -> "Table":
        """One split, or `all`."""
        samples = [sample for sample in self.samples if split in ("all", sample.split)]
        left_out = [e for e in self.left_out if e.label is None or split in ("all", e.split)]
        return replace(self, samples=samples, left_out=left_out)

    def name(self, item: Item) -> str:
        """How to show an item: as a path from the root, if it is below it."""
        return str(item).removeprefix(f"{self.root}/") if self.root else str(item)


def split_named(name: str) -> str | None:
    """The split that a folder, a cell or a key stands for."""
    return _SPLIT_NAMES.get(name.strip().lower())


def split_within(name: str) -> str | None:
    """The split that one word of a longer name stands for."""
    return next(filter(None, map(split_named, re.split(r"[-_. ]", name))), None)


def as_label(text: str) -> str:
    """macOS stores accents apart from their letters, and other systems do not."""
    return unicodedata.normalize("NFC", text)
