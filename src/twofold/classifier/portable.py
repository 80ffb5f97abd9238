"""A classifier as one module from raw pixels or waveforms to probabilities, fit for export.

It does in tensors what `Framing` and `Sound` do with Pillow and NumPy, with no branch on a size.
"""

import torch
from torch import Tensor, nn

from twofold.classifier.calibration import tempered
from twofold.classifier.classifier import Classifier
from twofold.data.images import LONGEST_ASPECT, Framing
from twofold.data.sounds import Sound
from twofold.methods.outputs import all_logits


class Portable(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.model, self.description = classifier.model, classifier.description

    def forward(self, samples: Tensor) -> Tensor:
        decoder, preprocessing = self.description.decoder, self.description.preprocessing
        if isinstance(decoder, Sound):
            views = _windows(samples, decoder)
            weights = (views - views.mean(2, keepdim=True)).square().mean(
                2, keepdim=True
            ).sqrt() + 1e-9
        else:
            assert preprocessing
            mean, std = torch.tensor([preprocessing.mean, preprocessing.std])[:, :, None, None]
            views = (_picture_views(samples, decoder) / 255 - mean) / std
            weights = torch.ones(())
        logits = all_logits(self.model(views.flatten(0, 1)))[0]
        total = (weights * logits.softmax(1).reshape(*views.shape[:2], logits.shape[1])).sum(1)
        temperature = self.description.temperature
        return tempered(total / total.sum(1, keepdim=True), temperature.value if temperature else 1)


def _windows(waves: Tensor, sound: Sound) -> Tensor:
    """`(batch, windows, samples)`, as `Sound.views` gives them."""
    length, size = sound.length, _size(waves, 1)
    spare = (size - length).clamp_min(0)
    count = (2 * torch.sym_max(waves.shape[1], length) - length - 1) // length + 1
    numbers = torch.arange(count).double()
    starts = (numbers * spare / numbers.max().clamp_min(1)).round()
    if sound.centres_short_clips:
        starts = starts - ((length - size).clamp_min(0) / 2).floor()
    places = starts[:, None] + torch.arange(length)
    inside = (places >= 0) & (places < size)
    return waves[:, places.where(inside, 0).long()] * inside


def _picture_views(pixels: Tensor, framing: Framing) -> Tensor:
    """`(batch, views, channels, height, width)`, as `Framing.decode` and `.views` give them."""
    channels, height, width = framing.input_shape
    if framing.levels:
        low, high = torch.tensor(framing.levels).T
        pixels = (((pixels - low) / (high - low)).clamp(0, 1) * 255).round()
    images = pixels.permute(0, 3, 1, 2).float()
    if channels == 1:  # Pillow's weights
        shares = torch.tensor([19595, 38470, 7471])[:, None, None] / 65536
        images = ((images * shares).sum(1, keepdim=True) + 0.5).floor()
    own = torch.stack([_size(images, 2), _size(images, 3)])
    scaled, taken = torch.tensor([height, width], dtype=torch.float64), own
    if short := framing.short_side:
        aspects = (own / own.min()).clamp_max(LONGEST_ASPECT)
        scaled = short + 2 * (short * (aspects - 1) / 2).floor()
        taken = scaled * (own / scaled).min()

    def resampling(axis: int, place: float) -> Tensor:
        """The rows or the columns of the crop at that place, from the picture's own."""
        count = (height, width)[axis]
        first = ((scaled[axis] - count) * place).round()
        step = taken[axis] / scaled[axis]
        centres = (own[axis] - taken[axis]) / 2 + (first + torch.arange(count) + 0.5) * step
        return _weights(centres, step, images.shape[2 + axis], framing.interpolation)

    crops, views = {}, []
    for place, step, is_mirrored in framing.view_plan:
        if place not in crops:  # Pillow rounds after each pass
            narrow = _as_byte(images @ resampling(1, place[1]).T)
            crops[place] = _as_byte(resampling(0, place[0]) @ narrow)
        view = crops[place]
        for axis, count in ((2, height), (3, width)) if step else ():
            view = view.index_select(axis, (torch.arange(count) + step).clamp(0, count - 1))
        views.append(view.flip(3) if is_mirrored else view)
    return torch.stack(views, 1)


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


def _size(tensor: Tensor, axis: int) -> Tensor:
    """As a tensor, so that the graph computes with it."""
    return torch.arange(tensor.shape[axis]).max().double() + 1


def _as_byte(values: Tensor) -> Tensor:
    return (values + 0.5).floor().clamp(0, 255)
