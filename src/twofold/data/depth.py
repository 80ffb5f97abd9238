"""Pictures of more than 8 bits, such as thermal and medical ones, and their scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twofold.data.items import Pixels

Deep = NDArray[Any]
"""`(height, width)` or `(height, width, 3)`, with the file's own values."""
Levels = tuple[tuple[float, float], ...]
"""The values that become black and white: one pair, or a pair for each of three channels."""

MOST_PIXELS = 300_000_000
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
        if np.nanmin(values) < 0 or np.nanmax(values) > white_of(values) * (1 + 1e-5):
            raise ValueError(
                f"its values run from {np.nanmin(values):g} to {np.nanmax(values):g}, unlike "
                "those of the training pictures; save it as they are saved"
            )
        levels = ((0, white_of(values)),)
    low, high = np.array(levels, np.float32).T
    values = np.atleast_3d(values) if len(levels) > 1 else values
    shares = np.nan_to_num((values.astype(np.float32) - low) / (high - low), copy=False)
    return (shares.clip(0, 1, out=shares) * 255).round().astype(np.uint8)


def stretched(values: Deep) -> Pixels:
    """Scale to 8 bits by its own range."""
    ranges = ranges_of(values)
    low, high = ranges[:, 1].min(), ranges[:, 2].max()
    return to_bytes(values, ((low, high if high > low else low + 1),))


def ranges_of(values: Deep) -> NDArray[np.float64]:
    """`(3, 4)`: for each channel, the least value, those that leave a thousandth below and above,
    and the most. Pure black and white do not count in the middle two: they are often a mask."""
    step, found = max(round((values.size / 2**16) ** 0.5), 1), []
    for plane in np.atleast_3d(values).transpose(2, 0, 1):
        some = plane[::step, ::step]
        some = some[np.isfinite(some)]
        inner = some[(some != 0) & (some != white_of(values))]
        usual = np.quantile(inner if len(inner) else some if len(some) else [0], [0.001, 0.999])
        found.append([np.fmin.reduce(plane, None), *usual, np.fmax.reduce(plane, None)])
    return np.broadcast_to(np.nan_to_num(np.array(found, float)), (3, 4))


def choose_levels(ranges: Sequence[NDArray[np.float64]], white: float) -> Levels | None:
    """One scale for all pictures with these `ranges_of`, or None if their type's own will do."""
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
