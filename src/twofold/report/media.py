"""Pictures and sounds, as addresses that hold their own data."""

import base64
import io
from typing import Any

import numpy as np
import soundfile
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

LONGEST_SIDE = 256
MOST_SAMPLES = 80_000
"""Of a clip: five seconds at the usual rate."""


def address(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture(pixels: NDArray[np.uint8], heat: NDArray[Any] | None = None) -> str:
    """`heat` runs from 0 to 1, and is laid over the picture in grey."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    scale = LONGEST_SIDE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    image = image.resize(size, Image.Resampling.BICUBIC)
    if heat is not None:
        smooth = Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BICUBIC)
        image = Image.blend(image.convert("L").convert("RGB"), _coloured(np.asarray(smooth)), 0.55)
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return address(file.getvalue(), "image/jpeg")


def spectrogram(levels: NDArray[Any]) -> NDArray[np.uint8]:
    """Pixels from `(frequencies, frames)`, with the low frequencies at the foot."""
    shares = (levels - levels.min()) / max(np.ptp(levels), 1e-9)
    return np.asarray(_coloured(shares[::-1]).resize((LONGEST_SIDE, LONGEST_SIDE * 3 // 5)))


def clip(wave: NDArray[np.float32], rate: int) -> str:
    """The middle of it, at an even loudness."""
    start = max(len(wave) - MOST_SAMPLES, 0) // 2
    part = wave[start : start + MOST_SAMPLES]
    file = io.BytesIO()
    soundfile.write(file, 0.7 * part / max(np.abs(part).max(), 1e-6), rate, "PCM_16", format="WAV")
    return address(file.getvalue(), "audio/wav")


def _coloured(shares: NDArray[Any]) -> Image.Image:
    return Image.fromarray(colormaps["inferno"](shares.clip(0, 1), bytes=True)[..., :3])
