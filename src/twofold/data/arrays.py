"""Pictures and sounds that Python holds, as the pixels or the file that a decoder takes."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from twofold.data.depth import Deep, on_white
from twofold.data.pictures import as_seen


def as_array(thing: Any) -> Any:
    if isinstance(thing, Tensor):
        thing = thing.detach().cpu()
        return (thing.float() if thing.is_floating_point() else thing).numpy()
    return np.asarray(thing)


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


def as_wav(thing: Any, rate: int) -> bytes:
    from scipy.io import wavfile

    array, file = as_array(thing), io.BytesIO()
    if array.dtype.kind != "f" and array.dtype not in (np.int16, np.int32):
        raise ValueError(f"a waveform must hold floats, int16 or int32, not {array.dtype}")
    frames_first = array.T if array.ndim == 2 and len(array) < array.shape[1] else array
    wavfile.write(file, rate, frames_first.astype("f" if array.dtype.kind == "f" else array.dtype))
    return file.getvalue()
