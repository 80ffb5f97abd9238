"""Decoding on several threads.

Pillow and libsndfile release the interpreter while they work. Unlike processes, threads copy
nothing, and ask nothing of the calling script where processes start by `spawn`.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch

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


def spread(things: Sequence[Task], count: int) -> list[Task]:
    """At most `count` of them, evenly spread from first to last."""
    count = min(count, len(things))
    return [things[number * len(things) // count] for number in range(count)]


def spread_by_class(labels: torch.Tensor, count: int) -> list[torch.Tensor]:
    """For each class, at most `count` of its rows, evenly spread."""
    by_class = labels.argsort(stable=True).split(labels.bincount().tolist())
    return [torch.tensor(spread(rows.tolist(), count)) for rows in by_class]
