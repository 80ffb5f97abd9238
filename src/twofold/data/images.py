"""The one decoder, which serves training and prediction alike."""

import hashlib
import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from twofold.data.table import Picture, Pixels
from twofold.errors import InputError, listing, require, require_positive

MOST_DECODED_BYTES = 8 << 30


@dataclass(frozen=True, kw_only=True)
class Framing:
    """How a picture becomes the network's input: a recipe's `[input]` table."""

    size: tuple[int, int] | None = None
    """The input's height and width. By default, the model's own."""
    channels: int | None = None
    """1 for grey or 3 for colour. By default, the model's own."""
    short_side: int | None = None
    """Scale the short side to this and keep the central square, from which `size` is cropped.

    Without it, the whole picture is scaled to `size`.
    """
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] | None = None
    """By default, what the model's weights were trained with, or else bilinear."""
    ten_crop: bool = False
    """Predict by the mean probability over the centre, the corners and their mirror images."""

    def __post_init__(self) -> None:
        require(self.size is None or min(self.size) > 0, "size", self.size, "above 0")
        require(self.channels in (None, 1, 3), "channels", self.channels, "1 or 3")
        require_positive(self, "short_side")
        if self.size and self.short_side:
            fits = self.short_side >= max(self.size)
            require(fits, "short_side", self.short_side, f"at least the size, {max(self.size)}")

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Channels, height and width of the network's input."""
        assert self.size
        assert self.channels
        return self.channels, *self.size

    @property
    def stored_shape(self) -> tuple[int, int, int]:
        """Height, width and channels of a decoded picture."""
        channels, height, width = self.input_shape
        return self.short_side or height, self.short_side or width, channels


class Decoded(NamedTuple):
    pixels: Tensor
    """`(count, height, width, channels)`, uint8."""
    fingerprints: Tensor
    """`(count,)`, int64: a hash of each file's bytes, or of its pixels if it is not a file."""


def decode(
    pictures: Sequence[Picture], framing: Framing, advance: Callable[[int], None] | None = None
) -> Decoded:
    """Decode pictures into one tensor. The error names the files that cannot be read."""
    shape = len(pictures), *framing.stored_shape
    if (size := np.prod(shape, dtype=float)) > MOST_DECODED_BYTES:
        raise InputError(
            f"{len(pictures):,} images take {size / 2**30:,.0f} GiB once decoded, and the limit is "
            f"{MOST_DECODED_BYTES >> 30} GiB; use --per-class, or a smaller input size"
        )
    pixels, fingerprints = np.empty(shape, np.uint8), np.empty(len(pictures), np.int64)

    def fill(rows: range) -> list[str]:
        faults = []
        for row in rows:
            try:
                pixels[row], fingerprints[row] = _decode_one(pictures[row], framing)
            except UnidentifiedImageError:
                faults.append(f"{pictures[row]} (not an image in a supported format)")
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                faults.append(f"{pictures[row]} ({error})")
        if advance:
            advance(len(rows))
        return faults

    chunks = [range(len(pictures))[start : start + 16] for start in range(0, len(pictures), 16)]
    with ThreadPoolExecutor(_threads(pictures)) as pool:
        faults = [fault for chunk in pool.map(fill, chunks) for fault in chunk]
    if faults:
        raise InputError(f"cannot read {listing(faults, 20)}")
    return Decoded(torch.from_numpy(pixels), torch.from_numpy(fingerprints))


def is_grey(picture: Picture) -> bool:
    """Whether the picture has no colour, however it is stored."""
    pixels = decode([picture], Framing(size=(16, 16), channels=3)).pixels
    return bool((pixels == pixels[..., :1]).all())


def _threads(pictures: Sequence[Picture]) -> int:
    # Pillow lets go of the interpreter only while it works on pixels. On thumbnails that is too
    # brief, and threads slow each other down.
    sizes = [p.stat().st_size for p in pictures[:16] if isinstance(p, Path) and p.exists()]
    return torch.get_num_threads() if max(sizes, default=0) > 8192 else 1


def _decode_one(picture: Picture, framing: Framing) -> tuple[Pixels, int]:
    height, width, channels = framing.stored_shape
    content = picture.read_bytes() if isinstance(picture, Path) else picture.tobytes()
    fingerprint = int.from_bytes(hashlib.sha256(content).digest()[:8], "little", signed=True)
    if isinstance(picture, Path):
        image: Image.Image = Image.open(io.BytesIO(content))
        # A JPEG decodes several times faster at a fraction of its size.
        image.draft(None, (2 * max(height, width),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
    elif (*picture.shape, 1) == (height, width, channels):
        return picture[..., None], fingerprint
    else:
        image = Image.fromarray(picture)
    image = _as_seen(image).convert("L" if channels == 1 else "RGB")
    scale = ImageOps.fit if framing.short_side else Image.Image.resize
    image = scale(
        image, (width, height), Image.Resampling[(framing.interpolation or "bilinear").upper()]
    )
    return np.asarray(image).reshape(height, width, channels), fingerprint


def _as_seen(image: Image.Image) -> Image.Image:
    """Mend what `convert` gets wrong: it clips deep grey, and shows colours under transparency."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its values have no known white; save it with 8 or 16 bits")
        return Image.fromarray((values * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
