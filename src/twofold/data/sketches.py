"""A few numbers for each picture or sound, which a copy keeps when it is re-encoded, resized or
lightly changed. `near_copies.py` compares them.

Run folders store sketches, so a change here needs a new format version.
"""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Sketches = NDArray[np.int8]
"""`(count, SIZE)`: a pattern, and then measures that the pattern ignores. Those are each colour
channel's mean and deviation and the short side, or a sound's length, pitch and bandwidth."""
Floats = NDArray[np.float32]

_TERMS, _SIDE = 12, 24
PATTERN = _TERMS**2
SIZE = PATTERN + 7

LEAST_SIDE = 48
"""A picture need not be decoded any larger than this for its sketch."""
SKETCHED_SECONDS = 60
_BANDS, _SPANS = 18, 8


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
    return np.concatenate([_quantised(terms), measures], axis=1)


def best_cropped(patterns: Floats, targets: Floats) -> Floats:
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


def sound_sketch(wave: Floats, rate: int) -> bytes:
    """Levels in bands below 3 kHz, which every codec and rate keeps, over spans that each hold
    an equal share of the sound, so that silence around it and a delay make no difference."""
    size = round(0.032 * rate)
    padded = np.pad(wave[: SKETCHED_SECONDS * rate], size)
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: size // 3]
    window, filters = _analysis(size, rate)
    bins = np.abs(np.fft.rfft(frames * window)[:, : len(filters)]).astype(float) ** 2
    power = bins @ filters
    loudness = np.sqrt(power.sum(1))
    shares = (loudness - 0.03 * loudness.max()).clip(0) ** 0.5
    places = (shares.cumsum() - shares / 2) / max(shares.sum(), 1e-30)
    weights = _triangles(places, np.linspace(0, 1, _SPANS + 2)) * shares[:, None]
    cells = weights.T @ power / (weights.sum(0)[:, None] + 1e-30)
    levels = np.log(cells + 1e-3 * cells.max() + 1e-30)
    # Sounds of a class share their spectrum, and differ in how it changes.
    spectrum = levels.mean(0)
    pattern = levels - spectrum + 0.2 * (spectrum - spectrum.mean())
    length = shares.sum() ** 2 / (shares @ shares + 1e-30)
    octaves, energy = np.log2(np.arange(len(filters)) + 2), bins.sum(0) * filters.sum(1) + 1e-30
    pitch = np.average(octaves, weights=energy)
    width = np.average((octaves - pitch) ** 2, weights=energy) ** 0.5
    # In steps of 4% and of 0.5%, which wrap round.
    measures = np.array([25 * np.log1p(length), 140 * pitch, 12 * width]).astype(int).astype("i1")
    return (_quantised(pattern.reshape(1, -1)).tobytes() + measures.tobytes()).ljust(SIZE, b"\0")


def sound_sketches(sketches: list[bytes]) -> Sketches:
    return np.frombuffer(b"".join(sketches), np.int8).reshape(-1, SIZE)


def _quantised(patterns: Floats) -> Sketches:
    """What is all but flat has no pattern."""
    peaks = np.abs(patterns).max(1, keepdims=True)
    return np.where(peaks > 0.05, 127 * patterns / (peaks + 1e-9), 0).round().astype(np.int8)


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


@cache
def _analysis(size: int, rate: int) -> tuple[Floats, NDArray[np.float64]]:
    hertz, edges = np.fft.rfftfreq(size, 1 / rate), np.geomspace(250, 3200, _BANDS + 2) - 200
    return np.hanning(size).astype(np.float32), _triangles(hertz[hertz < edges[-1]], edges)


def _triangles(places: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """`(places, triangles)`. Each triangle peaks at an edge, and ends at the edges beside it."""
    steps = np.interp(places, edges, np.arange(len(edges)))
    return (1 - np.abs(steps[:, None] - np.arange(1, len(edges) - 1))).clip(0)
