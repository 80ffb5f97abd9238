"""Pictures that Python holds, as pixels that can be decoded."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from twofold.media.image.decoding import as_seen
from twofold.media.image.depth import Deep, on_white
from twofold.media.items import as_array


def as_pixels(thing: Any, *, raw: bool = False) -> Deep:
    """Bytes where those lose nothing. With `raw`, the values are measurements of any range."""
    if not isinstance(thing, Image.Image):
        array = as_array(thing)
        if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
            array = array.transpose(1, 2, 0)
        if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
            raise ValueError(
                f"an array of shape {array.shape} is not an image; for sound, give its rate too, "
                "as (waveforms, rate, labels)"
            )
        array = array[..., 0] if array.shape[2:] == (1,) else array
        array = array if raw else _as_bytes_if_exact(array)
        if array.shape[2:] in ((), (3,)):
            return array
        if array.dtype != np.uint8:
            return on_white(array)
        thing = Image.fromarray(array)
    return np.asarray(as_seen(ImageOps.exif_transpose(thing)))


def _as_bytes_if_exact(array: Any) -> Deep:
    if array.dtype in (np.uint8, np.uint16):
        return array
    white = 255 if array.dtype.kind in "iu" else 1
    if not 0 <= array.min() <= array.max() <= white * (1 + 1e-5):
        raise ValueError(
            f"its values run from {array.min():g} to {array.max():g}; give whole numbers from 0 to "
            "255, uint16, or fractions from 0 to 1, and leave standardising to twofold"
        )
    scaled = array * (255 / white)
    rounded = scaled.round()
    return rounded.astype(np.uint8) if np.abs(scaled - rounded).max() < 1e-3 else array
