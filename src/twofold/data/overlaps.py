"""Samples that are not independent: copies, and groups on two sides of a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from twofold.data.table import UNUSED, Table


@dataclass(frozen=True)
class Copies:
    """Files that are identical, or near copies of each other."""

    paths: list[str]
    labels: list[str]
    splits: list[str]
    identical: bool
    """Whether all have the same bytes."""


def find_copies(table: Table, originals: Sequence[int], fingerprints: Tensor) -> list[Copies]:
    sets: dict[int, list[int]] = {}
    for row, original in enumerate(originals):
        if row != original:
            sets.setdefault(original, [original]).append(row)
    found = []
    for rows in sets.values():
        items, labels, splits, _ = zip(*(table.samples[row] for row in rows), strict=True)
        identical = len(fingerprints[rows].unique()) == 1
        found.append(Copies(list(map(table.name, items)), list(labels), list(splits), identical))
    return found


def copies_among(
    rows: Sequence[int], known: Sequence[int], fingerprints: Tensor, originals: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The rows that are identical to one of the `known` rows, and the other copies of those."""
    hashes = fingerprints.tolist()
    same, sets = {hashes[row] for row in known}, {originals[row] for row in known}
    copies = [row for row in rows if originals[row] in sets]
    return [r for r in copies if hashes[r] in same], [r for r in copies if hashes[r] not in same]


def under_two_labels(copies: Sequence[Copies]) -> list[Copies]:
    return [same for same in copies if len(set(same.labels)) > 1]


def across_splits(copies: Sequence[Copies]) -> list[Copies]:
    return [same for same in copies if len(set(same.splits) - {UNUSED}) > 1]


def worst_first(copies: Sequence[Copies]) -> list[Copies]:
    """Those under two labels, then those across splits, then the rest."""
    ranked = [*under_two_labels(copies), *across_splits(copies), *copies]
    return list({id(same): same for same in ranked}.values())


def groups_across_splits(table: Table) -> list[str]:
    splits = defaultdict(set)
    for sample in table.samples:
        if sample.group and sample.split != UNUSED:
            splits[sample.group].add(sample.split)
    return [group for group, names in splits.items() if len(names) > 1]


def score_remarks(table: Table, copies: Sequence[Copies]) -> dict[str, Any]:
    """The counts that a score of this data reports, by the names of `Score`'s fields."""
    unseen = (same.splits for same in copies if "train" not in same.splits)
    return {
        "unreadable": len(table.damaged),
        "in_validation": sum(splits.count("test") for splits in unseen if "validation" in splits),
        "two_labels": sum(len(same.paths) for same in under_two_labels(copies)),
        "shared_groups": len(groups_across_splits(table)),
    }
