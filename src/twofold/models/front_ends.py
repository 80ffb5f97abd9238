"""Layers from `(batch, samples)` waveforms to `(batch, channels, frequencies, frames)` maps.

They have no weights, and compute in float32 under autocast too.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, conv1d, pad

from twofold.precision import without_autocast

HOP_SECONDS = 0.01
BASS_BANDS = 32


class FrontEnd(nn.Module):
    """A short-time Fourier transform of centred frames, then `compress`, then standardisation of
    each clip."""

    window: Tensor

    def __init__(self, window: Tensor, rate: int, channels: int) -> None:
        super().__init__()
        self.hop, self.channels = round(HOP_SECONDS * rate), channels
        self.register_buffer("window", window, persistent=False)

    def forward(self, waves: Tensor) -> Tensor:
        with without_autocast(waves):
            return self.finish(self.power(waves))

    def power(self, waves: Tensor) -> Tensor:
        """`(batch, frequencies, frames)`."""
        return self._squares(waves).sum(3).mT

    def _squares(self, waves: Tensor) -> Tensor:
        """`(batch, frames, frequencies, 2)`: of real and imaginary parts, as they lie in memory."""
        size = len(self.window)
        spectra = torch.stft(waves, size, self.hop, window=self.window, return_complex=True)
        return torch.view_as_real(spectra).transpose(1, 2).square()

    def finish(self, power: Tensor) -> Tensor:
        maps = self.compress(power)
        maps = maps - maps.mean((1, 2), keepdim=True)
        # Not torch.std, which is slower, and which torch 2.9 cannot export.
        variance = maps.square().sum((1, 2), keepdim=True) / (maps.shape[1] * maps.shape[2] - 1)
        maps = maps / variance.sqrt().clamp_min(1e-10)  # silence stays zero
        return maps[:, None].expand(-1, self.channels, -1, -1)

    def compress(self, power: Tensor) -> Tensor:
        raise NotImplementedError


class Spectrogram(FrontEnd):
    """The DPL paper's: `log1p` of the magnitudes under a 20 ms Hamming window."""

    def __init__(self, rate: int, channels: int = 1) -> None:
        super().__init__(torch.hamming_window(2 * (self.bins(rate) - 1)), rate, channels)

    @staticmethod
    def bins(rate: int) -> int:
        return round(0.01 * rate) + 1

    def compress(self, power: Tensor) -> Tensor:
        return power.sqrt().log1p()


class Bass(nn.Module):
    """Power in bands of constant Q, under Hann windows of twelve cycles, or two seconds at most.
    A 32 ms window cannot tell 20 Hz from 30, nor 50 from 60."""

    kernels: Tensor

    def __init__(self, rate: int, hop: int, lowest: float, highest: float, gain: float) -> None:
        super().__init__()
        # The waveform is first averaged down, by a factor that keeps the frames where they are.
        most = max(int(rate / (8 * highest)), 1)
        self.factor = max(factor for factor in range(1, most + 1) if hop % factor == 0)
        self.stride, rate_left = hop // self.factor, rate / self.factor
        hertz = lowest * (highest / lowest) ** torch.linspace(0, 1, BASS_BANDS)[:, None]
        reaches = (6 / hertz).clamp_max(1)
        self.reach = int(reaches.max() * rate_left)
        times = torch.arange(-self.reach, self.reach + 1) / rate_left
        windows = (torch.pi / 2 * (times / reaches).clamp(-1, 1)).cos().square()
        windows, angles = (
            gain * windows / windows.sum(1, keepdim=True),
            2 * torch.pi * hertz * times,
        )
        kernels = torch.stack([windows * angles.cos(), windows * angles.sin()], 1).flatten(0, 1)
        self.register_buffer("kernels", kernels[:, None], persistent=False)

    def forward(self, waves: Tensor) -> Tensor:
        slow = avg_pool1d((waves - waves.mean(1, keepdim=True))[:, None], self.factor)
        parts = conv1d(pad(slow, (self.reach, self.reach + 1)), self.kernels, stride=self.stride)
        return parts.square().unflatten(1, (BASS_BANDS, 2)).sum(2)


class LogMel(FrontEnd):
    """Log power in triangular bands on HTK's mel scale, under a 32 ms Hann window.

    It is relative to the clip's peak, down to `decibels` below it, so loudness has no effect.
    """

    filters: Tensor

    def __init__(
        self,
        rate: int,
        bands: int,
        decibels: float,
        channels: int = 1,
        bass: tuple[float, float] | None = None,
    ) -> None:
        bins = round(0.016 * rate) + 1
        super().__init__(torch.hann_window(2 * (bins - 1)), rate, channels)
        self.decibels = decibels
        self.bass = Bass(rate, self.hop, *bass, gain=(bins - 1) * 1.5**0.5) if bass else None
        edges = 700 * ((1 + rate / 2 / 700) ** torch.linspace(0, 1, bands + 2)[:, None] - 1)
        hertz, low, peak, high = (
            torch.linspace(0, rate / 2, bins),
            edges[:-2],
            edges[1:-1],
            edges[2:],
        )
        rising, falling = (hertz - low) / (peak - low), (high - hertz) / (high - peak)
        self.register_buffer("filters", rising.minimum(falling).clamp_min(0), persistent=False)

    def power(self, waves: Tensor) -> Tensor:
        mel = (self._squares(waves).flatten(2) @ self.filters.T.repeat_interleave(2, 0)).mT
        return mel if self.bass is None else torch.cat([self.bass(waves), mel], 1)

    def compress(self, power: Tensor) -> Tensor:
        peak = power.amax((1, 2), keepdim=True).clamp_min(1e-30)
        return (power / peak * 10 ** (self.decibels / 10)).log1p()
