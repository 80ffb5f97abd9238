"""From whatever the user gives as DATA to the source that reads it."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from twofold.console import say
from twofold.data.sources.archives import is_archive, unpacked
from twofold.data.sources.cifar import read_cifar
from twofold.data.sources.downloads import DOWNLOADS, downloaded
from twofold.data.sources.idx import read_idx
from twofold.data.sources.imagenet import read_imagenet
from twofold.data.sources.labelled_folder import read_labelled_folder
from twofold.data.sources.manifest import read_manifest
from twofold.data.sources.objects import read_objects
from twofold.data.sources.parquet import read_parquet
from twofold.data.sources.sheets import SHEET_SUFFIXES
from twofold.data.sources.speech_commands import read_speech_commands
from twofold.data.table import SPLITS, Table, split_named
from twofold.errors import InputError, describe_unknown, listing
from twofold.storage import as_path

Data = Any
"""A path or a name; `(inputs, labels)`; a torch Dataset; or a mapping from splits to those."""

_LAYOUTS = read_idx, read_cifar, read_speech_commands, read_imagenet


def read_table(data: Data, label_column: str | None = None) -> Table:
    """List the samples. Files are not opened, unless they hold the labels."""
    if isinstance(data, Mapping):
        return _join({name: read_table(part, label_column) for name, part in data.items()})
    is_path = isinstance(data, str | PathLike)
    table = _read_path(data, label_column) if is_path else read_objects(data)
    for note in table.notes:
        say(note)
    if not (table.samples or table.damaged):
        name = data if is_path else "the data"
        found = f"; it holds {listing((table.name(e.item) for e in table.left_out), 3)}"
        raise InputError(
            f"{name} has no labelled images or sounds{found if table.left_out else ''}. Give class "
            "folders (such as cat/1.jpg or train/cat/1.jpg), or a CSV file of paths and labels"
        )
    return table


def _read_path(data: str | PathLike[str], label_column: str | None) -> Table:
    path = as_path(data, "data")
    if not path.exists():
        if data not in DOWNLOADS:
            close = str(data).lower().replace("-", "").replace("_", "")
            names = [name for name in DOWNLOADS if name.replace("-", "") == close]
            guess = f"; did you mean {listing(names)}?" if names else ""
            raise InputError(f"{path} does not exist{guess}")
        path = downloaded(str(data))
    if is_archive(path):
        path = unpacked(path)
    if path.is_dir():
        known = next(filter(None, (read(path) for read in _LAYOUTS)), None)
        return known or read_parquet(path, label_column) or read_labelled_folder(path, label_column)
    if path.suffix.lower() in SHEET_SUFFIXES:
        return read_parquet(path, label_column) or read_manifest(path, label_column)
    remedy = "save it as CSV UTF-8" if path.suffix.lower() in (".xlsx", ".xls", ".ods") else None
    raise InputError(
        f"{path} is not a folder, a CSV, TSV, JSON or parquet file, or an archive"
        + (f"; {remedy}" if remedy else "")
    )


def _join(parts: Mapping[str, Table]) -> Table:
    kinds = {part.kind for part in parts.values()}
    if len(kinds) != 1:
        raise InputError("the splits must be all images or all sounds, and at least one")
    table = Table(kinds.pop(), [])
    for name, part in parts.items():
        if not (split := split_named(str(name))):
            raise InputError(describe_unknown("split", name, SPLITS))
        if len({sample.split for sample in part.samples}) > 1:
            raise InputError(f"the data given as {name!r} has splits of its own")
        table.samples += [sample._replace(split=split) for sample in part.samples]
        table.left_out += [entry._replace(split=split) for entry in part.left_out]
        table.order = [*table.order, *part.order]
        table.notes += part.notes
    return table
