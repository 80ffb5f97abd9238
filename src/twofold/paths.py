"""Paths as users give them."""

import os
from pathlib import Path

from twofold.errors import InputError

StrPath = str | os.PathLike[str]


def as_path(given: object, name: str) -> Path:
    """With `~` as a shell reads it, unless something of that very name is there."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a path, not a {type(given).__name__}")
    path = Path(given)
    # Path's own raises for a name such as `~draft.jpg`.
    return path if os.path.lexists(path) else Path(os.path.expanduser(path))  # noqa: PTH111
