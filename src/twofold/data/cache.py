"""The folder for what can be made again: downloads, unpacked archives and checks of files."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from twofold.errors import InputError
from twofold.media.items import Item
from twofold.media.sketcher import SIZE, Sketches
from twofold.storage import read_tensors, write_tensors


def cache_folder(*parts: str) -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TWOFOLD_CACHE") or shared / "twofold", *parts)


def key(*facts: object) -> int:
    """A 63-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.sha256(ascii(facts).encode()).digest()[:8]) >> 1


def stamp(status: os.stat_result) -> int:
    """Changes whenever the file does, even if its time of modification is put back."""
    return key(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


_RULES = 2
"""Raise this when a file that passed might no longer, or when sketches change."""
_CLOCK_TICK = 2.0
"""The coarsest file systems would give a second change within this time the same stamp."""


class Facts(NamedTuple):
    """Of a readable item. None of them depends on a label, or on the model's input."""

    fingerprint: int
    extent: tuple[int, int]
    """A picture's height and width, or a sound's frames and rate."""
    sketch: Sketches


class Checks:
    """The facts of files that are unchanged since they were read."""

    def __init__(self, root: Path | None, reading: object) -> None:
        """`reading` stands for the settings on which it depends whether a file can be read."""
        name = f"{key(root and root.resolve(), reading, _RULES):x}.safetensors"
        self.path = cache_folder("checks", name)
        self.known, self.sketches = np.zeros((4, 0), np.int64), np.zeros((0, SIZE), np.int8)
        self.has_news = False
        with suppress(InputError, KeyError):
            tensors = read_tensors(self.path)[0]
            self.known, self.sketches = tensors["facts"].numpy(), tensors["sketches"].numpy()

    def look_up(self, item: Item) -> tuple[int, Facts | None]:
        """The stamp to `save` its facts under, or 0 if they cannot be kept, and any known facts."""
        if not isinstance(item, Path):
            return 0, None
        try:
            status = item.stat()
        except OSError:
            return 0, None
        if abs(time.time() - status.st_ctime) < _CLOCK_TICK:
            return 0, None
        mark = key(str(item.absolute()), stamp(status))
        place = self.known[0].searchsorted(mark)
        if place < self.known.shape[1] and self.known[0, place] == mark:
            _, fingerprint, *extent = self.known[:, place].tolist()
            return mark, Facts(fingerprint, (extent[0], extent[1]), self.sketches[place])
        self.has_news = True
        return mark, None

    def save(self, facts: NDArray[np.int64], sketches: Sketches) -> None:
        """Keep these in place of what was known. A row of `facts` is a stamp, a fingerprint and an
        extent. A cache that cannot be written only costs time."""
        rows = facts[:, 0].argsort()
        rows = rows[facts[rows, 0] != 0]
        if self.has_news and len(rows):
            with suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                arrays = {"facts": facts[rows].T, "sketches": sketches[rows]}
                write_tensors(self.path, {n: torch.from_numpy(a) for n, a in arrays.items()})
