"""A sound's sketch. Its measures are its length, its pitch and its bandwidth."""

from functools import cache
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from twofold.media.sketcher import SIZE, Floats, Mask, Sketcher, quantised

SKETCHED_SECONDS = 60
_BANDS, _SPANS = 18, 8


class SoundSketcher(Sketcher):
    shares: ClassVar = {12: 0.27, 48: 0.2, 160: 0.12}

    def agree(self, ours: Floats, theirs: Floats, same_label: Mask) -> Mask:
        length, pitch = np.abs((ours - theirs + 128) % 256 - 128).T[:2]
        return (length <= 2) & (pitch <= 1 + np.maximum(ours, theirs)[:, 2])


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
    return (quantised(pattern.reshape(1, -1)).tobytes() + measures.tobytes()).ljust(SIZE, b"\0")


@cache
def _analysis(size: int, rate: int) -> tuple[Floats, NDArray[np.float64]]:
    hertz, edges = np.fft.rfftfreq(size, 1 / rate), np.geomspace(250, 3200, _BANDS + 2) - 200
    return np.hanning(size).astype(np.float32), _triangles(hertz[hertz < edges[-1]], edges)


def _triangles(places: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """`(places, triangles)`. Each triangle peaks at an edge, and ends at the edges beside it."""
    steps = np.interp(places, edges, np.arange(len(edges)))
    return (1 - np.abs(steps[:, None] - np.arange(1, len(edges) - 1))).clip(0)
