"""How a sound is cut into the model's windows, for training and prediction alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from twofold.data.items import Item, Reading
from twofold.data.recordings import RATES, Recording, Wave, read_sound, resample
from twofold.data.sketches import SKETCHED_SECONDS, sound_sketch, sound_sketches
from twofold.data.table import Kind
from twofold.errors import require, require_positive
from twofold.models.front_ends import BASS_BANDS, HOP_SECONDS, FrontEnd, LogMel, Spectrogram

LONGEST_KEPT_SECONDS = 60
"""Longer sounds stay on disk, where each window is read as it is needed."""


@dataclass(frozen=True, kw_only=True)
class Sound:
    """How a sound becomes the network's input: a recipe's `[sound]` table."""

    front_end: Literal["log-mel", "spectrogram"] = "log-mel"
    """`spectrogram` is the DPL paper's."""
    rate: int = 16_000
    """Every sound is resampled to this."""
    seconds: float = 1.0
    """The model's window. Shorter clips are padded with silence."""
    bands: int = 40
    """Of the log-mel front end."""
    bass: tuple[float, float] | None = None
    """The lowest and highest frequency of more bands, under the mel ones, that resolve low hums."""
    decibels: float = 60.0
    """How far below a window's peak the log-mel front end hears."""
    channels: int = 1
    """Copies of the spectrogram, for a model that takes only colour."""

    kind: ClassVar[Kind] = "sound"
    sketches: ClassVar = staticmethod(sound_sketches)
    reading: ClassVar[object] = "sound"
    view_count: ClassVar[int] = 1
    """Of a clip that fits the window."""
    fixed_shape: ClassVar[None] = None

    def __post_init__(self) -> None:
        require_positive(self, "bands", "decibels", "channels")
        require(self.rate in RATES, "rate", self.rate, f"from {RATES[0]:,} to {RATES[-1]:,}")
        require(0.1 <= self.seconds <= 60, "seconds", self.seconds, "from 0.1 to 60")
        if bass := self.bass:
            fits = self.front_end == "log-mel" and 1 <= bass[0] < bass[1] <= 450
            require(fits, "bass", bass, "two rising frequencies from 1 to 450, with log-mel")

    @property
    def length(self) -> int:
        """Samples in a window."""
        return round(self.seconds * self.rate)

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Channels, frequencies and frames of what the front end gives the backbone."""
        height = self.bands if self.front_end == "log-mel" else Spectrogram.bins(self.rate)
        height += BASS_BANDS if self.bass else 0
        return self.channels, height, 1 + self.length // round(HOP_SECONDS * self.rate)

    @property
    def centres_short_clips(self) -> bool:
        """The DPL paper's front end has them at the window's start."""
        return self.front_end == "log-mel"

    def build_front_end(self) -> FrontEnd:
        if self.front_end == "spectrogram":
            return Spectrogram(self.rate, self.channels)
        return LogMel(self.rate, self.bands, self.decibels, self.channels, self.bass)

    def survey(self, item: Item, decode: bool) -> Reading:
        """Read all of it. The sketch is the same whether or not it is decoded, and at any rate."""
        start, whole = read_sound(item, max(LONGEST_KEPT_SECONDS, SKETCHED_SECONDS))
        clip = self._clip(start, whole) if decode else None
        return Reading(clip, (whole.frames, whole.rate), sound_sketch(start, whole.rate))

    def decode(self, item: Item) -> tuple[Wave | Recording, tuple[int, int]]:
        """Mono samples at the model's rate, and the file's own frames and rate."""
        start, whole = read_sound(item, LONGEST_KEPT_SECONDS)
        return self._clip(start, whole), (whole.frames, whole.rate)

    def _clip(self, start: Wave, whole: Recording) -> Wave | Recording:
        if whole.frames > LONGEST_KEPT_SECONDS * whole.rate:
            return replace(whole, rate=self.rate)
        return resample(start, whole.rate, self.rate)

    def window(self, clip: Wave | Recording, _: float, along: float) -> Wave:
        """The part that a training step sees, `along` of the way through a long clip."""
        start = round(max(len(clip) - self.length, 0) * along)
        return self._padded(clip[start : start + self.length])

    def views(self, clip: Wave | Recording) -> Iterator[tuple[Wave, float]]:
        """Windows over the whole clip that overlap by half or more. Each weighs as much as it is
        loud, so that the silence around a sound has no say."""
        spare = max(len(clip) - self.length, 0)
        starts = np.linspace(0, spare, 1 + math.ceil(2 * spare / self.length)).round().astype(int)
        for first in range(0, len(starts), 64):  # a recording is read in few, long parts
            some = starts[first : first + 64]
            part = clip[some[0] : some[-1] + self.length]
            for start in some - some[0]:
                window = self._padded(part[start : start + self.length])
                yield window, float(window.std()) + 1e-9

    def _padded(self, wave: Wave) -> Wave:
        window, spare = np.zeros(self.length, np.float32), self.length - len(wave)
        start = spare // 2 if self.centres_short_clips else 0
        window[start : start + len(wave)] = wave
        return window
