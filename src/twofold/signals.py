"""Putting off Ctrl-C and SIGTERM until a step is over and can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


class _Deferral:
    """One for the process, since runs that take turns enter and leave it in any order."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._holders = 0
        self._before: dict[int, Any] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        """A signal in this block sets `received`, and takes effect when the block ends.
        A second Ctrl-C takes effect at once. A program's own handlers are left alone."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self._holders += 1
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler, leave):
                self._before[number] = signal.signal(number, self._note)
        try:
            yield
        except RuntimeError:  # a rank that stopped first looks like a lost one
            if not self.received:
                raise
        finally:
            self._holders -= 1
            received, self.received = self.received, None
            while self._before and not self._holders:
                signal.signal(*self._before.popitem())
        if received:
            leave(received)

    def _note(self, number: int, _: object) -> None:
        if self.received == number == signal.SIGINT:  # schedulers may send SIGTERM twice
            leave(number)
        self.received = number


def leave(number: int, _: object = None) -> NoReturn:
    """End as the signal asks, by an exception, so that locks and files are put in order."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


DEFERRAL = _Deferral()
