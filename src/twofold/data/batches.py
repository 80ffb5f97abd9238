"""From stored uint8 pixels to the network's input, a whole batch at a time, on their device."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from twofold.data.distortions import band, move, recolour
from twofold.data.images import Framing
from twofold.data.store import Store
from twofold.data.workers import peek
from twofold.errors import require, require_not_negative

_MOST_MEASURED_BYTES = 1 << 28


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """A recipe's `[augment]` table."""

    crop: Literal["center", "random", "resized"] = "center"
    """`resized` scales up a random 8% to 100% of the area, of aspect 3:4 to 4:3."""
    pad: int = 0
    """Black pixels added on each side before a `random` crop."""
    flip: bool = False
    """Mirror half of the images."""
    alternate: bool = False
    """Mirror each image in every other epoch, and not by chance."""
    shift: float = 0.0
    """The most that a picture or a sound moves, as a share of its side or its window."""
    rotate: float = 0.0
    """The most degrees of turning and of shear."""
    zoom: float = 0.0
    """The logarithm of the most scaling and stretching."""
    elastic: float = 0.0
    """The most that parts move against each other, as a share of the side."""
    colour: float = 0.0
    """The logarithm of the most change in brightness, contrast and saturation."""
    solarize: float = 0.0
    """The share of images whose light parts are inverted."""
    erase: float = 0.0
    """The side of a blank square, or the most width of a sound's two masks, as a share."""
    speed: float = 0.0
    """The logarithm of the most change in a sound's tempo."""
    pitch: float = 0.0
    """The most that a sound's frequency axis is moved and stretched, as a share."""
    gain: float = 0.0
    """The most decibels by which a sound's frequencies, and its parts, are raised or lowered."""
    noise: float = 0.0
    """How many decibels below a sound's peak the loudest added noise lies. 0 adds none."""

    def __post_init__(self) -> None:
        require_not_negative(self, *(field.name for field in fields(self) if field.name != "crop"))
        require(self.crop == "random" or not self.pad, "pad", self.pad, '0 unless crop = "random"')

    def in_use(self) -> list[str]:
        changed = (field for field in fields(self) if getattr(self, field.name) != field.default)
        return [field.name for field in changed if field.name not in ("pad", "alternate")]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """All that lies between a file and the network. Mean and deviation are on a scale of 0 to 1."""

    framing: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def measure(cls, store: Store, framing: Framing) -> "Preprocessing":
        """Standardise each channel by its statistics, over evenly spread pictures if many."""
        channels, height, width = framing.input_shape
        size = channels * (framing.short_side or height) * (framing.short_side or width)
        rows = torch.tensor(peek(range(len(store)), max(_MOST_MEASURED_BYTES // size, 1)))
        batches = rows.split(max((1 << 22) // size, 1))
        counts = torch.zeros(channels, 256, dtype=torch.float64)
        for pixels in store.centres(batches):
            counts += torch.stack([c.bincount(minlength=256) for c in pixels.flatten(0, 2).T])
        shares, levels = counts / counts[0].sum(), torch.arange(256, dtype=torch.float64) / 255
        mean = shares @ levels
        std = (shares * (levels - mean[:, None]).square()).sum(1).sqrt().clamp_min(1 / 255)
        return cls(framing=framing, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


@dataclass(frozen=True)
class ImageBatcher:
    """Makes `(batch, channels, height, width)` float inputs from `(batch, height, width, channels)`
    pixels. It reads nothing back from the device."""

    preprocessing: Preprocessing
    device: torch.device

    def places(self, augmentation: Augmentation, chance: Tensor) -> Tensor:
        """Where in each picture to take the window that `augment` gets. The same luck then places
        the crop in the window, so that crops reach every part of the picture evenly."""
        if augmentation.crop == "center":
            return torch.full((len(chance), 2), 0.5)
        return chance[:, 1:3] if augmentation.crop == "random" else chance[:, [4, 3]]

    def augment(self, pixels: Tensor, augmentation: Augmentation, chance: Tensor) -> Tensor:
        """Training inputs. `chance` is `(batch, 5)`, uniform on [0, 1): each sample's luck."""
        _, height, width = self.preprocessing.framing.input_shape
        if augmentation.crop == "resized":
            pixels = _resized_crop(pixels, height, width, chance[:, 1:])
        elif augmentation.crop == "random":
            margin = augmentation.pad
            padded = pad(pixels, (0, 0, margin, margin, margin, margin))
            pixels = _random_crop(padded, height, width, chance[:, 1:3])
        else:
            top, left = round((pixels.shape[1] - height) / 2), round((pixels.shape[2] - width) / 2)
            pixels = pixels[:, top : top + height, left : left + width]
        if augmentation.flip:
            pixels = torch.where(chance[:, 0, None, None, None] < 0.5, pixels.flip(2), pixels)
        return self._distort(pixels, augmentation)

    def _distort(self, pixels: Tensor, a: Augmentation) -> Tensor:
        images = pixels.permute(0, 3, 1, 2)
        if a.shift or a.rotate or a.zoom or a.elastic:
            images = move(images.float().contiguous(), a.shift, a.rotate, a.zoom, a.elastic)
        if a.colour or a.solarize:
            images = recolour(images.float(), a.colour, a.solarize)
        inputs = self.inputs(images.permute(0, 2, 3, 1))
        if a.erase:
            square = band(inputs, 2, a.erase)[:, :, None] & band(inputs, 3, a.erase)[:, None]
            inputs = inputs * ~square[:, None]
        return inputs

    def inputs(self, pixels: Tensor) -> Tensor:
        """The model's inputs, from pixels of its size."""
        shift, scale = self._rows
        return torch.addcmul(shift, pixels.float(), scale).permute(0, 3, 1, 2)

    @cached_property
    def _rows(self) -> tuple[Tensor, Tensor]:
        # Whole rows vectorise, and three channels do not.
        width = self.preprocessing.framing.input_shape[2]
        mean, std = torch.tensor([self.preprocessing.mean, self.preprocessing.std])
        shift, scale = (v.repeat(width, 1).to(self.device) for v in (-mean / std, 1 / (255 * std)))
        return shift, scale


def _random_crop(pixels: Tensor, height: int, width: int, chance: Tensor) -> Tensor:
    top = (chance[:, 0] * (pixels.shape[1] - height + 1)).long()
    left = (chance[:, 1] * (pixels.shape[2] - width + 1)).long()
    windows = pixels.unfold(1, height, 1).unfold(2, width, 1).movedim(3, -1)
    return windows[torch.arange(len(pixels), device=pixels.device), top, left]


def _resized_crop(pixels: Tensor, height: int, width: int, chance: Tensor) -> Tensor:
    area, aspect = 0.08 + 0.92 * chance[:, 0], (4 / 3) ** (2 * chance[:, 1] - 1)
    extent = torch.stack([area * aspect, area / aspect], dim=1).sqrt().clamp_max(1)
    centre = (2 * chance[:, 2:] - 1) * (1 - extent)
    transform = torch.cat([extent.diag_embed(), centre[:, :, None]], dim=2)
    images = pixels.permute(0, 3, 1, 2).float()
    grid = affine_grid(transform, [*images.shape[:2], height, width], align_corners=False)
    crops = grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return crops.permute(0, 2, 3, 1).contiguous()
