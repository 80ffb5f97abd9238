"""The settings of augmentation, and the random changes that modalities share.

Those take `(batch, channels, height, width)` maps, draw from torch's global generator, and read
nothing back from the device.
"""

from dataclasses import dataclass, fields
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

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


def uniform(maps: Tensor, *shape: int) -> Tensor:
    """For each sample, values of this shape between -1 and 1."""
    return 2 * torch.rand(len(maps), *shape, device=maps.device) - 1


def sometimes(maps: Tensor, count: int = 1, share: float = 0.5) -> Tensor:
    """As `uniform`, but 0 for all except a share of the samples, so that some stay as they are."""
    return uniform(maps, count) * (torch.rand(len(maps), 1, device=maps.device) < share)


def warp(maps: Tensor, matrix: Tensor, offset: Tensor, elastic: float, padding: str) -> Tensor:
    """Read each map at `matrix @ position + offset`, where positions run from -1 to 1."""
    transform = torch.cat([matrix, offset[:, :, None]], dim=2)
    grid = affine_grid(transform, list(maps.shape), align_corners=False)
    if elastic:
        knots = 2 * elastic * uniform(maps, 2, 4, 4)
        field = interpolate(knots, maps.shape[2:], mode="bilinear", align_corners=True)
        grid = grid + field.permute(0, 2, 3, 1)
    if padding == "border":  # which MPS lacks in older torch
        for axis, side in enumerate(maps.shape[:1:-1]):
            grid[..., axis].clamp_(1 / side - 1, 1 - 1 / side)
        padding = "reflection"
    return grid_sample(maps, grid, padding_mode=padding, align_corners=False)


def band(maps: Tensor, axis: int, share: Tensor | float) -> Tensor:
    """`(batch, length)`: whether each place along the axis is in a random band of that width."""
    places = torch.linspace(-1, 1, maps.shape[axis], device=maps.device)
    return (places - uniform(maps, 1)).abs() < share
