"""Which samples a run learns from, and which it is scored on."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from twofold.console import say
from twofold.data.cache import key
from twofold.data.near_copies import connected
from twofold.data.table import UNUSED, Table
from twofold.errors import InputError, listing, require, require_positive


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A recipe's `[data]` table."""

    label_column: str | None = None
    """The column of a table that holds the labels; or `folder` or `filename`, to ignore tables."""
    near_copies: bool | None = None
    """False treats only identical files as copies. By default, near copies count too."""
    per_class: int | None = None
    """Use at most this many samples of each class, drawn by the seed, validation included."""
    holdout: float = 0.2
    """Of data with no held-out split, the share of each class that is kept for the test.

    With `per_class` and no groups, all that the subset leaves is kept instead.
    """
    validation: float = 0.0
    """Of data with no validation split, the share of each class that becomes one."""
    by_content: bool | None = None
    """Draw those splits by the samples' content, and not by their places in the list. They then
    stay nearly the same when some samples are relabelled, renamed, added or removed."""

    def __post_init__(self) -> None:
        # Defaults are not written, so that earlier runs and studies still match their recipes.
        object.__setattr__(self, "by_content", self.by_content or None)
        object.__setattr__(self, "near_copies", False if self.near_copies is False else None)
        require_positive(self, "per_class")
        require(0 <= self.holdout < 1, "holdout", self.holdout, "at least 0 and below 1")
        rest = f"at least 0 and below {1 - self.holdout:g}"
        require(0 <= self.validation < 1 - self.holdout, "validation", self.validation, rest)


def wanted(table: Table, selection: Selection, seed: int) -> Table:
    """The samples that a run has to read. A subset of data with its own splits needs no others."""
    if not (table.is_split and selection.per_class):
        return table
    chosen = _subset(_shuffled(table, seed), selection.per_class)
    samples = [s for row, s in enumerate(table.samples) if s.split != "train" or row in chosen]
    return replace(table, samples=samples, passed_over=len(table.samples) - len(samples))


def choose_splits(
    table: Table,
    fingerprints: Sequence[int],
    originals: Sequence[int],
    selection: Selection,
    seed: int,
) -> Table:
    """The same samples, with some of `train` moved to the held-out splits that the data lacks.

    Copies, which are rows with the same original, stay on one side, and so does each group.
    """
    require_classes(table)
    by_class, splits = _shuffled(table, seed), [sample.split for sample in table.samples]
    cluster_of, share = find_clusters(table, originals), selection.validation
    order = _order_by_content(fingerprints, seed) if selection.by_content else None
    if order:
        by_class = {label: sorted(rows, key=order.__getitem__) for label, rows in by_class.items()}

    def move(rows: Iterable[int], split: str) -> None:
        for row in rows:
            splits[row] = split
        for label, all_rows in by_class.items():
            by_class[label] = [row for row in all_rows if splits[row] == "train"]

    if not table.is_split:
        grouped = any(sample.group for sample in table.samples)
        if selection.holdout and (grouped or not selection.per_class):
            move(_hold_out(by_class, cluster_of, selection.holdout, seed, order), "test")
            share /= 1 if selection.per_class else 1 - selection.holdout
        if selection.per_class:
            chosen = _subset(by_class, selection.per_class)
            rest = [row for rows in by_class.values() for row in rows if row not in chosen]
            seen = {cluster_of[row] for row in chosen}
            move([row for row in rest if grouped or cluster_of[row] in seen], UNUSED)
            move([row for row in rest if splits[row] == "train"], "test")
        if grouped and selection.holdout and "test" not in splits:
            say("No group can be held out without taking all of some class, so there is no test")
    if share and "validation" not in splits:
        move(_hold_out(by_class, cluster_of, share, seed, order), "validation")
    pairs = zip(table.samples, splits, strict=True)
    return replace(table, samples=[s if s.split == to else s._replace(split=to) for s, to in pairs])


def calibration_rows(table: Table, originals: Sequence[int], share: float, seed: int) -> list[int]:
    """Training rows to calibrate on: about `share` of each class that is large enough to spare
    one. Groups stay whole, unless that takes over a third of the samples."""
    by_class = _shuffled(table, seed + 1)
    count = sum(map(len, by_class.values()))
    by_class = {label: rows for label, rows in by_class.items() if len(rows) * share >= 0.5}
    held = _hold_out(by_class, find_clusters(table, originals), share, seed)
    if not 0 < len(held) <= count / 3:
        loose = replace(table, samples=[sample._replace(group="") for sample in table.samples])
        held = _hold_out(by_class, find_clusters(loose, originals), share, seed)
    return held


def require_classes(table: Table) -> None:
    """Refuse data that has nothing to tell apart."""
    classes = table.classes()
    if not classes:
        splits = sorted({sample.split for sample in table.samples})
        raise InputError(f"the data has no training {table.kind}s, only {listing(splits)}")
    if len(classes) < 2:
        inner = table.root and table.root / classes[0]
        hint = f". If the classes are inside {inner}, give that" if inner and inner.is_dir() else ""
        raise InputError(f"a classifier needs two classes or more; found {classes[0]}{hint}")


def _shuffled(table: Table, seed: int) -> dict[str, list[int]]:
    """Each class's training rows, in an order that the other classes do not affect."""
    by_class = defaultdict(list)
    for row in table.rows("train"):
        by_class[table.samples[row].label].append(row)
    for label, rows in by_class.items():
        random.Random(f"{seed} subset {label}").shuffle(rows)
    return by_class


def _order_by_content(fingerprints: Sequence[int], seed: int) -> list[int]:
    """A random number for each row, from its content. Copies differ, or a subset would take all."""
    copies: dict[int, Iterator[int]] = defaultdict(itertools.count)
    return [key(seed, each, next(copies[each])) for each in fingerprints]


def _subset(by_class: dict[str, list[int]], count: int) -> set[int]:
    """For one seed, a smaller subset lies within a larger one."""
    if short := [f"{label} ({len(rows)})" for label, rows in by_class.items() if len(rows) < count]:
        say(f"Classes with fewer than {count} samples use them all: {listing(short)}")
    return {row for rows in by_class.values() for row in rows[:count]}


def find_clusters(table: Table, originals: Sequence[int]) -> list[int]:
    """For each row, a number that it shares with all that are tied to it as copies or by group."""
    first: dict[int | str, int] = {}
    pairs = [
        (row, other)
        for row, (sample, original) in enumerate(zip(table.samples, originals, strict=True))
        for tie in ((original, sample.group) if sample.group else (original,))
        if (other := first.setdefault(tie, row)) != row
    ]
    return connected(len(table.samples), np.array(pairs).T).tolist()


def _hold_out(
    by_class: dict[str, list[int]],
    cluster_of: list[int],
    share: float,
    seed: int,
    order: list[int] | None = None,
) -> list[int]:
    """Whole clusters that come close to `share` of each class, and leave some of every class."""
    members: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for label, rows in by_class.items():
        for row in reversed(rows):
            members[cluster_of[row]].append((row, label))
    # Every cluster has the same chance whatever its size. Lone samples come last, to fill up.
    tied = [cluster for cluster in members.values() if len(cluster) > 1]
    lone = [cluster for cluster in members.values() if len(cluster) == 1]
    if order:
        tied.sort(key=lambda cluster: key(min(order[row] for row, _ in cluster)))
    else:
        random.Random(f"{seed} clusters").shuffle(tied)
    sizes = Counter(label for cluster in tied for _, label in cluster)
    goal = {label: max(round(len(rows) * share), 1) for label, rows in by_class.items()}
    taken: Counter[str] = Counter()
    held: set[int] = set()

    def take_if_closer(cluster: list[tuple[int, str]], aim: dict[str, float] | None) -> None:
        counts = Counter(label for _, label in cluster).items()
        if cluster[0][0] in held or any(taken[c] + n >= len(by_class[c]) for c, n in counts):
            return
        if aim is None:
            closer = any(not taken[label] for label, _ in counts)
        else:
            closer = sum(abs(taken[c] + n - aim[c]) - abs(taken[c] - aim[c]) for c, n in counts) < 0
        if closer:
            taken.update(dict(counts))
            held.update(row for row, _ in cluster)

    aim_for_tied = {label: size * share for label, size in sizes.items()}
    aim_for_all = {label: float(count) for label, count in goal.items()}
    for cluster in tied:
        take_if_closer(cluster, aim_for_tied)
    for cluster in lone + tied:
        take_if_closer(cluster, aim_for_all)
    if len(taken) < len(by_class):  # a class that has none yet takes its smallest cluster
        for cluster in sorted(tied, key=len):
            take_if_closer(cluster, None)
    return sorted(held)
