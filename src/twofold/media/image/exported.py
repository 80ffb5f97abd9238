"""An exported model's preprocessing, which does in tensors what `ImageInput` does with Pillow."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from twofold.media.image.decoding import LONGEST_ASPECT
from twofold.media.modality import length_of

if TYPE_CHECKING:
    from twofold.media.image.modality import ImageInput


def blots(rng: np.random.Generator, height: int, width: int) -> NDArray[Any]:
    """A generated picture, to check an exported model on."""
    coarse = Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return (1.6 * smooth - 80 + rng.normal(0, 8, smooth.shape)).clip(0, 255).astype(np.uint8)


def picture_views(pixels: Tensor, modality: "ImageInput") -> Tensor:
    """`(batch, views, height, width, channels)`, as `decode` and `views` give them."""
    channels, height, width = modality.input_shape
    if modality.levels:
        low, high = torch.tensor(modality.levels).T
        pixels = (((pixels - low) / (high - low)).clamp(0, 1) * 255).round()
    images = pixels.permute(0, 3, 1, 2).float()
    if channels == 1:  # Pillow's weights
        shares = torch.tensor([19595, 38470, 7471])[:, None, None] / 65536
        images = ((images * shares).sum(1, keepdim=True) + 0.5).floor()
    own = torch.stack([length_of(images, 2), length_of(images, 3)])
    scaled, taken = torch.tensor([height, width], dtype=torch.float64), own
    if short := modality.short_side:
        aspects = (own / own.min()).clamp_max(LONGEST_ASPECT)
        scaled = short + 2 * (short * (aspects - 1) / 2).floor()
        taken = scaled * (own / scaled).min()

    def resampling(axis: int, place: float) -> Tensor:
        """The rows or the columns of the crop at that place, from the picture's own."""
        count = (height, width)[axis]
        first = ((scaled[axis] - count) * place).round()
        step = taken[axis] / scaled[axis]
        centres = (own[axis] - taken[axis]) / 2 + (first + torch.arange(count) + 0.5) * step
        return _weights(centres, step, images.shape[2 + axis], modality.interpolation)

    crops, views = {}, []
    for place, step, is_mirrored in modality.view_plan:
        if place not in crops:  # Pillow rounds after each pass
            narrow = _as_byte(images @ resampling(1, place[1]).T)
            crops[place] = _as_byte(resampling(0, place[0]) @ narrow)
        view = crops[place]
        for axis, count in ((2, height), (3, width)) if step else ():
            view = view.index_select(axis, (torch.arange(count) + step).clamp(0, count - 1))
        views.append(view.flip(3) if is_mirrored else view)
    return torch.stack(views, 1).movedim(2, 4)


def _weights(centres: Tensor, step: Tensor, count: int, method: str | None) -> Tensor:
    """`(outputs, inputs)`: Pillow's filter, which widens where it shrinks the picture."""
    offsets = torch.arange(count) + 0.5 - centres[:, None]
    x = (offsets / step.clamp_min(1)).abs().float()
    if method == "nearest":
        weights = (torch.arange(count) == centres[:, None].floor()).float()
    elif method == "bicubic":
        near, far = (1.5 * x - 2.5) * x * x + 1, -0.5 * (((x - 5) * x + 8) * x - 4)
        weights = near.where(x < 1, far * (x < 2))
    elif method == "lanczos":
        angle = torch.pi * x.clamp_min(1e-6)
        weights = angle.sin() * (angle / 3).sin() * 3 / angle**2 * (x < 3)
    else:
        weights = (1 - x).clamp_min(0)
    return weights / weights.sum(1, keepdim=True)


def _as_byte(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(0, 255)
