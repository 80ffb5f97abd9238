"""From stored uint8 pixels to the network's input, a whole batch at a time, on their device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from twofold.media.augment import Augmentation, band, sometimes, uniform, warp
from twofold.media.items import spread
from twofold.media.modality import Preprocessor
from twofold.media.store import Store
from twofold.storage import to_plain

if TYPE_CHECKING:
    from twofold.media.image.modality import ImageInput

_MOST_MEASURED_BYTES = 1 << 28


def measure_channels(store: Store, modality: "ImageInput") -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation, over evenly spread pictures if there are many."""
    channels, height, width = modality.input_shape
    size = channels * (modality.short_side or height) * (modality.short_side or width)
    rows = torch.tensor(spread(range(len(store)), max(_MOST_MEASURED_BYTES // size, 1)))
    batches = rows.split(max((1 << 22) // size, 1))
    counts = torch.zeros(channels, 256, dtype=torch.float64)
    for pixels in store.centres(batches):
        counts += torch.stack([c.bincount(minlength=256) for c in pixels.flatten(0, 2).T])
    shares, levels = counts / counts[0].sum(), torch.arange(256, dtype=torch.float64) / 255
    mean = shares @ levels
    std = (shares * (levels - mean[:, None]).square()).sum(1).sqrt().clamp_min(1 / 255)
    return mean.tolist(), std.tolist()


class ImagePreprocessor(Preprocessor):
    """Takes `(batch, height, width, channels)` pixels. Mean and deviation run from 0 to 1."""

    shift: Tensor
    scale: Tensor

    def __init__(self, modality: "ImageInput", mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(modality)
        self.mean, self.std = list(mean), list(std)
        # Whole rows vectorise, and three channels do not.
        means, stds = torch.tensor([mean, std])[:, None].repeat(1, modality.input_shape[2], 1)
        self.register_buffer("shift", -means / stds, persistent=False)
        self.register_buffer("scale", 1 / (255 * stds), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self.shift, pixels.float(), self.scale).permute(0, 3, 1, 2)

    def describe(self) -> dict[str, Any]:
        return {"framing": to_plain(self.modality), "mean": self.mean, "std": self.std}

    def window_places(self, augmentation: Augmentation, draws: Tensor) -> Tensor:
        """The same draws then place the crop in the window, so that crops reach every part of the
        picture evenly."""
        if augmentation.crop == "center":
            return torch.full((len(draws), 2), 0.5)
        return draws[:, 1:3] if augmentation.crop == "random" else draws[:, [4, 3]]

    def augment(self, pixels: Tensor, augmentation: Augmentation, draws: Tensor) -> Tensor:
        _, height, width = self.modality.input_shape
        if augmentation.crop == "resized":
            pixels = _resized_crop(pixels, height, width, draws[:, 1:])
        elif augmentation.crop == "random":
            margin = augmentation.pad
            padded = pad(pixels, (0, 0, margin, margin, margin, margin))
            pixels = _random_crop(padded, height, width, draws[:, 1:3])
        else:
            top, left = round((pixels.shape[1] - height) / 2), round((pixels.shape[2] - width) / 2)
            pixels = pixels[:, top : top + height, left : left + width]
        if augmentation.flip:
            pixels = torch.where(draws[:, 0, None, None, None] < 0.5, pixels.flip(2), pixels)
        return self._distort(pixels, augmentation)

    def _distort(self, pixels: Tensor, a: Augmentation) -> Tensor:
        images = pixels.permute(0, 3, 1, 2)
        if a.shift or a.rotate or a.zoom or a.elastic:
            images = move(images.float().contiguous(), a.shift, a.rotate, a.zoom, a.elastic)
        if a.colour or a.solarize:
            images = recolour(images.float(), a.colour, a.solarize)
        inputs = self(images.permute(0, 2, 3, 1))
        if a.erase:
            square = band(inputs, 2, a.erase)[:, :, None] & band(inputs, 3, a.erase)[:, None]
            inputs = inputs * ~square[:, None]
        return inputs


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


def _random_crop(pixels: Tensor, height: int, width: int, draws: Tensor) -> Tensor:
    top = (draws[:, 0] * (pixels.shape[1] - height + 1)).long()
    left = (draws[:, 1] * (pixels.shape[2] - width + 1)).long()
    windows = pixels.unfold(1, height, 1).unfold(2, width, 1).movedim(3, -1)
    return windows[torch.arange(len(pixels), device=pixels.device), top, left]


def _resized_crop(pixels: Tensor, height: int, width: int, draws: Tensor) -> Tensor:
    area, aspect = 0.08 + 0.92 * draws[:, 0], (4 / 3) ** (2 * draws[:, 1] - 1)
    extent = torch.stack([area * aspect, area / aspect], dim=1).sqrt().clamp_max(1)
    centre = (2 * draws[:, 2:] - 1) * (1 - extent)
    transform = torch.cat([extent.diag_embed(), centre[:, :, None]], dim=2)
    images = pixels.permute(0, 3, 1, 2).float()
    grid = affine_grid(transform, [*images.shape[:2], height, width], align_corners=False)
    crops = grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return crops.permute(0, 2, 3, 1).contiguous()
