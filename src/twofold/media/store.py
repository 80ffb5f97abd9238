"""Decoded samples: in memory as far as they fit, and otherwise decoded again when needed.

Pillow and libsndfile release the interpreter while they work. Unlike processes, threads copy
nothing, and ask nothing of the calling script where processes start by `spawn`.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from os import SEEK_END
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from twofold.errors import InputError
from twofold.media.items import Found, Item, Unreadable, attempt, opened, spread
from twofold.media.modality import Array, Modality


@dataclass(frozen=True)
class Store:
    """What is held and what is streamed makes no difference to any result."""

    modality: Modality
    items: Sequence[Item]
    held: list[Any]
    """Each item's array, or None."""
    threads: int
    block: NDArray[np.uint8] | None = None
    """If all are held and have one shape, the memory that they share."""
    places: Tensor | None = None
    """Each item's row in `block`."""

    def __len__(self) -> int:
        return len(self.items)

    @property
    def streamed(self) -> int:
        return sum(array is None for array in self.held)

    @property
    def is_in_memory(self) -> bool:
        return all(isinstance(array, np.ndarray) for array in self.held)

    def subset(self, rows: Sequence[int]) -> "Store":
        items, held = [self.items[row] for row in rows], [self.held[row] for row in rows]
        places = None if self.places is None else self.places[list(rows)]
        return replace(self, items=items, held=held, places=places)

    def arrays(self, ahead: int = 0) -> Iterator[Any]:
        """Every item's array, in order."""
        return map_items(self._array, range(len(self)), *self._workers(ahead))

    def windows(
        self, batches: Iterable[Tensor], places: Iterable[Tensor], ahead: int = 0
    ) -> Iterator[Tensor]:
        """For each batch of rows, its samples' training windows at `(batch, 2)` places."""

        def window(task: tuple[int, list[float]]) -> Any:
            return self.modality.window(self._array(task[0]), *task[1])

        pairs = zip(batches, places, strict=True)
        tasks = (list(zip(rows.tolist(), at.tolist(), strict=True)) for rows, at in pairs)
        for part in map_batches(window, tasks, *self._workers(ahead)):
            yield torch.from_numpy(np.stack(part))

    def centres(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """For each batch of rows, its samples' central windows."""
        return self.windows(batches, (torch.full((len(rows), 2), 0.5) for rows in batches))

    def _workers(self, ahead: int) -> tuple[int, int]:
        return (1, 0) if self.is_in_memory else (self.threads, ahead)

    def _array(self, row: int) -> Any:
        if (array := self.held[row]) is None:
            array = attempt(self.modality.decode, self.items[row])
            if isinstance(array, Unreadable):
                raise InputError(f"cannot read {self.items[row]}: {array}")
            if not array.nbytes:  # a long recording, which need not be read through again
                self.held[row] = array
        return array


def read_each(
    read: Callable[[Item], Found], items: Iterable[Item], threads: int, ahead: int = 0
) -> Iterator[Found | Unreadable]:
    """What `read` gives for each item, in order, or else why it cannot be read."""
    return map_items(partial(attempt, read), items, threads, ahead)


def decode_each(items: Iterable[Item], modality: Modality, ahead: int = 0) -> Iterator[Array]:
    """Each item's array, or `Unreadable`. Nothing is held."""
    rest = iter(items)
    first = list(islice(rest, 16))
    return read_each(modality.decode, chain(first, rest), threads_for(first, modality), ahead)


def threads_for(items: Sequence[Item], modality: Modality) -> int:
    for item in spread(items, 8):
        with suppress(OSError, ValueError), opened(item) as content:
            size = (
                content.size // 4 if isinstance(content, np.ndarray) else content.seek(0, SEEK_END)
            )
            if size > modality.threaded_bytes:
                return torch.get_num_threads()
    return 1


Task = TypeVar("Task")
Done = TypeVar("Done")


def map_batches(
    work: Callable[[Task], Done], batches: Iterable[Sequence[Task]], threads: int, ahead: int = 0
) -> Iterator[list[Done]]:
    """Each batch's results, in order, with up to `ahead` more batches under way.

    That should be 0 when the caller computes on the CPU, since PyTorch slows severalfold if it
    has to share a core.
    """
    if threads == 1 and not ahead:
        yield from (list(map(work, batch)) for batch in batches)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[list[Future[list[Done]]]] = deque()
    try:
        for batch in batches:
            size = max(len(batch) // (4 * threads), 1)
            parts = (batch[start : start + size] for start in range(0, len(batch), size))
            pending.append([pool.submit(list, map(work, part)) for part in parts])
            if len(pending) > ahead:
                yield [done for part in pending.popleft() for done in part.result()]
        for futures in pending:
            yield [done for part in futures for done in part.result()]
    finally:
        pool.shutdown(cancel_futures=True)


def map_items(
    work: Callable[[Task], Done], tasks: Iterable[Task], threads: int, ahead: int = 0
) -> Iterator[Done]:
    """Each task's result, in order."""
    rest = iter(tasks)
    parts = iter(lambda: list(islice(rest, 16 * threads)), [])
    return chain.from_iterable(map_batches(work, parts, threads, ahead))
