"""What twofold does to its process: it puts off signals, and tunes malloc where it is its own."""

import ctypes
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


@contextmanager
def signals_deferred() -> Iterator[list[int]]:
    """A signal in this block joins the list that it gives, and takes effect when the block ends.
    A second Ctrl-C takes effect at once. A program's own handlers are left alone."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:  # schedulers may send SIGTERM twice
            leave(number)
        received.append(number)

    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler, leave):
                before[number] = signal.signal(number, note)
    try:
        yield received
    except RuntimeError:  # a rank that stopped first looks like a lost one
        if not received:
            raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        leave(received[-1])


def leave(number: int, _: object = None) -> NoReturn:
    """End as the signal asks, by an exception, so that locks and files are put in order."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """Stop glibc from giving activations back to the system, to fault them in again next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_TRIM_THRESHOLD, (1 << 31) - 1)
