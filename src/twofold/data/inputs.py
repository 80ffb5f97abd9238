"""From what the user gives to the samples to predict."""

import copy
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
from twofold.data.files import KINDS, advice, walk
from twofold.data.sources.sheets import TEXT_SUFFIXES, listed_files
from twofold.errors import InputError, listing
from twofold.media.items import Item, Member, as_array
from twofold.media.modality import Modality
from twofold.storage import as_path

_FORMS = "a path, a PIL image, an array, (waveform, rate), or a list of those"


def each_input(inputs: Any, modality: Modality, rate: int | None = None) -> Iterator[Item]:
    """Every sample in order, taken from `inputs` only as it is needed."""
    for number, (thing, own_rate) in enumerate(_things(inputs, modality, rate)):
        if isinstance(thing, Path):
            yield thing
            continue
        if not modality.takes(thing, own_rate):
            raise InputError(f"this model {modality.in_memory_form}")
        try:
            # A copy, since a camera's next frame may come in the same array.
            content = copy.copy(modality.content_of(thing, own_rate))
        except ValueError as error:
            raise InputError(f"sample {number}: {error}") from error
        yield Member("sample", number, lambda content=content: content)  # type: ignore[misc]


def _things(given: Any, modality: Modality, rate: int | None) -> Iterator[tuple[Any, int | None]]:
    if isinstance(given, str | PathLike):
        yield from ((file, None) for file in list_files(as_path(given, "an input"), modality.kind))
    elif isinstance(given, Image.Image):
        yield given, rate
    elif isinstance(given, np.ndarray | Tensor) and given.dtype not in (object, str):
        array = as_array(given)
        samples = array if array.dtype.kind == "U" or modality.is_batch(array) else None
        yield from [(array, rate)] if samples is None else _things(iter(samples), modality, rate)
    elif isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Integral):
        yield from _things(given[0], modality, int(given[1]))
    elif isinstance(given, Iterable) and not isinstance(given, bytes | Mapping):
        found = (thing for part in given for thing in _things(part, modality, rate))
        yield from list(found) if isinstance(given, list) else found  # a list fails early
    else:
        raise InputError(f"cannot predict a {type(given).__name__}; give {_FORMS}")


def list_files(path: Path, kind: str) -> list[Path]:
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
