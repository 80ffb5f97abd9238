"""From windows of sound to the backbone's input, a whole batch at a time, on their device."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from twofold.media.augment import Augmentation, band, sometimes, uniform, warp
from twofold.media.modality import Modality, Preprocessor
from twofold.models.front_ends import FrontEnd
from twofold.models.layers import chain
from twofold.precision import without_autocast
from twofold.storage import to_plain


class SoundPreprocessor(Preprocessor):
    """Takes `(batch, samples)` waveforms."""

    def __init__(self, modality: Modality, front_end: FrontEnd) -> None:
        super().__init__(modality)
        self.front_end = front_end

    def forward(self, waves: Tensor) -> Tensor:
        return self.front_end(waves)

    def public_model(self, backbone: nn.Module) -> nn.Module:
        return chain(front_end=self.front_end, backbone=backbone)

    def describe(self) -> dict[str, Any]:
        return to_plain(self.modality)

    def augment(self, waves: Tensor, augmentation: Augmentation, draws: Tensor) -> Tensor:
        with without_autocast(waves):  # the range of powers overflows float16
            return self._distort(self.front_end.power(waves), augmentation)

    def _distort(self, power: Tensor, a: Augmentation) -> Tensor:
        """All changes are made to the spectrogram, where speed and pitch can vary apart."""
        if a.speed or a.pitch or a.shift:
            scales = torch.stack([a.speed * uniform(power), a.pitch * uniform(power)], 1).exp()
            offset = torch.stack([2 * a.shift * uniform(power), a.pitch * uniform(power)], 1)
            # As a root, since a loud frame would swamp its neighbour's share of the power.
            root = warp(power[:, None] ** 0.25, scales.diag_embed(), offset, a.elastic, "border")
            power = root[:, 0] ** 4
        if a.gain:
            power = power * _gains(power, 1, a.gain) * _gains(power, 2, a.gain / 2)
        if a.noise:
            # From `noise` decibels below the peak down to 40 more, in half of the clips.
            draw = sometimes(power)[:, :, None].abs()
            level = (draw > 0) * 10 ** (-(a.noise + 40 * draw) / 10) * _gains(power, 1, 10)
            power = power + power.amax((1, 2), keepdim=True) * level * torch.rand_like(power)
        maps = self.front_end.finish(power)
        if a.erase:
            rows, columns = (band(maps, axis, a.erase * uniform(maps, 1).abs()) for axis in (2, 3))
            maps = maps.masked_fill((rows[:, :, None] | columns[:, None])[:, None], 0)
        return maps


def _gains(power: Tensor, axis: int, decibels: float) -> Tensor:
    """Factors that vary smoothly along frequency (axis 1) or time (axis 2)."""
    knots = decibels * uniform(power, 1, 6)
    curve = interpolate(knots, power.shape[axis], mode="linear", align_corners=True)
    return 10 ** ((curve.mT if axis == 1 else curve) / 10)
