"""How a picture is scaled and cropped, for training and prediction alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from PIL import Image, ImageOps

from twofold.data.items import Item, Pixels, opened
from twofold.data.pictures import read_picture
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

    kind: ClassVar[Kind] = "image"

    def __post_init__(self) -> None:
        require(self.size is None or min(self.size) > 0, "size", self.size, "above 0")
        require(self.channels in (None, 1, 3), "channels", self.channels, "1 or 3")
        require_positive(self, "short_side")
        require_not_negative(self, "nudge")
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
    def view_count(self) -> int:
        return len(self.view_plan)

    def check(self, item: Item) -> tuple[int, int]:
        """Read all of it as cheaply as can be, and return its height and width."""
        with opened(item) as content:
            return read_picture(content, 1)[1]

    def decode(self, item: Item) -> tuple[Pixels, tuple[int, int]]:
        """The scaled `(height, width, channels)` pixels, and the picture's own height and width."""
        channels, height, width = self.input_shape
        with opened(item) as content:
            if isinstance(content, np.ndarray):
                pixels = np.atleast_3d(content)
                if pixels.shape == self.fixed_shape:
                    return pixels, (height, width)
            image, extent = read_picture(content, 2 * (self.short_side or max(height, width)))
        image = image.convert("L") if channels == 1 else image
        method = Image.Resampling[(self.interpolation or "bilinear").upper()]
        if short := self.short_side:
            # Equal margins about a central square, so that the centre is the same at any aspect.
            aspects = (min(side / min(image.size), LONGEST_ASPECT) for side in image.size)
            width, height = (short + 2 * int(short * (aspect - 1) / 2) for aspect in aspects)
            image = ImageOps.fit(image, (width, height), method)
        else:  # across first, as an exported model does; Pillow's own order varies
            image = image.resize((width, image.height), method).resize((width, height), method)
        return np.atleast_3d(np.asarray(image.convert("RGB") if channels == 3 else image)), extent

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
