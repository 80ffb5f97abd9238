"""A picture's sketch. Its measures are each channel's mean and deviation, and its short side."""

from functools import cache
from itertools import product
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from twofold.media.sketcher import PATTERN, Floats, Mask, Rows, Sketcher, Sketches, quantised, unit

LEAST_SIDE = 48
"""A picture need not be decoded any larger than this for its sketch."""
_TERMS, _SIDE = 12, 24
_MOST_IF_PLAIN = 0.135
"""The largest radius of a picture with little detail. Two of MNIST's ones can lie 0.15 apart."""
_LEAST_TO_CROP, _MOST_WHEN_CROPPED = 0.22, 0.33
"""Pictures are compared under crops only if their radius is this large, so that they are like no
others, and if they are no thumbnails: some crop would make any two digits match."""


class ImageSketcher(Sketcher):
    shares: ClassVar = {12: 0.19, 48: 0.14, 160: 0.1}

    def sketches(self, outlines: list[bytes]) -> Sketches:
        return picture_sketches(outlines)

    def limit_radii(self, radii: Floats, sketches: Sketches) -> Floats:
        return np.where(_has_little_detail(sketches), radii.clip(max=_MOST_IF_PLAIN), radii)

    def more_pairs(
        self, points: Floats, sketches: Sketches, radii: Floats, nearest: Rows, likeness: Floats
    ) -> list[Rows]:
        is_distinct = (radii > _LEAST_TO_CROP) & (sketches[:, -1] == LEAST_SIDE)
        ones = np.flatnonzero(is_distinct & is_distinct[nearest] & (likeness > 0.45))
        # A crop is nearer to its original than anything else is, or than all but other copies.
        rivals = likeness[nearest[ones]]
        ones = ones[(likeness[ones] > rivals - 1e-5) | (rivals > 0.9)]
        ones = ones[(nearest[nearest[ones]] != ones) | (ones < nearest[ones])]  # each pair once
        parts = (ones[start : start + 256] for start in range(0, len(ones), 256))
        return [_cropped_pairs(points, part, nearest[part]) for part in parts]

    def agree(self, ours: Floats, theirs: Floats, same_label: Mask) -> Mask:
        # Where the labels differ, colour or brightness may be the very difference.
        is_close = np.abs(ours - theirs) <= 2 + 0.15 * np.maximum(ours, theirs)
        return is_close[:, :6].all(1) | same_label


def thumbnail(image: Image.Image) -> bytes:
    """The part of a picture's sketch that is made one picture at a time."""
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    pixels = (small if small.mode == "RGB" else small.convert("RGB")).tobytes()
    return pixels + bytes([min(*image.size, LEAST_SIDE)])


def picture_sketches(thumbnails: list[bytes]) -> Sketches:
    """The lowest cosine terms of the brightness, as in a perceptual hash."""
    rows = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(len(thumbnails), -1)
    pixels = rows[:, :-1].reshape(-1, _SIDE, _SIDE, 3)
    planes = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)).astype(np.float32)
    grey = np.tensordot(planes, np.array([0.299, 0.587, 0.114], np.float32), (1, 0))
    basis = _cosines((np.arange(_SIDE) + 0.5) / _SIDE)
    terms = (basis @ grey @ basis.T * _emphasis()).reshape(-1, PATTERN)
    means, squares = planes.mean((2, 3)), np.einsum("ncij,ncij->nc", planes, planes) / _SIDE**2
    tones = np.concatenate([means, np.sqrt((squares - means**2).clip(0))], axis=1)
    measures = np.concatenate([tones / 2, rows[:, -1:]], axis=1).astype(np.int8)
    return np.concatenate([quantised(terms), measures], axis=1)


def _has_little_detail(sketches: Sketches) -> NDArray[np.bool_]:
    """Whether each picture is nearly flat, or is a few grey strokes on black or white."""
    channels = 2.0 * sketches[:, PATTERN : PATTERN + 6].reshape(-1, 2, 3)
    (means, deviations), is_grey = channels.mean(2).T, np.ptp(channels[:, 0], axis=1) <= 2
    return (deviations < 8) | is_grey & (deviations > 0.9 * np.minimum(means, 255 - means))


def _cropped_pairs(points: Floats, first: Rows, second: Rows) -> Rows:
    """Those pairs of which either picture is a slight crop of the other."""
    wholes, parts = np.concatenate([first, second]), np.concatenate([second, first])
    cropped = unit(_best_cropped(points[wholes], points[parts]))
    is_near = np.linalg.norm(cropped - points[parts], axis=1) < _MOST_WHEN_CROPPED
    return np.stack([wholes[is_near], parts[is_near]])


def _best_cropped(patterns: Floats, targets: Floats) -> Floats:
    """Each picture's pattern, as it would be under the slight crop that is most like its target."""
    emphasis, goals = _emphasis(), targets.reshape(-1, 1, _TERMS, _TERMS)
    terms = patterns.reshape(-1, _TERMS, _TERMS) / emphasis.clip(0.1)
    crops, rows = _crops(), np.arange(len(terms))
    down = across = np.broadcast_to(crops[0], terms.shape)

    def best(options: Floats) -> Floats:
        options *= emphasis
        norms = np.sqrt(np.einsum("nkij,nkij->nk", options, options)) + 1e-9
        return crops[(np.einsum("nkij,nkij->nk", options, goals) / norms).argmax(1)[rows]]

    for _ in range(2):
        down = best(crops @ (terms @ across.swapaxes(1, 2))[:, None])
        across = best((down @ terms)[:, None] @ crops.swapaxes(1, 2))
    return (down @ terms @ across.swapaxes(1, 2) * emphasis).reshape(-1, PATTERN)


def _cosines(places: NDArray[np.float64]) -> Floats:
    """`(terms, places)`, orthonormal where the places divide 0 to 1 evenly."""
    waves = np.cos(np.pi * np.arange(_TERMS)[:, None] * places) * (2 / len(places)) ** 0.5
    waves[0] /= 2**0.5
    return waves.astype(np.float32)


@cache
def _emphasis() -> Floats:
    """Detail is fainter than outlines, and says more of which picture this is. Terms that are
    symmetric both ways say less: centred things, such as cells and signs, share them."""
    down, across = np.mgrid[:_TERMS, :_TERMS]
    weights = np.hypot(down, across)
    weights[::2, ::2] *= 0.4
    return weights.astype(np.float32)


@cache
def _crops() -> Floats:
    """Matrices that take cosine terms to those left when up to 8% is cut from either end."""
    places, cuts = (np.arange(64) + 0.5) / 64, (0, 0.02, 0.04, 0.06, 0.08)
    parts = (start + places * (1 - start - end) for start, end in product(cuts, cuts))
    return np.stack([_cosines(places) @ _cosines(part).T for part in parts])
