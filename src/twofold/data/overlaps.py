"""Samples that are not independent: identical files, and groups on two sides of a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from twofold.data.splits import UNUSED
from twofold.data.table import Sample, Table


@dataclass(frozen=True)
class Copies:
    """Files with the same bytes."""

    paths: list[str]
    labels: list[str]
    splits: list[str]


def find_copies(table: Table, fingerprints: Tensor) -> list[Copies]:
    _, kinds, counts = fingerprints.unique(return_inverse=True, return_counts=True)
    sets: dict[int, list[Sample]] = defaultdict(list)
    rows = torch.where(counts[kinds] > 1)[0]
    for row, kind in zip(rows.tolist(), kinds[rows].tolist(), strict=True):
        sets[kind].append(table.samples[row])
    return [
        Copies([table.name(s.item) for s in same], [s.label for s in same], [s.split for s in same])
        for same in sets.values()
    ]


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
