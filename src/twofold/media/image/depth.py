"""Pictures of more than 8 bits, such as thermal and medical ones, and their scale."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twofold.media.items import Examples, Item, Pixels

Deep = NDArray[Any]
"""`(height, width)` or `(height, width, 3)`, with the file's own values."""
Levels = tuple[tuple[float, float], ...]
"""The values that become black and white: one pair, or a pair for each of three channels."""

MOST_PIXELS = 300_000_000
_NO_DATA = -999, -9999, -32768, -32767, 32767
_NARROW = 1 / 4
"""Data that spans less of its type's range than this gets a scale of its own."""


def require_size(pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise ValueError(f"it has {pixels:,} pixels, and the limit is {MOST_PIXELS:,}")


def white_of(values: Deep) -> float:
    return 1 if values.dtype.kind == "f" else 255 if values.dtype == np.uint8 else 65535


def to_bytes(values: Deep, levels: Levels | None = None) -> Pixels:
    """Scale to 8 bits: between the levels, or else over the type's whole range. NaN is black."""
    if levels is None:
        data = values if values.dtype == np.uint16 else _unmasked(values)
        if data.min() < 0 or data.max() > white_of(values) * (1 + 1e-5):
            raise ValueError(
                f"its values run from {data.min():g} to {data.max():g}, unlike "
                "those of the training pictures; save it as they are saved"
            )
        levels = ((0, white_of(values)),)
    low, high = np.array(levels, np.float32).T
    values = np.atleast_3d(values) if len(levels) > 1 else values
    shares = np.nan_to_num((values.astype(np.float32).clip(low, high) - low) / (high - low))
    return (shares * 255).round().astype(np.uint8)


def stretched(values: Deep) -> Pixels:
    """Scale to 8 bits by its own range."""
    ranges = ranges_of(values)
    low, high = ranges[:, 1].min(), ranges[:, 2].max()
    return to_bytes(values, ((low, high if high > low else low + 1),))


def ranges_of(values: Deep) -> NDArray[np.float64]:
    """`(3, 4)`: for each channel, the least value, the least and the most of those that cover an
    area, and the most. A hot pixel or a row of telemetry covers none. Masks do not count."""
    step, found = max(round((values.size / 2**16) ** 0.5), 1), []
    for plane in np.atleast_3d(values).transpose(2, 0, 1):
        some = plane[::step, ::step]
        padded, (height, width) = np.pad(some, 1, "reflect"), some.shape
        shifted = [padded[y : y + height, x : x + width] for y in range(3) for x in range(3)]
        medians, whole = _unmasked(np.sort(shifted, axis=0)[4]), _unmasked(plane)
        found.append([whole.min(), medians.min(), medians.max(), whole.max()])
    return np.broadcast_to(np.array(found, float), (3, 4))


def _unmasked(values: Deep) -> Deep:
    """Without the values that customarily stand for no data, unless there are no others."""
    finite = values[np.abs(values.astype(np.float32)) < 1e30]
    data = finite[~np.isin(finite, (0, white_of(values), *_NO_DATA))]
    return data if len(data) else finite if len(finite) else np.zeros(1)


def find_levels(examples: Examples, read: Callable[[Item], object]) -> Levels | None:
    """One scale for the training pictures, if they have over 8 bits and use little of the range."""

    def measure(item: Item) -> tuple[NDArray[np.float64], float] | None:
        values = read(item)
        return (ranges_of(values), white_of(values)) if isinstance(values, np.ndarray) else None

    by_class = list(examples.by_class(measure, 16))
    # A stray 16-bit file among ordinary pictures decides nothing.
    if not any(2 * sum(map(bool, found)) > len(found) for found in by_class):
        return None
    deep = [measured for found in by_class if (measured := list(filter(None, found)))]
    white = max(white for found in deep for _, white in found)
    return choose_levels([[ranges for ranges, _ in found] for found in deep], white)


def choose_levels(by_class: Sequence[Sequence[NDArray[np.float64]]], white: float) -> Levels | None:
    """One scale for all pictures with these `ranges_of`, or None if their type's own will do."""
    ranges = [each for found in by_class for each in _without_an_odd_one(np.array(found))]
    (least, low), (high, most) = np.min(ranges, 0).T[:2], np.max(ranges, 0).T[2:]
    spans = high - low
    # Channels share a scale, and so keep their colours, unless that would flatten one.
    if not (spans[spans > 0] < _NARROW * (high.max() - low.min())).any():
        least, low, high, most = np.array([[least.min()], [low.min()], [high.max()], [most.max()]])
        spans = high - low
    fits = least.min() >= 0 and most.max() <= white * (1 + 1e-5)
    if fits and not (spans[spans > 0] < _NARROW * white).any():
        return None
    # A small bright spot may be the signal, and a hot pixel must not flatten all else.
    spans = np.where(spans > 0, spans, np.maximum(most - least, 1))
    low, high = np.maximum(least, low - spans / 2), np.minimum(most, high + spans / 2)
    return tuple(zip((low - spans / 10).tolist(), (high + spans / 10).tolist(), strict=True))


def _without_an_odd_one(ranges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Less a picture, such as a dark frame, that alone stretches its class's range fourfold."""
    for odd in (ranges[:, :, 1].min(1).argmin(), ranges[:, :, 2].max(1).argmax()):
        rest = np.delete(ranges, odd, axis=0)
        if len(rest) >= 7 and np.ptp(ranges[..., 1:3]) > 4 * np.ptp(rest[..., 1:3]):
            return rest
    return ranges


def on_white(values: Deep) -> Deep:
    """Composite an array whose last channel is alpha."""
    white = white_of(values)
    alpha = values[..., -1:].astype(np.float32) / white
    shown = values[..., :-1] * alpha + white * (1 - alpha)
    shown = (shown if white == 1 else shown.round()).astype(values.dtype)
    return shown[..., 0] if shown.shape[2] == 1 else shown


def upright(values: Deep, orientation: int) -> Deep:
    """Turn an array as an EXIF or TIFF orientation says."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values
