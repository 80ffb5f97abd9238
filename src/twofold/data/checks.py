"""What earlier runs found when they checked the files of a folder."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from twofold.data.cache import cache_folder, key, stamp
from twofold.data.items import Item
from twofold.errors import InputError
from twofold.storage import read_tensors, write_tensors

_RULES = 1
"""Raise this when a file that passed might no longer."""
_CLOCK_TICK = 2.0
"""The coarsest file systems would give a second change within this time the same stamp."""


class Facts(NamedTuple):
    """Of a readable item. None of them depends on a label or a setting."""

    fingerprint: int
    extent: tuple[int, int]
    """A picture's height and width, or a sound's frames and rate."""


class Checks:
    """The facts of files that are unchanged since they were read."""

    def __init__(self, root: Path | None, kind: str) -> None:
        name = f"{key(root and root.resolve(), kind, _RULES):x}.safetensors"
        self.path = cache_folder("checks", name)
        self.found: list[tuple[int, ...]] = []
        self.known = torch.zeros(4, 0, dtype=torch.int64).numpy()
        self.has_news = False
        with suppress(InputError, KeyError):
            self.known = read_tensors(self.path)[0]["facts"].numpy()

    def look_up(self, item: Item) -> tuple[int | None, Facts | None]:
        """The stamp to `add` its facts under, if they can be kept, and the facts if known."""
        if not isinstance(item, Path) or not item.is_file():
            return None, None
        status = item.stat()
        if abs(time.time() - status.st_ctime) < _CLOCK_TICK:
            return None, None
        mark = key(str(item.absolute()), stamp(status))
        place = self.known[0].searchsorted(mark)
        if place < self.known.shape[1] and self.known[0, place] == mark:
            _, fingerprint, *extent = self.known[:, place].tolist()
            return mark, Facts(fingerprint, (extent[0], extent[1]))
        self.has_news = True
        return mark, None

    def add(self, mark: int | None, facts: Facts) -> None:
        if mark is not None:
            self.found.append((mark, facts.fingerprint, *facts.extent))

    def save(self) -> None:
        """Keep what was added in place of what was known. A cache that cannot be written only
        costs time."""
        if self.has_news and self.found:
            with suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                write_tensors(self.path, {"facts": torch.tensor(sorted(self.found)).T})
