"""Which samples are copies of each other: identical, re-encoded, resized or lightly changed.

No fixed distance between sketches tells a copy from a look-alike: two solar cells can be closer
than a photo and its own JPEG. So each sample has a radius, which is small where other samples
crowd round it, and two samples are near copies if each lies within the other's radius.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from twofold.media.sketcher import PATTERN, Floats, Rows, Sketcher, Sketches, unit

_LEAF, _TREES, _TREES_FOR_RADII = 640, 6, 2


def find_originals(
    fingerprints: Sequence[int], sketches: Sketches, labels: Sequence[object], sketcher: Sketcher
) -> Rows:
    """For each row, the first row of its set of copies. The time grows as n log n."""
    _, firsts, places = np.unique(fingerprints, return_index=True, return_inverse=True)
    classes = np.unique(np.array(labels, object)[firsts].astype(str), return_inverse=True)[1]
    sets = connected(len(firsts), _near_pairs(sketches[firsts], classes, sketcher))
    # A class that is nearly all one set is a class of look-alikes, such as a steady tone.
    _, cell_of, sizes = np.unique([sets, classes], axis=1, return_inverse=True, return_counts=True)
    totals = np.bincount(classes)[classes]
    fills_class = (sizes[cell_of.ravel()] > 0.8 * totals) & (totals >= 5)
    sets = np.where(np.isin(sets, sets[fills_class]), -1 - np.arange(len(sets)), sets)
    _, originals, set_of = np.unique(sets[places], return_index=True, return_inverse=True)
    return originals[set_of]


def connected(count: int, pairs: Rows) -> Rows:
    """For each of so many rows, a number that all share which a chain of `(2, n)` pairs joins."""
    if not pairs.size:
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def _near_pairs(sketches: Sketches, classes: Rows, sketcher: Sketcher) -> Rows:
    rows = np.flatnonzero(sketches[:, :PATTERN].any(1))
    if len(rows) < 2:
        return np.empty((2, 0), np.intp)
    sketches, classes = sketches[rows], classes[rows]
    points = unit(sketches[:, :PATTERN].astype(np.float32))
    trees = [list(_leaves(points, seed)) for seed in range(_TREES if len(rows) > _LEAF else 1)]
    radii = _radii(points, classes, trees[:_TREES_FOR_RADII], sketcher.shares)
    radii = sketcher.limit_radii(radii, sketches)
    least, found = 1 - radii**2 / 2, []
    nearest, likeness = np.arange(len(rows)), np.zeros(len(rows), np.float32)
    for leaf in (leaf for tree in trees for leaf in tree):
        cosines = points[leaf] @ points[leaf].T
        np.fill_diagonal(cosines, -1)
        best, top = cosines.argmax(1), cosines.max(1)
        close = np.flatnonzero(top > least[leaf])
        bound = np.maximum.outer(least[leaf[close]], least[leaf[close]])
        found.append(leaf[close][np.argwhere(np.triu(cosines[np.ix_(close, close)] > bound)).T])
        is_better = top > likeness[leaf]
        nearest[leaf[is_better]], likeness[leaf[is_better]] = leaf[best[is_better]], top[is_better]
    found += sketcher.more_pairs(points, sketches, radii, nearest, likeness)
    first, second = pairs = np.concatenate(found, axis=1)
    ours, theirs = sketches[pairs, PATTERN:].astype(np.float32)
    return rows[pairs[:, sketcher.agree(ours, theirs, classes[first] == classes[second])]]


def _radii(
    points: Floats, classes: Rows, trees: list[list[Rows]], shares: dict[int, float]
) -> Floats:
    cosines = np.full((len(points), len(shares)), -1, np.float32)
    for leaf in (leaf for tree in trees for leaf in tree):
        ranks = np.minimum(list(shares), max(round(0.8 * (len(leaf) - 1)), 1))
        ranked = np.sort(points[leaf] @ points[leaf].T)[:, -1 - ranks]
        cosines[leaf] = np.maximum(cosines[leaf], ranked)
    # A small class may be a crowd of its own, with fewer members than those ranks.
    for members in np.split(classes.argsort(kind="stable"), np.bincount(classes).cumsum()[:-1]):
        if len(members) >= 5:
            some = members[:: max(len(members) // 32, 1)]
            usual = np.sort(points[members] @ points[some].T)[:, len(some) // 6]
            cosines[members] = np.maximum(cosines[members], usual[:, None])
    distances = np.sqrt((2 - 2 * cosines).clip(0, 2))
    return (
        np.array(list(shares.values()), np.float32) * distances * np.maximum(distances**2, 0.5)
    ).max(1)


def _leaves(points: Floats, seed: int) -> Iterator[Rows]:
    """Of a random projection tree. Close points mostly share a leaf in at least one tree."""
    generator, pending = np.random.default_rng(seed), [np.arange(len(points))]
    while pending:
        if len(rows := pending.pop()) <= _LEAF:
            yield rows
        else:
            first, second = points[generator.choice(rows, 2, replace=False)]
            pending += np.array_split(rows[(points[rows] @ (first - second)).argsort()], 2)
