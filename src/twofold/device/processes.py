"""Running tasks side by side on a CPU, each in a forked process on one core.

A small network gains little from a second thread. A fork shares the decoded data, copies nothing,
and asks nothing of the calling script.
"""

import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from twofold.errors import TwofoldError
from twofold.process import keep_freed_memory, leave

Advance = Callable[[float], None]
Task = Callable[[Advance], object]
"""It reports its progress by calling its argument."""


def can_fork() -> bool:
    """macOS's libraries do not survive a fork. Nor does autograd once it has threads of its own,
    as where there is a GPU, or under torch 2.16 after a compilation; so a fork tries it."""
    if sys.platform != "linux" or torch.cuda.is_available():
        return False
    trial = multiprocessing.get_context("fork").Process(target=_try_autograd)
    trial.start()
    trial.join()
    return trial.exitcode == 0


def _try_autograd() -> None:
    try:
        with torch.enable_grad():
            torch.ones((), requires_grad=True).backward()
    except RuntimeError:
        sys.exit(1)


def run_forked(tasks: Iterable[Task], at_once: int, advance: Advance) -> None:
    """The first error stops the others, which may save their state, and is raised here."""
    context, waiting = multiprocessing.get_context("fork"), iter(tasks)
    running: dict[Any, Any] = {}
    try:
        while True:
            for task in islice(waiting, at_once - len(running)):
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(task, theirs, [ours, *running]))
                process.start()
                running[ours] = process
                theirs.close()
            if not running:
                return
            for pipe in wait(list(running)):
                message = _receive(pipe)
                if isinstance(message, float):
                    advance(message)
                    continue
                running.pop(pipe).join()
                if message is not None:
                    raise message
    finally:
        for process in running.values():
            process.terminate()
        for process in running.values():
            process.join()


def _receive(pipe: Any) -> float | Exception | None:
    try:
        return pipe.recv()
    except EOFError:
        return TwofoldError("a run was killed, perhaps because memory ran out; try --at-once 1")


def _work(task: Task, pipe: Connection, inherited: list[Connection]) -> None:
    for other in inherited:  # so that sending fails, and this ends, once the parent is gone
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and passes it on
    signal.signal(signal.SIGTERM, leave)
    torch.set_num_threads(1)
    keep_freed_memory()
    unsent, sent_at = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal unsent, sent_at
        unsent += amount
        if time.monotonic() > sent_at + 0.5:
            pipe.send(unsent)
            unsent, sent_at = 0.0, time.monotonic()

    try:
        task(advance)
        pipe.send(unsent)
        pipe.send(None)
    except BrokenPipeError:
        pass
    except Exception as error:
        pipe.send(error)
