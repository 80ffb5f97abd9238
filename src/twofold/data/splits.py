"""Which samples a run learns from, and which it is scored on."""

import random
from collections import defaultdict
from dataclasses import dataclass

from twofold.console import say
from twofold.data.table import Sample, Table
from twofold.errors import InputError, listing, require, require_positive


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A recipe's `[data]` table."""

    per_class: int | None = None
    """Train on at most this many samples of each class, drawn by the seed."""
    holdout: float = 0.2
    """Of data with no held-out split, the share of each class that is kept for the test.

    With `per_class`, all that the subset leaves is kept instead.
    """

    def __post_init__(self) -> None:
        require_positive(self, "per_class")
        require(0 <= self.holdout < 1, "holdout", self.holdout, "at least 0 and below 1")


def choose_splits(table: Table, selection: Selection, seed: int) -> dict[str, list[Sample]]:
    """The table's splits, with `train` cut down and a `test` split made if it has no other.

    For one seed, a smaller subset lies within a larger one.
    """
    if "train" not in table.splits:
        raise InputError(f"the data has no training images, only {listing(table.splits)}")
    samples, unsplit = table.splits["train"], len(table.splits) == 1
    rows_by_class = defaultdict(list)
    for row, sample in enumerate(samples):
        rows_by_class[sample.label].append(row)
    if len(rows_by_class) < 2:
        raise InputError(f"a classifier needs two classes or more; found {listing(rows_by_class)}")

    chosen, short = set(), []
    for label, rows in rows_by_class.items():
        random.Random(f"{seed} subset {label}").shuffle(rows)
        count = len(rows)
        if selection.per_class:
            short += [f"{label} ({count})"] if count < selection.per_class else []
            count = selection.per_class
        elif unsplit and selection.holdout:
            count = max(count - max(round(count * selection.holdout), 1), 1)
        chosen.update(rows[:count])
    if short:
        say(f"Classes with fewer than {selection.per_class} images use them all: {listing(short)}")

    splits = {"train": [samples[row] for row in sorted(chosen)]}
    splits |= {name: table.splits[name] for name in ("validation", "test") if name in table.splits}
    if unsplit and len(chosen) < len(samples):
        splits["test"] = [sample for row, sample in enumerate(samples) if row not in chosen]
    return splits
