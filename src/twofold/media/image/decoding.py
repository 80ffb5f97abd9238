"""From an image file, or a picture that Python holds, to the picture that a person sees."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from twofold.media.image.depth import Deep, on_white, require_size, upright
from twofold.media.items import Content, as_array

FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF"
"""Pillow would try any that it knows, and runs Ghostscript for some."""
LONGEST_ASPECT = 4
"""Of a panorama, only the central part of this aspect is cropped from."""
_TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"

register_heif_opener()
_limit_lock = Lock()


class Picture(NamedTuple):
    content: Image.Image | Deep
    """Grey or RGB. It is an array if it has more than 8 bits."""
    extent: tuple[int, int]
    """The file's own height and width."""
    reduction: int | None = None
    """Of a JPEG, the factor by which it was scaled down while it was decoded."""

    def is_as_read_at(self, least_side: int) -> bool:
        factors = (factor for factor in (8, 4, 2) if min(self.extent) // factor >= least_side)
        return self.reduction in (None, next(factors, 1))


def read_picture(
    content: Content, least_side: int, planes: Sequence[int] | None = None, *, whole: bool = True
) -> Picture:
    """It may come scaled down, to `least_side`. `planes` picks among a TIFF's pages and bands.
    Unless `whole`, those and 16-bit colour are left to Pillow, which reads them in part."""
    if isinstance(content, np.ndarray):
        return _whole(content)
    start = content.peek(26)  # wait for the disk here, and not under the lock
    if whole and start.startswith(_TIFF_STARTS):
        from twofold.media.image.tiff import read_tiff

        return _whole(read_tiff(content, planes, lambda page: _read(content, 0, page).content))
    if whole and start.startswith(b"\x89PNG") and start[24:26] in (b"\x10\2", b"\x10\4", b"\x10\6"):
        return _whole(_deep_png(content))
    try:
        return _read(content, least_side)
    except OSError:
        if start.startswith(_JPEG_START) and (mended := _with_end_marker(content)):
            return _read(mended, least_side)
        raise


def as_seen(image: Image.Image) -> Image.Image | Deep:
    """Mend what `convert` gets wrong: it clips deep grey, shows colours under transparency, and
    ignores the profile that says what inks look like."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.array(image)
        if "transparency" in image.info:
            values[values == image.info["transparency"]] = 65535
        return values
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # a profile that does not fit says nothing
            return _to_screen(profile).apply(image)
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _whole(values: Image.Image | Deep) -> Picture:
    if isinstance(values, Image.Image):
        return Picture(values, (values.height, values.width))
    return Picture(
        Image.fromarray(values) if values.dtype == np.uint8 else values, values.shape[:2]
    )


def _read(file: io.BufferedIOBase, least_side: int, page: int = 0) -> Picture:
    with _opened(file) as image:
        if page:
            image.seek(page)
        sides = sorted(image.size)
        if least_side:  # a JPEG decodes much faster at a fraction
            image.draft(None, (least_side, least_side))
        image.load()
        with suppress(Exception):  # a viewer shows a picture whose EXIF block is broken
            # Looking for none takes a tenth of a thumbnail's time.
            if image.info and (image.format != "JPEG" or {"exif", "xmp"} & image.info.keys()):
                ImageOps.exif_transpose(image, in_place=True)
        height, width = sides if image.height <= image.width else sides[::-1]
        reduction = round(width / image.width) if image.format in ("JPEG", "MPO") else None
        return Picture(as_seen(image), (height, width), reduction)


def _deep_png(file: io.BufferedReader) -> Deep:
    """Of 16-bit colour, Pillow keeps the high byte alone."""
    from imagecodecs import png_decode

    with _opened(file) as image:
        orientation = Image.Image.getexif(image).get(0x0112, 1)
    file.seek(0)
    values = png_decode(file.read())
    return upright(on_white(values) if values.shape[2] in (2, 4) else values, orientation)


def _with_end_marker(file: io.BufferedReader) -> io.BytesIO | None:
    """A JPEG that lacks nothing but its end marker, with it. libjpeg makes up whatever else is
    missing, so the test is whether other bytes before the marker change any pixel."""
    file.seek(0)
    content = file.read().removesuffix(b"\xff")
    endings = _JPEG_END, b"\xaa" * 64 + _JPEG_END
    with suppress(OSError, ValueError):
        first, second = (_read(io.BytesIO(content + ending), 0).content for ending in endings)
        if first.tobytes() == second.tobytes():
            return io.BytesIO(content + _JPEG_END)
    return None


@lru_cache(maxsize=4)
def _to_screen(profile: bytes) -> ImageCms.ImageCmsTransform:
    screen = ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(io.BytesIO(profile), screen, "CMYK", "RGB")


@contextmanager
def _opened(file: io.BufferedIOBase) -> Iterator[Image.Image]:
    """Open under our limit on pixels. Pillow's is below a phone's 200 million, and is global."""
    with ExitStack() as lifted:
        lifted.enter_context(_limit_lock)
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        lifted.callback(setattr, Image, "MAX_IMAGE_PIXELS", usual)
        try:
            image = Image.open(file, formats=FORMATS)  # type: ignore[arg-type]
        except UnidentifiedImageError:
            raise ValueError("not an image in a supported format") from None
        require_size(pixels := image.width * image.height)
        if usual is None or pixels <= usual:
            lifted.close()  # giants keep the lock, so that they also decode one at a time
        yield image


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
