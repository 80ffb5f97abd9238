"""What `auto` chooses for sounds. docs/auto.md says which figures were tuned, and on what."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twofold.media.defaults import PRETRAINED, Backbone, Defaults, Goal, Settings, in_table
from twofold.media.items import Examples, Item
from twofold.media.sound.decoding import Wave, read_sound

LONG_SOUND = 2.5
"""From this many seconds, clips are taken for everyday sounds and not for words."""
_HEARD_SECONDS = 20
_WORK = {"quick": 0.8, "normal": 3.5, "best": 25}
"""For 1,000 samples."""


@dataclass(frozen=True)
class SoundDefaults(Defaults):
    seconds: float = 1.0
    """The length that nine clips in ten stay within."""
    rate: int = 16_000
    """The highest."""
    treble: float = 0
    """The highest frequency above the band of speech that stands out in some class, or 0."""
    hums: tuple[float, float] | None = None
    """The lowest and the highest of the classes' steady low tones, if those differ."""

    @classmethod
    def of(cls, examples: Examples) -> "SoundDefaults":
        def listen(item: Item) -> tuple[float, ...]:
            start, whole = read_sound(item, _HEARD_SECONDS)
            rate = whole.rate
            return whole.frames / rate, rate, treble_of(start, rate), *hums_of(start, rate)

        if not (overall := examples.overall(listen, 32)):
            return cls()
        by_class = [np.array(found) for found in examples.by_class(listen, 8)]
        rate = int(max(np.array(found)[:, 1].max() for found in (overall, *by_class)))
        trebles = [np.median(found[:, 2]).item() for found in by_class] or [0]
        hums = np.array([np.median(f[:, 3:], 0) for f in by_class if np.mean(f[:, 3] > 0) > 0.75])
        # A screen's whine and the hum of the mains are the same in every class. But nobody records
        # at a rate meant for ultrasound by accident.
        has_treble = rate > 48_000 or max(trebles) > 1.04 * min(trebles)
        # For an engine or two among many everyday sounds, bass bands cost time and gained nothing.
        are_common = len(hums) >= max(len(by_class) / 5, 2)
        has_hums = are_common and (hums.max(0) > 1.04 * hums.min(0)).any()
        return cls(
            seconds=np.quantile([seconds for seconds, *_ in overall], 0.9).item(),
            rate=rate,
            treble=max(trebles) if has_treble else 0,
            hums=(hums.min().item(), hums.max().item()) if has_hums else None,
        )

    def model(self, goal: Goal) -> str:
        return PRETRAINED if goal.pretrained and self.seconds >= LONG_SOUND else "compact-sound"

    @property
    def most_views(self) -> int:
        """Fixed views would miss most of a long recording."""
        return 2 if self.seconds <= 1.2 * self._input()["sound.seconds"] else 0

    def for_fine_tuning(self, goal: Goal, backbone: Backbone, views: int) -> Settings:
        settings = self._input() | in_table("sound", bands=128, decibels=80, channels=3)
        return settings | in_table("augment", shift=0.2, gain=6, erase=0.1)

    def for_scratch(self, goal: Goal, backbone: Backbone) -> tuple[Settings, float]:
        return self._input(), _WORK[goal.effort] * goal.thousands**0.6

    def scratch_augmentation(self, backbone: Backbone, epochs: int) -> Settings:
        pitch = 0 if self.treble or self.hums else 0.06  # there the frequency is the class
        return in_table("augment", shift=0.1, speed=0.5, pitch=pitch, gain=5, noise=20, erase=0.15)

    def _input(self) -> dict[str, Any]:
        seconds = min(max(math.ceil(12 * self.seconds) / 10, 0.4), 5)
        rate = min(self.rate, max(SPEECH_RATE, 8000 * math.ceil(2.5 * self.treble / 8000)))
        settings = in_table("sound", rate=rate, seconds=seconds, decibels=40)
        if self.treble:
            settings |= in_table("sound", bands=64, decibels=70)  # wind may be far louder
        if self.hums:
            low, high = self.hums
            settings["sound.bass"] = round(max(low / 1.5, 1), 1), round(2 * high, 1)
        return settings


# Sound that a front end made for speech would miss: above 8 kHz, and steady low hums.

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
