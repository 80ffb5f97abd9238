"""From a sound file to mono samples at one rate, a part at a time."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from os import SEEK_END
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from twofold.data.files import advice
from twofold.data.items import Item, opened

Wave = NDArray[np.float32]

MOST_HOURS = 24
RATES = range(1_000, 768_001)
_MISSTATED = "its header lacks its length; save it again, as with: ffmpeg -i FILE NEW.wav"
_BLOCK = 1 << 20
_FILTER_HALF_WIDTH = 10  # zero crossings, as in SciPy's default


@dataclass(frozen=True)
class Recording:
    """A checked sound file. Slicing it reads that part, as if it were an array at `rate`."""

    item: Item
    frames: int
    own_rate: int
    rate: int

    nbytes = 0

    def __len__(self) -> int:
        return math.ceil(self.frames * self.rate / self.own_rate)

    def __getitem__(self, part: slice) -> Wave:
        start, stop, _ = part.indices(len(self))
        up, down = _ratio(self.own_rate, self.rate)
        # Read whole periods, and enough more for the filter, so that the parts join seamlessly.
        margin = math.ceil(_FILTER_HALF_WIDTH / min(up, down)) + 1
        first, last = max(start // up - margin, 0), math.ceil(stop / up) + margin
        with _opened(self.item) as file:
            file.seek(first * down)
            wave = _read(file, (last - first) * down)
        return resample(wave, self.own_rate, self.rate)[start - first * up : stop - first * up]


def read_sound(item: Item, keep_seconds: float = 0) -> tuple[Wave | None, int, int]:
    """Read a file through. Returns its samples if it is brief enough, its frames and its rate."""
    with _opened(item) as file:
        rate, stated = file.samplerate, file.frames
        if rate not in RATES:
            raise ValueError(f"its rate of {rate:,} Hz is outside {RATES[0]:,} to {RATES[-1]:,}")
        if _is_cut_short(file):
            raise ValueError("it is cut short")
        if stated >> 62:
            raise ValueError(_MISSTATED)
        if stated > MOST_HOURS * 3600 * rate:
            raise ValueError(
                f"it lasts {stated / rate / 3600:,.1f} hours; the limit is {MOST_HOURS}"
            )
        frames, blocks = 0, []
        while frames < stated and len(block := _read(file, min(stated - frames, _BLOCK))):
            if not np.isfinite(block).all():
                raise ValueError("it holds samples that are not finite")
            frames += len(block)
            blocks += [block] if stated <= keep_seconds * rate else []
        # Without a table of its frames, an MP3's length is a guess, and libsndfile stops there.
        is_guess = file.format == "MP3" and "bitrate mode   : constant" in file.extra_info
        if frames < stated and not is_guess:
            raise ValueError("it is cut short")
        if is_guess and file.name.tell() + 1024 < 0.95 * file.name.seek(0, SEEK_END):
            raise ValueError(_MISSTATED)
    if not frames:
        raise ValueError("it holds no sound")
    return np.concatenate(blocks) if blocks else None, frames, rate


def resample(wave: Wave, rate: int, new_rate: int) -> Wave:
    if rate == new_rate:
        return wave
    from scipy.signal import resample_poly

    up, down = _ratio(rate, new_rate)
    return resample_poly(wave, up, down, window=_low_pass(max(up, down))).astype(np.float32)


def _ratio(rate: int, new_rate: int) -> tuple[int, int]:
    common = math.gcd(rate, new_rate)
    return new_rate // common, rate // common


@lru_cache(maxsize=8)  # designing it takes longer than filtering a short clip
def _low_pass(factor: int) -> Wave:
    from scipy.signal import firwin

    taps = 2 * _FILTER_HALF_WIDTH * factor + 1
    return firwin(taps, 1 / factor, window=("kaiser", 5.0)).astype(np.float32)


def _read(file: soundfile.SoundFile, frames: int) -> Wave:
    return file.read(frames, "float32", always_2d=True).mean(1)


def _is_cut_short(file: soundfile.SoundFile) -> bool:
    """libsndfile reads such a file without complaint, and says so only in its log."""
    sizes = re.search(
        r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE
    )
    # A recorder that writes to a pipe cannot know the size, and states a huge one.
    if sizes and int(sizes[2]) < int(sizes[1]) < 0x7F000000:
        return True
    return file.format == "OGG" and (
        file.frames >> 62 or "end-of-stream" in file.extra_info.lower()
    )


@contextmanager
def _opened(item: Item) -> Iterator[soundfile.SoundFile]:
    with opened(item) as content:
        if isinstance(content, np.ndarray):
            raise ValueError("a picture, and not a sound")
        try:
            file = soundfile.SoundFile(content)
        except soundfile.LibsndfileError:
            remedy = advice(item) if isinstance(item, Path) else None
            raise ValueError(remedy or "not a sound in a supported format") from None
        with file:
            yield file
