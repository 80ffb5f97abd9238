"""How a picture is scaled and cropped, for training and prediction alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from PIL import Image, ImageOps

from twofold.data.depth import Levels, stretched, to_bytes
from twofold.data.items import Item, Pixels, Reading, opened
from twofold.data.pictures import Picture, read_picture
from twofold.data.sketches import LEAST_SIDE, picture_sketches, thumbnail
from twofold.data.table import Kind
from twofold.errors import require, require_not_negative, require_positive

LONGEST_ASPECT = 4
"""Of a panorama, only the central part of this aspect is cropped from."""
_CENTRE = 0.5, 0.5


@dataclass(frozen=True, kw_only=True)
class Framing:
    """How a picture becomes the network's input: a recipe's `[input]` table."""

    size: tuple[int, int] | None = None
    """The input's height and width. By default, the model's own."""
    channels: int | None = None
    """1 for grey or 3 for colour. By default, the model's own."""
    short_side: int | None = None
    """Scale the short side to this, and crop `size` from that.

    Without it, the whole picture is scaled to `size`.
    """
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] | None = None
    """By default, what the model's weights were trained with, or else bilinear."""
    ten_crop: bool = False
    """Predict by the mean probability over the centre, the corners and their mirror images."""

    mirror: bool = False
    """Predict by the mean over the picture and its mirror image."""
    nudge: int = 0
    """Predict by the mean over the picture and its two diagonal shifts by so many pixels."""

    levels: Levels | None = None
    """For pictures of over 8 bits, the values that become black and white. By default they follow
    the data where its range is narrow, and are otherwise those of the type."""
    planes: tuple[int, ...] | None = None
    """Which of a TIFF's pages and bands become the channels. By default all, if three or fewer."""
    partial_reading: bool | None = None
    """Read a TIFF's first page alone, and ignore the low byte of 16-bit colour and a 16-bit
    WhiteIsZero. Runs of format version 4 and before learned from pictures that were read so."""

    kind: ClassVar[Kind] = "image"
    sketches: ClassVar = staticmethod(picture_sketches)

    def __post_init__(self) -> None:
        require(self.size is None or min(self.size) > 0, "size", self.size, "above 0")
        require(self.channels in (None, 1, 3), "channels", self.channels, "1 or 3")
        require_positive(self, "short_side")
        require_not_negative(self, "nudge")
        if (levels := self.levels) is not None:
            are_pairs = len(levels) in (1, 3) and all(low < high for low, high in levels)
            require(are_pairs, "levels", levels, "one or three pairs of a low and a high value")
        if (planes := self.planes) is not None:
            are_few = 1 <= len(planes) <= 3 and min(planes) >= 0
            require(are_few, "planes", planes, "one to three numbers, counted from 0")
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
    def fixed_shape(self) -> tuple[int, int, int] | None:
        """Height, width and channels of every decoded picture, if all have the same."""
        if self.short_side or not (self.size and self.channels):
            return None
        return *self.size, self.channels

    @property
    def view_plan(self) -> list[tuple[tuple[float, float], int, bool]]:
        """Each view's place down and across, its diagonal shift, and whether it is mirrored."""
        corners = [(0, 0), (0, 1), (1, 0), (1, 1)] * self.ten_crop
        crops = [(place, 0) for place in (_CENTRE, *corners)]
        crops += [(_CENTRE, -self.nudge), (_CENTRE, self.nudge)] * bool(self.nudge)
        sides = (False, True) if self.ten_crop or self.mirror else (False,)
        return [(place, step, side) for place, step in crops for side in sides]

    @property
    def reading(self) -> object:
        """The settings that decide whether a file can be read, and what its sketch is."""
        return self.kind, self.planes, self.partial_reading, self.levels

    @property
    def view_count(self) -> int:
        return len(self.view_plan)

    def read(self, item: Item, least_side: int = LEAST_SIDE) -> Picture:
        """The picture before it is framed. It may come scaled down, to `least_side`."""
        with opened(item) as content:
            return read_picture(content, least_side, self.planes, whole=not self.partial_reading)

    def survey(self, item: Item, decode: bool) -> Reading:
        """Read all of it. The sketch is the same whether or not it is decoded, and at any size."""
        picture = self.read(item, self._least_side if decode else LEAST_SIDE)
        pixels = self._framed(picture) if decode else None
        if not decode:  # so that streaming leaves out what holding would
            self._as_bytes(picture)
        if decode and not picture.is_as_read_at(LEAST_SIDE):
            picture = self.read(item)
        image = picture.content
        image = image if isinstance(image, Image.Image) else Image.fromarray(stretched(image))
        return Reading(pixels, picture.extent, thumbnail(image))

    def decode(self, item: Item) -> tuple[Pixels, tuple[int, int]]:
        """The scaled `(height, width, channels)` pixels, and the picture's own height and width."""
        picture = self.read(item, self._least_side)
        return self._framed(picture), picture.extent

    @property
    def _least_side(self) -> int:
        return 2 * (self.short_side or max(self.input_shape[1:]))

    def _as_bytes(self, picture: Picture) -> Image.Image:
        if not isinstance(picture.content, Image.Image):
            return Image.fromarray(to_bytes(picture.content, self.levels))
        if self.levels:
            low, high = self.levels[0]
            raise ValueError(
                f"it has 8 bits, where the data has raw values from about {low:g} to {high:g}; "
                "give the original"
            )
        return picture.content

    def _framed(self, picture: Picture) -> Pixels:
        (channels, height, width), image = self.input_shape, self._as_bytes(picture)
        if (image.height, image.width, len(image.mode)) == self.fixed_shape:
            return np.atleast_3d(np.asarray(image))
        image = image.convert("L") if channels == 1 else image
        method = Image.Resampling[(self.interpolation or "bilinear").upper()]
        if short := self.short_side:
            # Equal margins about a central square, so that the centre is the same at any aspect.
            aspects = (min(side / min(image.size), LONGEST_ASPECT) for side in image.size)
            width, height = (short + 2 * int(short * (aspect - 1) / 2) for aspect in aspects)
            image = ImageOps.fit(image, (width, height), method)
        else:  # across first, as an exported model does; Pillow's own order varies
            image = image.resize((width, image.height), method).resize((width, height), method)
        return np.atleast_3d(np.asarray(image.convert("RGB") if channels == 3 else image))

    def window(self, pixels: Pixels, down: float, across: float) -> Pixels:
        """The part that a training step crops from: a square, anywhere along the picture."""
        side = self.short_side
        return pixels if side is None else _crop(pixels, side, side, down, across)

    def views(self, pixels: Pixels) -> Iterator[tuple[Pixels, float]]:
        """What a prediction averages over, with weights: the centre, or more views."""
        _, height, width = self.input_shape
        for place, step, is_mirrored in self.view_plan:
            view = _crop(pixels, height, width, *place)
            for axis in (0, 1) if step else ():
                view = view.take(np.arange(view.shape[axis]) + step, axis, mode="clip")
            yield view[:, ::-1] if is_mirrored else view, 1


def _crop(pixels: Pixels, height: int, width: int, down: float, across: float) -> Pixels:
    top, left = round((pixels.shape[0] - height) * down), round((pixels.shape[1] - width) * across)
    return pixels[top : top + height, left : left + width]
