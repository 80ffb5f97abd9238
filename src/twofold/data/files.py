"""Which files there are below a folder, and which of them are pictures or sounds."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from twofold.data.table import LeftOut, Sample, Table
from twofold.media import MODALITIES

KINDS = {f".{suffix}": kind for kind, each in MODALITIES.items() for suffix in each.suffixes}
UNSUPPORTED = {f".{end}": kind for kind, each in MODALITIES.items() for end in each.unsupported}
_SECOND_CHOICES = {f".{suffix}" for each in MODALITIES.values() for suffix in each.second_choices}
"""These give way to a file of the same name in another format."""


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, less what is hidden and what file managers leave."""
    clutter = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "Icon\r")
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name not in clutter]
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in visible(folder) if entry.is_dir()]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every visible file below `folder`, by name. Follows links, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from walk(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name


def advice(path: Path) -> str | None:
    """What to do about a file in a format that is not read."""
    if not (kind := UNSUPPORTED.get(suffix := path.suffix.lower())):
        return None
    return f"{suffix[1:].upper()} is not read; {MODALITIES[kind].unsupported[suffix[1:]]}"


def sort_files(samples: Iterable[Sample], root: Path, *, listed: bool = False) -> Table:
    """A table of the files of the commonest kind, with the reason for leaving out each other one.

    Files that the user `listed` one by one are tried whatever their names end in.
    """
    files = [(s, s.item, s.item.suffix.lower()) for s in samples if isinstance(s.item, Path)]
    counts = Counter(KINDS.get(suffix) or UNSUPPORTED.get(suffix) for *_, suffix in files)
    table = Table(max(MODALITIES, key=counts.__getitem__), [], root=root)
    # A RAW file beside its JPEG, or a recording beside its conversion, is no loss.
    firsts = {suffix for suffix, kind in KINDS.items() if kind == table.kind} - _SECOND_CHOICES
    has_others = not listed and any(suffix not in firsts for *_, suffix in files)
    stems = {str(p).rpartition(".")[0] for _, p, suffix in files if has_others and suffix in firsts}
    for sample, path, suffix in files:
        is_media = suffix in KINDS or suffix in UNSUPPORTED
        if is_media and suffix not in firsts and str(path).rpartition(".")[0] in stems:
            table.left_out.append(LeftOut(path, "a file of the same name is read in its place"))
        elif KINDS.get(suffix) == table.kind or (listed and not is_media):
            table.samples.append(sample)
        elif is_media:
            reason = advice(path) or f"the data is mostly {table.kind}s, and this is not one"
            table.left_out.append(LeftOut.unreadable(sample, reason))
        else:
            table.left_out.append(LeftOut(path, "neither a picture nor a sound"))
    return table
