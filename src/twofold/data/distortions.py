"""Random changes to a batch of `(batch, channels, height, width)` maps, on its device.

They draw from torch's global generator, and read nothing back.
"""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate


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


def move(images: Tensor, shift: float, rotate: float, zoom: float, elastic: float) -> Tensor:
    """Shift by whole pixels. Turn, shear, scale and stretch about half of the images each."""
    height, width = images.shape[2:]
    turn, shear = ((rotate * torch.pi / 180 * sometimes(images))[:, 0] for _ in range(2))
    scales = (zoom * (sometimes(images) + sometimes(images, 2) / 2)).exp()
    aspect, (cos, sin) = height / width, (turn.cos(), turn.sin())
    entries = [cos, (shear / 2 - sin) * aspect, sin / aspect, cos]
    matrix = torch.stack(entries, 1).view(-1, 2, 2) * scales[:, None]
    steps = [(shift * side * uniform(images)).round() * (2 / side) for side in (width, height)]
    return warp(images, matrix, torch.stack(steps, 1), elastic, "reflection")


def recolour(images: Tensor, strength: float, harsh: float) -> Tensor:
    """Change brightness, contrast and saturation, and solarise the share `harsh` of the images.
    Values run from 0 to 255. Hue is left alone, since it often is the class."""
    factors = [(strength * sometimes(images)).exp()[:, :, None, None] for _ in range(3)]
    grey = images.mean(1, keepdim=True)
    mean = grey.mean((2, 3), keepdim=True)
    images = (factors[0] * mean.lerp(grey.lerp(images, factors[1]), factors[2])).clamp(0, 255)
    if harsh:
        level = (255 * (1 - sometimes(images, share=harsh).abs()))[:, :, None, None]
        images = torch.where(images > level, 255 - images, images)
    return images
