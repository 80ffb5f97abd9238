"""Sound that a front end made for speech would miss: above 8 kHz, and steady low hums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twofold.media.sound.decoding import Wave

SPEECH_RATE = 16_000
_LOWEST_HUM, _LOWEST_VOICE, _HIGHEST_HUM = 2, 70, 200
_PROMINENT = 10**1.2
"""In power: 12 dB."""


def treble_of(wave: Wave, rate: int) -> float:
    """The highest frequency of a call or a whistle above the band of speech, or 0 if none stands
    out. Everyday sounds reach up there too, but fade on the way."""
    if rate <= 1.1 * SPEECH_RATE:
        return 0
    hertz, power = _spectrogram(wave, rate, 0.004)
    peaks, is_treble = power.max(0), hertz > 0.48 * SPEECH_RATE
    floor = np.quantile(peaks[~is_treble], 0.25)
    is_call = (peaks > _PROMINENT * floor) & (peaks > peaks[is_treble].max(initial=0) / 10)
    # A narrow tone may be far fainter than the rest of the sound, and still stand above its band.
    means = power.mean(0)
    is_tone = (peaks > _PROMINENT * _around(peaks, 15)) | (means > 4 * _around(means, 15))
    found = is_treble & (is_call | is_tone) & (peaks > 1e-6 * peaks.max())
    return float(hertz[found].max(initial=0))


def hums_of(wave: Wave, rate: int) -> tuple[float, float]:
    """The lowest and the highest tone below 200 Hz that stands out, or zeros. From 70 Hz on it
    must be steady, since a voice is that low too."""
    if len(wave) < 0.4 * rate:
        return 0, 0
    hertz, power = _spectrogram(wave, rate, 1)
    levels = np.where(hertz < _LOWEST_VOICE, power.mean(0), np.median(power, axis=0))
    low, loudest = levels[hertz < 1.5 * _HIGHEST_HUM], levels.max()
    hertz = hertz[: len(low)]
    is_peak = (low >= np.roll(low, 1)) & (low >= np.roll(low, -1)) & (low > loudest / 100)
    is_peak &= (
        (low > _PROMINENT * _around(low, 8)) & (hertz >= _LOWEST_HUM) & (hertz < _HIGHEST_HUM)
    )
    return (float(hertz[is_peak][0]), float(hertz[is_peak][-1])) if is_peak.any() else (0, 0)


def _around(levels: NDArray[Any], reach: int) -> NDArray[Any]:
    """The median of so many bins on either side."""
    padded = np.pad(levels, reach, "reflect")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1), axis=1)


def _spectrogram(wave: Wave, rate: int, seconds: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """The frequencies, and `(frames, frequencies)` of power."""
    size = min(round(seconds * rate), len(wave))
    frames = np.lib.stride_tricks.sliding_window_view(wave - wave.mean(), size)
    spectra = np.fft.rfft(frames[:: max(size // 2, 1)] * np.hanning(size).astype(np.float32))
    return np.fft.rfftfreq(size, 1 / rate), np.abs(spectra) ** 2
