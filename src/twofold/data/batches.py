"""From stored uint8 pixels to the network's input, a whole batch at a time, on their device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from twofold.data.images import Framing
from twofold.errors import require, require_not_negative


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """A recipe's `[augment]` table."""

    crop: Literal["center", "random", "resized"] = "center"
    """`resized` scales up a random 8% to 100% of the area, of aspect 3:4 to 4:3."""
    pad: int = 0
    """Black pixels added on each side before a `random` crop."""
    flip: bool = False
    """Mirror half of the images."""

    def __post_init__(self) -> None:
        require_not_negative(self, "pad")
        require(self.crop == "random" or not self.pad, "pad", self.pad, '0 unless crop = "random"')


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """All that lies between a file and the network. Mean and deviation are on a scale of 0 to 1."""

    framing: Framing
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def measure(cls, pixels: Tensor, framing: Framing) -> "Preprocessing":
        """Standardise each channel by its statistics over `pixels`."""
        counts = torch.zeros(pixels.shape[-1], 256, dtype=torch.float64)
        for chunk in pixels.flatten(0, 2).split(1 << 22):
            counts += torch.stack([channel.bincount(minlength=256) for channel in chunk.T])
        shares, levels = counts / counts[0].sum(), torch.arange(256, dtype=torch.float64) / 255
        mean = shares @ levels
        std = (shares * (levels - mean[:, None]).square()).sum(1).sqrt().clamp_min(1 / 255)
        return cls(framing=framing, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


@dataclass(frozen=True)
class Batcher:
    """Makes `(batch, channels, height, width)` float inputs from `(batch, height, width, channels)`
    pixels. It reads nothing back from the device."""

    preprocessing: Preprocessing
    device: torch.device

    def views(self, pixels: Tensor) -> list[Tensor]:
        """The inputs that a prediction averages over: the centre, or ten crops."""
        centre = self._crop(pixels, 0.5, 0.5)
        if not self.preprocessing.framing.ten_crop:
            return [self._standardise(centre)]
        crops = [centre, *(self._crop(pixels, top, left) for top in (0, 1) for left in (0, 1))]
        return [self._standardise(view) for crop in crops for view in (crop, crop.flip(2))]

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
            pixels = self._crop(pixels, 0.5, 0.5)
        if augmentation.flip:
            pixels = torch.where(chance[:, 0, None, None, None] < 0.5, pixels.flip(2), pixels)
        return self._standardise(pixels)

    def _crop(self, pixels: Tensor, down: float, across: float) -> Tensor:
        _, height, width = self.preprocessing.framing.input_shape
        top = round((pixels.shape[1] - height) * down)
        left = round((pixels.shape[2] - width) * across)
        return pixels[:, top : top + height, left : left + width]

    def _standardise(self, pixels: Tensor) -> Tensor:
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
