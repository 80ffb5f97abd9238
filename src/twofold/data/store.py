"""Decoded samples: in memory as far as they fit, and otherwise decoded again when needed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from twofold.data.images import Framing
from twofold.data.items import Item
from twofold.data.sounds import Sound
from twofold.data.workers import map_batches, map_items, threads_for
from twofold.errors import InputError

Decoder = Framing | Sound


@dataclass(frozen=True)
class Store:
    """What is held and what is streamed makes no difference to any result."""

    decoder: Decoder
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
            return self.decoder.window(self._array(task[0]), *task[1])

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
            try:
                array, _ = self.decoder.decode(self.items[row])
            except Exception as error:
                raise InputError(f"cannot read {self.items[row]}: {reason(error)}") from error
            if not array.nbytes:  # a long recording, which need not be read through again
                self.held[row] = array
        return array


def decode_each(items: Iterable[Item], decoder: Decoder, ahead: int = 0) -> Iterator[Any]:
    """Each item's array, or else a string that says why it cannot be read. Nothing is held."""

    def attempt(item: Item) -> Any:
        try:
            return decoder.decode(item)[0]
        except Exception as error:
            return reason(error)

    rest = iter(items)
    first = list(islice(rest, 16))
    return map_items(attempt, chain(first, rest), threads_for(first, decoder.kind), ahead)


def reason(error: Exception) -> str:
    """Why an item cannot be read. Decoders raise errors of every type on a damaged file."""
    if isinstance(error, MemoryError):
        raise error
    return (
        getattr(error, "strerror", None)
        or getattr(error, "error_string", None)
        or str(error)
        or repr(error)
    )
