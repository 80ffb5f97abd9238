"""How a sound is cut into the model's windows, for training and prediction alike."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import soundfile
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from twofold.errors import InputError, require, require_positive
from twofold.media.items import Examples, Item, Reading
from twofold.media.modality import Modality, Preview, Signature, false_colour, length_of
from twofold.media.sound.decoding import RATES, Recording, Wave, as_wav, read_sound, resample
from twofold.media.sound.defaults import SoundDefaults
from twofold.media.sound.preprocessor import SoundPreprocessor
from twofold.media.sound.sketches import SKETCHED_SECONDS, SoundSketcher, sound_sketch
from twofold.media.store import Store
from twofold.models.architecture import Architecture, Weights
from twofold.models.front_ends import BASS_BANDS, HOP_SECONDS, FrontEnd, LogMel, Spectrogram
from twofold.storage import STRICT, from_plain

_CONVERTED = "m4a m4b aac wma amr 3gp 3ga webm weba mka mp4"
_READ = f"wav wave flac ogg oga opus mp3 aif aiff aifc au caf w64 rf64 {_CONVERTED}"
_PREVIEW_SAMPLES = 80_000
"""Five seconds at the usual rate."""
LONGEST_KEPT_SECONDS = 60
"""Longer sounds stay on disk, where each window is read as it is needed."""


@dataclass(frozen=True, kw_only=True)
class SoundInput(Modality):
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

    __pydantic_config__ = STRICT
    kind: ClassVar = "sound"
    suffixes: ClassVar = _READ.split()
    second_choices: ClassVar = _CONVERTED.split()
    threaded_bytes: ClassVar = 128 << 10
    in_memory_form: ClassVar = "takes sound: give a waveform with its rate, as rate=16000"
    description_key: ClassVar = "sound"
    sketcher: ClassVar = SoundSketcher()

    def __post_init__(self) -> None:
        require_positive(self, "bands", "decibels", "channels")
        require(self.rate in RATES, "rate", self.rate, f"from {RATES[0]:,} to {RATES[-1]:,}")
        require(0.1 <= self.seconds <= 60, "seconds", self.seconds, "from 0.1 to 60")
        if bass := self.bass:
            fits = self.front_end == "log-mel" and 1 <= bass[0] < bass[1] <= 450
            require(fits, "bass", bass, "two rising frequencies from 1 to 450, with log-mel")

    def for_model(self, architecture: Architecture) -> Self:
        return replace(self, channels=architecture.channels_for(self.channels))

    def defaults(self, examples: Examples) -> SoundDefaults:
        return SoundDefaults.of(examples)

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

    def summary(self) -> str:
        text = f"{self.seconds:g} s windows at {self.rate:,} Hz, {self.front_end}"
        if self.bass:
            text += " and bass bands from {:g} to {:g} Hz".format(*self.bass)
        return text

    @classmethod
    def recognises(cls, content: bytes) -> bool:
        try:
            soundfile.info(io.BytesIO(content))
        except soundfile.LibsndfileError:
            return False
        return True

    @classmethod
    def takes(cls, thing: object, rate: int | None) -> bool:
        return bool(rate) and not isinstance(thing, Image.Image)

    def is_batch(self, array: NDArray[Any]) -> bool:
        if array.ndim == 2 and len(array) == 2 < array.shape[1]:
            raise InputError(
                f"an array of shape {array.shape} may be two clips or one in stereo; give a list "
                "of clips, or the stereo one as (samples, 2)"
            )
        return array.ndim > 2 or (array.ndim == 2 and len(array) < array.shape[1])

    def content_of(self, thing: Any, rate: int) -> bytes:
        return as_wav(thing, rate)

    def sizes(self, extents: Tensor) -> dict[str, Tensor]:
        return {"seconds": extents[:, 0] / extents[:, 1], "rate": extents[:, 1]}

    def survey(self, item: Item, decode: bool) -> Reading:
        start, whole = read_sound(item, max(LONGEST_KEPT_SECONDS, SKETCHED_SECONDS))
        clip = self._clip(start, whole) if decode else None
        return Reading(clip, (whole.frames, whole.rate), sound_sketch(start, whole.rate))

    def decode(self, item: Item) -> Wave | Recording:
        """Mono samples at the model's rate."""
        return self._clip(*read_sound(item, LONGEST_KEPT_SECONDS))

    def _clip(self, start: Wave, whole: Recording) -> Wave | Recording:
        if whole.frames > LONGEST_KEPT_SECONDS * whole.rate:
            return replace(whole, rate=self.rate)
        return resample(start, whole.rate, self.rate)

    def window(self, clip: Wave | Recording, down: float, along: float) -> Wave:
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

    def fit_preprocessor(self, store: Store, weights: Weights | None) -> SoundPreprocessor:
        return SoundPreprocessor(self, self.build_front_end())

    @classmethod
    def restore_preprocessor(cls, plain: Any, source: object) -> SoundPreprocessor:
        sound = from_plain(cls, plain, source)
        return SoundPreprocessor(sound, sound.build_front_end())

    def preview(self, view: Wave, inputs: Tensor) -> Preview:
        """Its spectrogram, low frequencies at the foot, and its middle at a set loudness."""
        levels = inputs[0].cpu().numpy()
        shares = (levels - levels.min()) / max(np.ptp(levels), 1e-9)
        start, file = max(len(view) - _PREVIEW_SAMPLES, 0) // 2, io.BytesIO()
        part = view[start : start + _PREVIEW_SAMPLES]
        part = 0.7 * part / max(np.abs(part).max(), 1e-6)
        soundfile.write(file, part, self.rate, "PCM_16", format="WAV")
        pixels = np.asarray(false_colour(shares[::-1]).resize((256, 153)))
        return Preview(pixels, is_upside_down=True, wav=file.getvalue())

    @property
    def signature(self) -> Signature:
        note = f"It takes mono float32 at {self.rate:,} Hz"
        return Signature("waveform", ("batch", "samples"), {"sample_rate": self.rate}, note)

    def exported_views(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        length, size = self.length, length_of(raw, 1)
        spare = (size - length).clamp_min(0)
        count = (2 * torch.sym_max(raw.shape[1], length) - length - 1) // length + 1
        numbers = torch.arange(count).double()
        starts = (numbers * spare / numbers.max().clamp_min(1)).round()
        if self.centres_short_clips:
            starts = starts - ((length - size).clamp_min(0) / 2).floor()
        places = starts[:, None] + torch.arange(length)
        inside = (places >= 0) & (places < size)
        views = raw[:, places.where(inside, 0).long()] * inside
        centred = views - views.mean(2, keepdim=True)
        return views, centred.square().mean(2, keepdim=True).sqrt() + 1e-9

    def export_checks(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        def chirps(length: int) -> Wave:
            time = np.arange(length) / self.rate
            wave = np.sin(rng.uniform(500, 5000) * time * (1 + np.sin(3 * time) / 4))
            wave = wave * np.sin(rng.uniform(2, 9) * time) ** 4 + rng.normal(0, 0.01, length)
            return (wave / 2).astype(np.float32)

        return [
            np.stack([chirps(int(self.length * share)) for _ in range(count)])
            for count, share in [(3, 2.3), (1, 1), (2, 0.4), (1, 1.2)]
        ]
