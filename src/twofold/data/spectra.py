"""Sound that a front end made for speech would miss: above 8 kHz, and steady low hums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twofold.data.recordings import Wave

SPEECH_RATE = 16_000
_LOWEST_HUM, _HIGHEST_HUM = 2, 200
_PROMINENT = 10**1.2
"""In power: 12 dB."""


def treble_of(wave: Wave, rate: int) -> float:
    """The highest frequency of a call or a whistle above the band of speech, or 0 if none stands
    out. Everyday sounds reach up there too, but fade on the way."""
    if rate <= 1.1 * SPEECH_RATE:
        return 0
    hertz, power = _spectrogram(wave, rate, 0.004)
    peaks, is_treble = power.max(0), hertz > 0.48 * SPEECH_RATE
    if not is_treble.any():
        return 0
    top, floor = peaks[is_treble].max(), np.quantile(peaks[hertz <= SPEECH_RATE / 2], 0.25)
    stands_out = top > _PROMINENT * floor and top > 1e-4 * peaks.max()
    return float(hertz[is_treble & (peaks > top / 10)].max()) if stands_out else 0


def hum_of(wave: Wave, rate: int) -> float:
    """The frequency of a steady tone below 200 Hz, or 0 if none stands out."""
    hertz, power = _spectrogram(wave, rate, 1)
    steady = np.median(power, axis=0)
    low = np.flatnonzero((hertz >= _LOWEST_HUM) & (hertz < _HIGHEST_HUM))
    if len(wave) < 0.4 * rate or not len(low):
        return 0
    peak = low[steady[low].argmax()]
    around = np.median(steady[np.abs(hertz - hertz[peak]) < 0.4 * hertz[peak] + 5 * hertz[1]])
    stands_out = steady[peak] > _PROMINENT * around and steady[peak] > steady.max() / 100
    return float(hertz[peak]) if stands_out else 0


def _spectrogram(wave: Wave, rate: int, seconds: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """The frequencies, and `(frames, frequencies)` of power."""
    size = min(round(seconds * rate), len(wave))
    frames = np.lib.stride_tricks.sliding_window_view(wave - wave.mean(), size)
    spectra = np.fft.rfft(frames[:: max(size // 2, 1)] * np.hanning(size).astype(np.float32))
    return np.fft.rfftfreq(size, 1 / rate), np.abs(spectra) ** 2
