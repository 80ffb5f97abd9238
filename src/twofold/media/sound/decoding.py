"""From a sound file to mono samples at one rate, a part at a time.

What libsndfile cannot read, such as M4A and WebM, is converted by the FFmpeg program. It is a
program and not a Python package, because the wheels of those hold codecs under the GPL.
"""

import io
import math
import re
import shutil
import subprocess
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from os import SEEK_END
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from twofold.media.items import Item, as_array, opened

Wave = NDArray[np.float32]

MOST_HOURS = 24
RATES = range(1_000, 768_001)
_BLOCK = 1 << 20
_FILTER_HALF_WIDTH = 10  # zero crossings, as in SciPy's default


class _NeedsFFmpeg(Exception):
    """libsndfile does not know the format, or cannot tell the length."""


class _UnwrittenLength(Exception):
    """A WAV file's recorder never wrote its length. The argument is the place of that field."""


class _Folder:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.name = mkdtemp(prefix="twofold-")
        weakref.finalize(self, shutil.rmtree, self.name, ignore_errors=True)


@dataclass(frozen=True)
class Recording:
    """A checked sound file. Slicing it reads that part, as if it were an array at `rate`."""

    item: Item
    frames: int
    own_rate: int
    rate: int
    signs: tuple[int, ...] = (1,)
    """Of the channels in the mix."""
    folder: _Folder | None = None
    """If `item` is a converted copy, the folder that holds it for as long as this exists."""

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
            wave = _mixed(_read(file, (last - first) * down), self.signs)
        return resample(wave, self.own_rate, self.rate)[start - first * up : stop - first * up]


def read_sound(item: Item, keep_seconds: float) -> tuple[Wave, Recording]:
    """Read a file through. Returns its first `keep_seconds` and all of it, both at its own rate."""
    try:
        return _read_through(item, keep_seconds)
    except (_NeedsFFmpeg, _UnwrittenLength) as need:
        folder = _Folder()
        source, target = Path(folder.name, "source"), Path(folder.name, "sound.wav")
        with opened(item) as content, source.open("wb") as copy:
            shutil.copyfileobj(content, copy)  # type: ignore[arg-type]
            if isinstance(need, _UnwrittenLength):
                copy.seek(need.args[0])
                copy.write(b"\xff" * 4)  # which stands for all that follows
        if isinstance(need, _NeedsFFmpeg):
            _convert(source, target, math.ceil(MOST_HOURS * 3600) + 1)
            source.unlink()
        else:
            source.rename(target)
    try:
        start, recording = _read_through(target, keep_seconds)
    except (_NeedsFFmpeg, _UnwrittenLength):
        raise ValueError("it holds no sound") from None
    return start, replace(recording, folder=folder)


def as_wav(thing: Any, rate: int) -> bytes:
    """A waveform that Python holds, as a file that can be decoded."""
    from scipy.io import wavfile

    array, file = as_array(thing), io.BytesIO()
    if array.dtype.kind != "f" and array.dtype not in (np.int16, np.int32):
        raise ValueError(f"a waveform must hold floats, int16 or int32, not {array.dtype}")
    frames_first = array.T if array.ndim == 2 and len(array) < array.shape[1] else array
    wavfile.write(file, rate, frames_first.astype("f" if array.dtype.kind == "f" else array.dtype))
    return file.getvalue()


def _read_through(item: Item, keep_seconds: float) -> tuple[Wave, Recording]:
    with _opened(item) as file:
        rate, stated = file.samplerate, file.frames
        if rate not in RATES:
            raise ValueError(f"its rate of {rate:,} Hz is outside {RATES[0]:,} to {RATES[-1]:,}")
        if _is_cut_short(file):
            raise ValueError("it is cut short")
        if stated >> 62:
            raise _NeedsFFmpeg
        if file.format in ("WAV", "WAVEX") and (place := _unwritten_length(file.name)):
            raise _UnwrittenLength(place)
        if stated > MOST_HOURS * 3600 * rate:
            raise ValueError(
                f"it lasts {stated / rate / 3600:,.1f} hours; the limit is {MOST_HOURS}"
            )
        kept, frames, blocks = round(keep_seconds * rate), 0, []
        products = np.zeros((file.channels, file.channels))
        while frames < stated and len(block := _read(file, min(stated - frames, _BLOCK))):
            if not np.isfinite(block).all():
                raise ValueError("it holds samples that are not finite")
            if frames <= kept:
                blocks.append(block[: kept - frames])
            if file.channels > 1:
                centred = block - block.mean(0)
                products += centred.T @ centred
            frames += len(block)
        # Without a table of its frames, an MP3's length is a guess, and libsndfile stops there.
        is_guess = file.format == "MP3" and "bitrate mode   : constant" in file.extra_info
        if frames < stated and not is_guess:
            raise ValueError("it is cut short")
        if is_guess and file.name.tell() + 1024 < 0.95 * file.name.seek(0, SEEK_END):
            raise _NeedsFFmpeg
    if not frames:
        raise ValueError("it holds no sound")
    signs = _signs(products)
    return _mixed(np.concatenate(blocks), signs), Recording(item, frames, rate, rate, signs)


def _unwritten_length(content: BinaryIO) -> int | None:
    """The place of a WAV file's length, if more sound follows what it states. A recorder that is
    cut off leaves 0 there, or the length at its last update."""
    position = content.tell()
    content.seek(0)
    head, size = content.read(1 << 12), content.seek(0, SEEK_END)
    place = head.find(b"data", 12) + 4
    end = place + 4 + int.from_bytes(head[place : place + 4], "little")
    is_stale = False
    if head.startswith(b"RIFF") and place > 3 and size - end > 256:
        content.seek(end + end % 2)
        following = content.read(8)
        fits = int.from_bytes(following[4:], "little") <= size - end
        is_chunk = re.match(rb"[\w ]{4}", following) and fits
        is_stale = not (is_chunk or following.startswith((b"ID3", b"TAG", b"APET")))
    content.seek(position)
    return place if is_stale else None


def _signs(products: NDArray[np.float64]) -> tuple[int, ...]:
    """From the channels' covariances. One that is wired the other way round would cancel the rest,
    so it is inverted."""
    energies = products.diagonal()
    first = int((energies >= energies.max() / 4).argmax())
    opposes = products[first] < -0.5 * np.sqrt(energies * energies[first])
    return tuple(np.where(opposes, -1, 1).tolist())


def _mixed(frames: Wave, signs: tuple[int, ...]) -> Wave:
    return (frames * np.array(signs, np.float32) if -1 in signs else frames).mean(1)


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
    return file.read(frames, "float32", always_2d=True)


def _is_cut_short(file: soundfile.SoundFile) -> bool:
    """libsndfile reads such a file without complaint, and says so only in its log."""
    log = file.extra_info
    sizes = re.search(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    # A recorder that writes to a pipe cannot know the size, and states a huge one.
    if sizes and int(sizes[2]) < int(sizes[1]) < 0x7F000000:
        return True
    # Many recorders never mark an Ogg stream's end, but none stops within a page.
    return "lacks an end-of-stream" in log and "Junk after the last page" in log


@contextmanager
def _opened(item: Item) -> Iterator[soundfile.SoundFile]:
    with opened(item) as content:
        if isinstance(content, np.ndarray):
            raise ValueError("a picture, and not a sound")
        try:
            file = soundfile.SoundFile(content)
        except soundfile.LibsndfileError:
            raise _NeedsFFmpeg from None
        with file:
            yield file


_FORMATS = "mov,matroska,aac,asf,amr,ogg,flac,mp3,wav,aiff,caf"
"""FFmpeg also knows playlists, which would have it read other files."""


def _convert(source: Path, target: Path, most_seconds: int) -> None:
    """Write the file's first sound as a WAV file, at its own rate and with all its channels."""
    if not (program := shutil.which("ffmpeg")):
        raise ValueError(
            "it needs FFmpeg, if it is a sound at all. Install that program, as with apt, brew, "
            "winget or conda, or save the sound as WAV"
        )
    reading = ["-protocol_whitelist", "file", "-format_whitelist", _FORMATS, "-i", f"file:{source}"]
    writing = ["-map", "0:a:0", "-t", str(most_seconds), "-c:a", "pcm_f32le", "-rf64", "auto"]
    command = [program, "-v", "error", "-nostdin", "-xerror", *reading, *writing, f"file:{target}"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].rpartition(": ")[2]
        raise ValueError(f"not a sound in a supported format, or a damaged one (FFmpeg: {cause})")
