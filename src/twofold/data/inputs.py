"""From what the user gives to the samples to predict."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from twofold.console import say
from twofold.data.arrays import as_array, as_pixels, as_wav
from twofold.data.files import KINDS, advice, walk
from twofold.data.images import Framing
from twofold.data.items import Item, Member
from twofold.data.sources.sheets import TEXT_SUFFIXES, listed_files
from twofold.data.store import Decoder
from twofold.data.table import Kind
from twofold.errors import InputError, listing
from twofold.paths import as_path

_FORMS = "a path, a PIL image, an array, (waveform, rate), or a list of those"


def each_input(inputs: Any, decoder: Decoder, rate: int | None = None) -> Iterator[Item]:
    """Every sample in order, taken from `inputs` only as it is needed."""
    raw = isinstance(decoder, Framing) and decoder.levels is not None
    for number, (thing, own_rate) in enumerate(_things(inputs, decoder, rate)):
        if isinstance(thing, Path):
            yield thing
            continue
        if decoder.kind == "sound" and (not own_rate or isinstance(thing, Image.Image)):
            raise InputError("this model takes sound: give a waveform with its rate, as rate=16000")
        if decoder.kind == "image" and own_rate:
            raise InputError("this model takes images, which have no rate")
        try:
            # A copy, since a camera's next frame may come in the same array.
            content = as_wav(thing, own_rate) if own_rate else as_pixels(thing, raw=raw).copy()
        except ValueError as error:
            raise InputError(f"sample {number}: {error}") from error
        yield Member("sample", number, lambda content=content: content)  # type: ignore[misc]


def _things(given: Any, decoder: Decoder, rate: int | None) -> Iterator[tuple[Any, int | None]]:
    if isinstance(given, str | PathLike):
        yield from ((file, None) for file in list_files(as_path(given, "an input"), decoder.kind))
    elif isinstance(given, Image.Image):
        yield given, rate
    elif isinstance(given, np.ndarray | Tensor) and given.dtype not in (object, str):
        array = as_array(given)
        samples = array if array.dtype.kind == "U" or _is_batch(array, decoder) else None
        yield from [(array, rate)] if samples is None else _things(iter(samples), decoder, rate)
    elif isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Integral):
        yield from _things(given[0], decoder, int(given[1]))
    elif isinstance(given, Iterable) and not isinstance(given, bytes | Mapping):
        found = (thing for part in given for thing in _things(part, decoder, rate))
        yield from list(found) if isinstance(given, list) else found  # a list fails early
    else:
        raise InputError(f"cannot predict a {type(given).__name__}; give {_FORMS}")


def _is_batch(array: Any, decoder: Decoder) -> bool:
    if decoder.kind == "image":
        if array.ndim == 3 and decoder.input_shape[0] == 1 < len(array) <= 4 < array.shape[2]:
            raise InputError(
                f"an array of shape {array.shape} may be {len(array)} grey images or one in "
                "colour; give a list of grey images, or the colour one as (height, width, channels)"
            )
        return array.ndim > 3 or (array.ndim == 3 and min(array.shape[0], array.shape[2]) > 4)
    if array.ndim == 2 and len(array) == 2 < array.shape[1]:
        raise InputError(
            f"an array of shape {array.shape} may be two clips or one in stereo; give a list of "
            "clips, or the stereo one as (samples, 2)"
        )
    return array.ndim > 2 or (array.ndim == 2 and len(array) < array.shape[1])


def list_files(path: Path, kind: Kind) -> list[Path]:
    """The file itself, or those of this kind below a folder, in a manifest or matching a glob."""
    if path.is_dir():
        found = list(walk(path))
    elif path.suffix.lower() in TEXT_SUFFIXES and path.exists():
        if not (files := listed_files(path)):
            raise InputError(f"{path} lists no files")
        return files
    elif path.exists() or not {"*", "?", "["} & set(str(path)):
        return [path]
    else:
        matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        found = list(dict.fromkeys(f for m in matches for f in (walk(m) if m.is_dir() else [m])))
        if not found:
            raise InputError(f"{path} matches no file")
    files = [file for file in found if KINDS.get(file.suffix.lower()) == kind]
    others = (file for file in found if KINDS.get(file.suffix.lower()) != kind)
    skipped = [f"{file} ({remedy})" if (remedy := advice(file)) else str(file) for file in others]
    if not files:
        only = f", only {listing(skipped, 3)}" if skipped else ""
        raise InputError(f"{path} holds no {kind}s that can be read{only}")
    if skipped:
        say(f"Left out, as not {kind}s that can be read: {listing(skipped, 5)}")
    return files
