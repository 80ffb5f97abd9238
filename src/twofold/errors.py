"""The errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TwofoldError(Exception):
    """Something stopped the work, and the message says what."""


class InputError(TwofoldError, ValueError):
    """A setting, a file or a model cannot be used as given."""


class WriteError(TwofoldError, OSError):
    """A file cannot be saved."""


class DivergedError(TwofoldError):
    """Training reached a loss or a weight that is not finite."""


@contextmanager
def memory_checked(remedy: str) -> Iterator[None]:
    """Turn a failure to allocate, on any device, into a message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        signs = "out of memory", "can't allocate memory", "not enough memory", "bad_alloc"
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in signs):
            raise
        raise TwofoldError(f"out of memory; {remedy}") from error


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Refuse the setting `name` unless the condition holds."""
    if not holds:
        raise InputError(f"{name} must be {expected}, not {value!r}")


def require_positive(settings: object, *names: str) -> None:
    """Refuse any of these attributes that is set and is not above zero."""
    for name in names:
        value = getattr(settings, name)
        require(value is None or value > 0, name, value, "above 0")


def require_not_negative(settings: object, *names: str) -> None:
    """Refuse any of these attributes that is below zero."""
    for name in names:
        value = getattr(settings, name)
        require(value >= 0, name, value, "0 or more")


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices, and list them."""
    if value not in choices:
        raise InputError(describe_unknown(name, value, choices))


def describe_unknown(name: str, value: str, choices: Collection[str]) -> str:
    """Say that `value` is unknown, what it may have meant, and what is valid."""
    close = get_close_matches(str(value), choices, n=1)
    guess = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {name} {value!r}{guess}; choose from {listing(choices, 40)}"


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join items for a message, and count those past the first `most`."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
