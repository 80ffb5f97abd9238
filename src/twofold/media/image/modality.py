"""How a picture is scaled and cropped, for training and prediction alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from twofold.errors import InputError, require, require_not_negative, require_positive
from twofold.media.image.decoding import LONGEST_ASPECT, Picture, as_pixels, read_picture
from twofold.media.image.defaults import ImageDefaults
from twofold.media.image.depth import Deep, Levels, find_levels, stretched, to_bytes
from twofold.media.image.exported import blots, picture_views
from twofold.media.image.mirroring import ImageInvariances
from twofold.media.image.preprocessor import ImagePreprocessor, measure_channels
from twofold.media.image.sketches import LEAST_SIDE, ImageSketcher, thumbnail
from twofold.media.items import Examples, Item, Pixels, Reading, opened
from twofold.media.modality import Modality, Preview, Signature
from twofold.media.store import Store
from twofold.models.architecture import Architecture, Weights
from twofold.storage import STRICT, from_plain

_READ = "jpg jpeg jpe jfif mpo png webp tif tiff bmp gif avif heic heif hif pgm ppm"
_NOT_READ = "jxl jp2 dcm svg psd dng cr2 cr3 nef arw orf raf rw2"
_CENTRE = 0.5, 0.5


@dataclass(frozen=True, kw_only=True)
class ImageInput(Modality):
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

    kind: ClassVar = "image"
    suffixes: ClassVar = _READ.split()
    second_choices: ClassVar = ["mpo"]
    unsupported: ClassVar = dict.fromkeys(_NOT_READ.split(), "save it as JPEG or PNG")
    in_memory_form: ClassVar = "takes images, which have no rate"
    description_key: ClassVar = "preprocessing"
    sketcher: ClassVar = ImageSketcher()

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

    def for_data(self, examples: Examples) -> Self:
        jpegs = (isinstance(i, Path) and i.name.lower().endswith("jpg") for i in examples.items)
        if self.levels or self.partial_reading or all(jpegs):
            return self
        return replace(self, levels=find_levels(examples, lambda item: self.read(item).content))

    def for_model(self, architecture: Architecture) -> Self:
        return replace(
            self,
            size=self.size or architecture.size,
            channels=self.channels or architecture.channels,
            short_side=self.short_side or (None if self.size else architecture.short_side),
            interpolation=self.interpolation or architecture.interpolation,
        )

    def defaults(self, examples: Examples) -> ImageDefaults:
        return ImageDefaults.of(examples, self.read, self.size)

    def invariances(self, store: Store, strata: Tensor) -> ImageInvariances:
        return ImageInvariances(store, strata, has_raw_values=self.levels is not None)

    @property
    def input_shape(self) -> tuple[int, int, int]:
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
        corners = [(0, 0), (0, 1), (1, 0), (1, 1)] if self.ten_crop else []
        crops = [(place, 0) for place in (_CENTRE, *corners)]
        if self.nudge:
            crops += [(_CENTRE, -self.nudge), (_CENTRE, self.nudge)]
        sides = (False, True) if self.ten_crop or self.mirror else (False,)
        return [(place, step, side) for place, step in crops for side in sides]

    @property
    def reading(self) -> object:
        return self.kind, self.planes, self.partial_reading, self.levels

    @property
    def view_count(self) -> int:
        return len(self.view_plan)

    def summary(self) -> str:
        channels, height, width = self.input_shape
        text = f"{height}x{width} {'grey' if channels == 1 else 'colour'}"
        ranges = " and ".join(f"{low:,g} to {high:,g}" for low, high in self.levels or ())
        return f"{text}, from values {ranges}" if ranges else text

    @classmethod
    def takes(cls, thing: object, rate: int | None) -> bool:
        return not rate

    def is_batch(self, array: NDArray[Any]) -> bool:
        if array.ndim == 3 and self.channels == 1 < len(array) <= 4 < array.shape[2]:
            raise InputError(
                f"an array of shape {array.shape} may be {len(array)} grey images or one in "
                "colour; give a list of grey images, or the colour one as (height, width, channels)"
            )
        return array.ndim > 3 or (array.ndim == 3 and min(array.shape[0], array.shape[2]) > 4)

    def content_of(self, thing: Any, rate: None) -> Deep:
        return as_pixels(thing, raw=self.levels is not None)

    def sizes(self, extents: Tensor) -> dict[str, Tensor]:
        return {"height": extents[:, 0], "width": extents[:, 1]}

    def read(self, item: Item, least_side: int = LEAST_SIDE) -> Picture:
        """The picture as it is stored. It may come scaled down, to `least_side`."""
        with opened(item) as content:
            return read_picture(content, least_side, self.planes, whole=not self.partial_reading)

    def survey(self, item: Item, decode: bool) -> Reading:
        picture = self.read(item, self._least_side if decode else LEAST_SIDE)
        pixels = self._scaled(picture) if decode else None
        if not decode:  # so that streaming leaves out what holding would
            self._as_bytes(picture)
        if decode and not picture.is_as_read_at(LEAST_SIDE):
            picture = self.read(item)
        image = picture.content
        image = image if isinstance(image, Image.Image) else Image.fromarray(stretched(image))
        return Reading(pixels, picture.extent, thumbnail(image))

    def decode(self, item: Item) -> Pixels:
        """The scaled `(height, width, channels)` pixels."""
        return self._scaled(self.read(item, self._least_side))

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

    def _scaled(self, picture: Picture) -> Pixels:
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

    def window(self, pixels: Pixels, down: float, along: float) -> Pixels:
        """The part that a training step crops from: a square, anywhere along the picture."""
        side = self.short_side
        return pixels if side is None else _crop(pixels, side, side, down, along)

    def views(self, pixels: Pixels) -> Iterator[tuple[Pixels, float]]:
        """What a prediction averages over, with weights: the centre, or more views."""
        _, height, width = self.input_shape
        for place, step, is_mirrored in self.view_plan:
            view = _crop(pixels, height, width, *place)
            for axis in (0, 1) if step else ():
                view = view.take(np.arange(view.shape[axis]) + step, axis, mode="clip")
            yield view[:, ::-1] if is_mirrored else view, 1

    def fit_preprocessor(self, store: Store, weights: Weights | None) -> ImagePreprocessor:
        """Standardise as the pretrained weights expect, or else by the training images."""
        if weights is None:
            return ImagePreprocessor(self, *measure_channels(store, self))
        channels, both = self.input_shape[0], (weights.mean, weights.std)
        if channels != len(weights.mean):
            return ImagePreprocessor(self, *([fmean(values)] * channels for values in both))
        return ImagePreprocessor(self, *both)

    @classmethod
    def restore_preprocessor(cls, plain: Any, source: object) -> ImagePreprocessor:
        stored = from_plain(_Stored, plain, source)
        return ImagePreprocessor(stored.framing, stored.mean, stored.std)

    def preview(self, view: Pixels, inputs: Tensor) -> Preview:
        return Preview(view)

    @property
    def signature(self) -> Signature:
        metadata = {"levels": self.levels} if self.levels else {}
        note = "It takes the pictures' raw values, as float32" if self.levels else ""
        return Signature("pixels", ("batch", "height", "width"), metadata, note)

    def exported_views(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        return picture_views(raw, self), torch.ones(())

    def export_checks(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        _, height, width = self.input_shape
        sizes = [(2, 2 * height + 7, 3 * width + 2), (1, height, width), (3, 97, 19), (1, 480, 640)]
        batches = [np.stack([blots(rng, *size) for _ in range(count)]) for count, *size in sizes]
        if not self.levels:
            return batches
        low, high = np.array(self.levels).T
        return [(low + batch / 255 * (high - low)).astype(np.float32) for batch in batches]


@dataclass(frozen=True)
class _Stored:
    __pydantic_config__ = STRICT

    framing: ImageInput
    mean: tuple[float, ...]
    std: tuple[float, ...]


def _crop(pixels: Pixels, height: int, width: int, down: float, across: float) -> Pixels:
    top, left = round((pixels.shape[0] - height) * down), round((pixels.shape[1] - width) * across)
    return pixels[top : top + height, left : left + width]
