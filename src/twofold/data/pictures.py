"""From an image file to the picture that a person sees."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from threading import Lock

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from twofold.data.items import Content

MOST_PIXELS = 300_000_000
FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF"
"""Pillow would try any that it knows, and runs Ghostscript for some."""

register_heif_opener()
_limit_lock = Lock()


def read_picture(content: Content, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, and its full height and width. It may come scaled down, to `least_side`."""
    if isinstance(content, np.ndarray):
        return Image.fromarray(content), (content.shape[0], content.shape[1])
    with _opened(content) as image:
        sides = sorted(image.size)
        image.draft(None, (least_side, least_side))  # a JPEG decodes much faster at a fraction
        image.load()
        with suppress(Exception):  # a viewer shows a picture whose EXIF block is broken
            if image.info:  # looking for none takes a tenth of a thumbnail's time
                ImageOps.exif_transpose(image, in_place=True)
        height, width = sides if image.height <= image.width else sides[::-1]
        return as_seen(image), (height, width)


def as_seen(image: Image.Image) -> Image.Image:
    """Mend what `convert` gets wrong: it clips deep grey, shows colours under transparency, and
    ignores the profile that says what inks look like."""
    if image.mode.startswith("I") or image.mode == "F":
        stored = np.asarray(image)
        values = stored.astype(np.float32) / (1 if image.mode == "F" else 65535)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its values have no known white; save it with 8 or 16 bits")
        if "transparency" in image.info:
            values[stored == image.info["transparency"]] = 1
        return Image.fromarray((values * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # a profile that does not fit says nothing
            return _to_screen(profile).apply(image)
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


@lru_cache(maxsize=4)
def _to_screen(profile: bytes) -> ImageCms.ImageCmsTransform:
    screen = ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(io.BytesIO(profile), screen, "CMYK", "RGB")


@contextmanager
def _opened(file: io.BufferedReader) -> Iterator[Image.Image]:
    """Open under our limit on pixels. Pillow's is below a phone's 200 million, and is global."""
    file.peek()  # wait for the disk here, and not under the lock
    with ExitStack() as lifted:
        lifted.enter_context(_limit_lock)
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        lifted.callback(setattr, Image, "MAX_IMAGE_PIXELS", usual)
        try:
            image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            raise ValueError("not an image in a supported format") from None
        if (pixels := image.width * image.height) > MOST_PIXELS:
            raise ValueError(f"it has {pixels:,} pixels, and the limit is {MOST_PIXELS:,}")
        if usual is None or pixels <= usual:
            lifted.close()  # giants keep the lock, so that they also decode one at a time
        yield image
