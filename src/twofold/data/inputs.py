"""From what the user names to the files to predict."""

from collections.abc import Iterable
from pathlib import Path

from twofold.console import say
from twofold.data.files import KINDS, advice, walk
from twofold.data.table import Kind
from twofold.errors import InputError, listing
from twofold.storage import StrPath


def list_files(inputs: Iterable[StrPath], kind: Kind) -> list[Path]:
    """The named files, and those of this kind below the named folders, in order."""
    found: list[Path] = []
    skipped = []
    for path in map(Path, inputs):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if not path.is_dir():
            found.append(path)
            continue
        before = len(found)
        for file in walk(path):
            if KINDS.get(file.suffix.lower()) == kind:
                found.append(file)
            else:
                skipped.append(f"{file} ({remedy})" if (remedy := advice(file)) else str(file))
        if len(found) == before:
            only = f", only {listing(skipped, 3)}" if skipped else ""
            raise InputError(f"{path} holds no {kind}s that can be read{only}")
    if skipped:
        say(f"Left out, as not {kind}s that can be read: {listing(skipped, 5)}")
    return found
