"""Messages and progress, on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

SECONDS_BETWEEN_LINES = 5

_quiet = ContextVar("quiet", default=False)


@contextmanager
def silenced(quiet: bool) -> Iterator[None]:
    """If `quiet`, print nothing inside this block."""
    token = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(token)


def say(message: str) -> None:
    if not _quiet.get():
        print(message, file=sys.stderr, flush=True)


class Progress:
    """Shows how far a job of `total` parts has come, and the time left."""

    def __init__(self, text: str, total: float, done: float = 0) -> None:
        self.text, self.total, self.done = text, total, done
        self._quiet = _quiet.get()
        self._last_line = time.monotonic()
        self._first: tuple[float, float] | None = None
        self._bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=Console(stderr=True),
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
            disable=self._quiet or not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task(text, total=total, completed=int(done))

    def __enter__(self) -> "Progress":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, amount: float) -> None:
        self.done += amount
        now = time.monotonic()
        # The first part includes warming up and compiling, so the rate is taken after it.
        self._first = self._first or (now, self.done)
        if not self._bar.disable:
            self._bar.update(self._task, completed=self.done, description=self.text)
        elif now - self._last_line >= self._patience(now):
            self.line()

    def _patience(self, now: float) -> float:
        """Lines thin out as a job goes on, to one a minute."""
        assert self._first
        return min(max(SECONDS_BETWEEN_LINES, (now - self._first[0]) / 10), 60)

    def line(self) -> None:
        """Print the present state as a line that stays."""
        self._last_line = now = time.monotonic()
        left = ""
        if self._first and self._first[1] < self.done < self.total - 1e-6:
            seconds = (
                (now - self._first[0]) / (self.done - self._first[1]) * (self.total - self.done)
            )
            left = f", {timedelta(seconds=round(seconds))} left"
        if not self._quiet:
            print(f"{self.text} ({self.done / self.total:.0%}{left})", file=sys.stderr, flush=True)
