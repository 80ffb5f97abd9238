"""Which samples are copies of each other: identical, re-encoded, resized or lightly changed.

No fixed distance between sketches tells a copy from a look-alike: two solar cells can be closer
than a photo and its own JPEG. So each sample has a radius, which is small where other samples
crowd round it, and two samples are near copies if each lies within the other's radius.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from twofold.data.sketches import LEAST_SIDE, PATTERN, Floats, Sketches, best_cropped
from twofold.data.table import Kind

Rows = NDArray[np.intp]

_SHARES: dict[Kind, dict[int, float]] = {
    "image": {12: 0.19, 48: 0.14, 160: 0.1},
    "sound": {12: 0.27, 48: 0.2, 160: 0.12},
}
"""The radius as a share of the distance to the 12th, 48th or 160th nearest sample, where that
distance is 1. The later ones serve long bursts, in which the nearest samples are all copies."""
_LEAF, _TREES, _TREES_FOR_RADII = 640, 6, 2
_MOST_IF_PLAIN = 0.135
"""The largest radius of a picture with little detail. Two of MNIST's ones can lie 0.15 apart."""
_LEAST_TO_CROP, _MOST_WHEN_CROPPED = 0.22, 0.33
"""Pictures are compared under crops only if their radius is this large, so that they are like no
others, and if they are no thumbnails: some crop would make any two digits match."""


def find_originals(
    fingerprints: Sequence[int], sketches: Sketches, labels: Sequence[object], kind: Kind
) -> Rows:
    """For each row, the first row of its set of copies. The time grows as n log n."""
    _, firsts, places = np.unique(fingerprints, return_index=True, return_inverse=True)
    classes = np.unique(np.array(labels, object)[firsts].astype(str), return_inverse=True)[1]
    sets = connected(len(firsts), _near_pairs(sketches[firsts], classes, kind))
    # A class that is nearly all one set is a class of look-alikes, such as a steady tone.
    _, cell_of, sizes = np.unique([sets, classes], axis=1, return_inverse=True, return_counts=True)
    totals = np.bincount(classes)[classes]
    fills_class = (sizes[cell_of.ravel()] > 0.8 * totals) & (totals >= 5)
    sets = np.where(np.isin(sets, sets[fills_class]), np.arange(len(sets)), sets)
    _, originals, set_of = np.unique(sets[places], return_index=True, return_inverse=True)
    return originals[set_of]


def connected(count: int, pairs: Rows) -> Rows:
    """For each of so many rows, the first row that a chain of `(2, n)` pairs joins it to.

    SciPy has this, but importing it would add a tenth to the time of `inspect`.
    """
    firsts = np.arange(count)
    while pairs.size and np.ptp(ends := firsts[pairs], axis=0).any():
        np.minimum.at(firsts, ends.max(0), ends.min(0))
        while (firsts[firsts] != firsts).any():
            firsts = firsts[firsts]
    return firsts


def _near_pairs(sketches: Sketches, classes: Rows, kind: Kind) -> Rows:
    rows = np.flatnonzero(sketches[:, :PATTERN].any(1))
    if len(rows) < 2:
        return np.empty((2, 0), np.intp)
    points, classes = _unit(sketches[rows, :PATTERN].astype(np.float32)), classes[rows]
    trees = [list(_leaves(points, seed)) for seed in range(_TREES if len(rows) > _LEAF else 1)]
    radii = _radii(points, classes, trees[:_TREES_FOR_RADII], _SHARES[kind])
    if kind == "image":
        radii = np.where(_has_little_detail(sketches[rows]), radii.clip(max=_MOST_IF_PLAIN), radii)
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
    if kind == "image":
        is_distinct = (radii > _LEAST_TO_CROP) & (sketches[rows, -1] == LEAST_SIDE)
        ones = np.flatnonzero(is_distinct & is_distinct[nearest] & (likeness > 0.45))
        # A crop is nearer to its original than anything else is, or than all but other copies.
        rivals = likeness[nearest[ones]]
        ones = ones[(likeness[ones] > rivals - 1e-5) | (rivals > 0.9)]
        ones = ones[(nearest[nearest[ones]] != ones) | (ones < nearest[ones])]  # each pair once
        found += [_cropped_pairs(points, part, nearest[part]) for part in _parts(ones)]
    first, second = pairs = np.concatenate(found, axis=1)
    ours, theirs = sketches[rows[pairs], PATTERN:].astype(np.float32)
    if kind == "sound":
        length, pitch = np.abs((ours - theirs + 128) % 256 - 128).T[:2]
        return rows[pairs[:, (length <= 2) & (pitch <= 1 + np.maximum(ours, theirs)[:, 2])]]
    # Where the labels differ, colour or brightness may be the very difference.
    same_colours = (np.abs(ours - theirs) <= 2 + 0.15 * np.maximum(ours, theirs))[:, :6].all(1)
    return rows[pairs[:, same_colours | (classes[first] == classes[second])]]


def _has_little_detail(sketches: Sketches) -> NDArray[np.bool_]:
    """Whether each picture is nearly flat, or is a few grey strokes on black or white."""
    channels = 2.0 * sketches[:, PATTERN : PATTERN + 6].reshape(-1, 2, 3)
    (means, deviations), is_grey = channels.mean(2).T, np.ptp(channels[:, 0], axis=1) <= 2
    return (deviations < 8) | is_grey & (deviations > 0.9 * np.minimum(means, 255 - means))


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


def _cropped_pairs(points: Floats, first: Rows, second: Rows) -> Rows:
    """Those pairs of which either picture is a slight crop of the other."""
    wholes, parts = np.concatenate([first, second]), np.concatenate([second, first])
    cropped = _unit(best_cropped(points[wholes], points[parts]))
    is_near = np.linalg.norm(cropped - points[parts], axis=1) < _MOST_WHEN_CROPPED
    return np.stack([wholes[is_near], parts[is_near]])


def _parts(rows: Rows) -> list[Rows]:
    return [rows[start : start + 256] for start in range(0, len(rows), 256)]


def _unit(patterns: Floats) -> Floats:
    return patterns / (np.linalg.norm(patterns, axis=1, keepdims=True) + 1e-9)
