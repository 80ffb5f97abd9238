"""One sample, wherever it is kept, and looking at a few of many."""

import hashlib
import io
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Found = TypeVar("Found")

Pixels = NDArray[np.uint8]
"""`(height, width)` for grey, or `(height, width, 3)`."""


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    """One of the many samples in a file, or in memory."""

    container: str
    number: int
    content: NDArray[Any] | Callable[[], NDArray[Any] | bytes]
    """Pixels of any depth, or what fetches them or the bytes of an encoded file."""

    def __str__(self) -> str:
        return f"{self.container}#{self.number}"


Item = Path | Member
Content = NDArray[Any] | io.BufferedReader


def as_array(thing: Any) -> Any:
    if isinstance(thing, Tensor):
        thing = thing.detach().cpu()
        return (thing.float() if thing.is_floating_point() else thing).numpy()
    return np.asarray(thing)


@contextmanager
def opened(item: Item) -> Iterator[Content]:
    """The item's pixels, or its encoded file."""
    if isinstance(item, Path):
        if not item.is_file():  # opening a named pipe would never return
            raise ValueError("no such file")
        with item.open("rb") as file:
            yield file
    else:
        content = item.content() if callable(item.content) else item.content
        yield io.BufferedReader(io.BytesIO(content)) if isinstance(content, bytes) else content


def fingerprint(item: Item) -> int:
    """A 64-bit hash of the file's bytes, or of the pixels if it is not a file."""
    digest = hashlib.sha256()
    with opened(item) as content:
        if isinstance(content, np.ndarray):
            digest.update(_significant(content).tobytes())
        else:
            while block := content.read(1 << 16):
                digest.update(block)
    return int.from_bytes(digest.digest()[:8], "little", signed=True)


def _significant(pixels: NDArray[Any]) -> NDArray[Any]:
    """Deep pixels are hashed as 8-bit ones, as stored runs know them, where that loses little."""
    if pixels.dtype == np.uint8:
        return pixels
    rounded = (pixels * (255 if pixels.dtype.kind == "f" else 255 / 65535)).round()
    return rounded.astype(np.uint8) if np.ptp(rounded) >= 16 else pixels


class Reading(NamedTuple):
    """What one pass over an item gives."""

    array: Any
    """As `Modality.decode` gives it, or None if that was not asked for."""
    extent: tuple[int, int]
    """A picture's height and width, or a sound's frames and rate."""
    outline: bytes
    """What its sketch is made from."""


def spread(things: Sequence[Found], count: int) -> list[Found]:
    """At most `count` of them, evenly spread from first to last."""
    count = min(count, len(things))
    return [things[number * len(things) // count] for number in range(count)]


def spread_by_class(labels: Tensor, count: int) -> list[Tensor]:
    """For each class, at most `count` of its rows, evenly spread."""
    by_class = labels.argsort(stable=True).split(labels.bincount().tolist())
    return [torch.tensor(spread(rows.tolist(), count)) for rows in by_class]


class Unreadable(str):
    """Why an item cannot be read."""


def attempt(read: Callable[[Item], Found], item: Item) -> Found | Unreadable:
    """Decoders raise errors of every type on a damaged file."""
    try:
        return read(item)
    except MemoryError:
        raise
    except Exception as error:
        details = (getattr(error, name, None) for name in ("strerror", "error_string"))
        return Unreadable(next(filter(None, details), str(error) or repr(error)))


@dataclass(frozen=True)
class Examples:
    """Training samples to look at before all are read. Damaged ones are passed over here, and
    named later."""

    items: Sequence[Item]
    labels: Sequence[str]

    def overall(self, look: Callable[[Item], Found], most: int) -> list[Found]:
        found = (attempt(look, item) for item in spread(self.items, most))
        return [each for each in found if not isinstance(each, Unreadable)]

    def by_class(self, look: Callable[[Item], Found], most: int) -> Iterator[list[Found]]:
        """What is found in up to `most` samples of each class, however rare; in fewer, of many."""
        members = defaultdict(list)
        for item, label in zip(self.items, self.labels, strict=True):
            members[label].append(item)
        count = max(min(most, 16 * most // max(len(members), 1)), 3)
        return filter(None, (Examples(some, ()).overall(look, count) for some in members.values()))


class Spool:
    """Keeps samples that cannot be fetched one by one: in memory at first, then in a nameless
    temporary file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(max_size=64 << 20)  # noqa: SIM115
        self._lock = Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, content: NDArray[Any] | bytes) -> Callable[[], Any]:
        """Store it, and return what fetches it."""
        form = (content.dtype, content.shape) if isinstance(content, np.ndarray) else None
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            size = self._file.write(content if isinstance(content, bytes) else content.tobytes())

        def fetch() -> NDArray[Any] | bytes:
            with self._lock:
                self._file.seek(start)
                stored = self._file.read(size)
            return stored if form is None else np.frombuffer(stored, form[0]).reshape(form[1])

        return fetch
