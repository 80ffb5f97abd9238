"""Paths as users give them."""

import os
from pathlib import Path

from twofold.errors import InputError

StrPath = str | os.PathLike[str]


def as_path(given: object, name: str) -> Path:
    """With `~` as a shell reads it, unless something of that very name is there."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a path, not a {type(given).__name__}")
    # Path's own would raise for a name such as `~draft.jpg`, and take `./~` for home.
    return Path(given if os.path.lexists(given) else os.path.expanduser(given))  # noqa: PTH111
