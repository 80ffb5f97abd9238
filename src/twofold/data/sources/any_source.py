"""From whatever the user gives as DATA to the source that reads it."""

from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from twofold.console import say
from twofold.data.sources.archives import is_archive, unpacked
from twofold.data.sources.cifar import read_cifar
from twofold.data.sources.downloads import DOWNLOADS, downloaded
from twofold.data.sources.folders import manifests_in, read_folders
from twofold.data.sources.idx import read_idx
from twofold.data.sources.imagenet import read_imagenet
from twofold.data.sources.manifest import MANIFEST_SUFFIXES, read_manifest
from twofold.data.sources.objects import read_objects
from twofold.data.sources.parquet import read_parquet
from twofold.data.sources.speech_commands import read_speech_commands
from twofold.data.table import SPLITS, Table, split_named
from twofold.errors import InputError, describe_unknown, listing
from twofold.paths import as_path

Data = Any
"""A path or a name; `(inputs, labels)`; a torch Dataset; or a mapping from splits to those."""

_LAYOUTS = read_idx, read_cifar, read_parquet, read_speech_commands, read_imagenet


def read_table(data: Data) -> Table:
    """List the samples. Files are not opened, unless they hold the labels."""
    if isinstance(data, Mapping):
        return _join({name: read_table(part) for name, part in data.items()})
    table = _read_path(data) if isinstance(data, str | PathLike) else read_objects(data)
    if not (table.samples or table.damaged):
        name = data if isinstance(data, str | PathLike) else "the data"
        found = f"; it holds {listing((table.name(e.item) for e in table.left_out), 3)}"
        raise InputError(
            f"{name} has no labelled images or sounds{found if table.left_out else ''}. Give class "
            "folders (such as cat/1.jpg or train/cat/1.jpg), or a CSV file of paths and labels"
        )
    return table


def _read_path(data: str | PathLike[str]) -> Table:
    path = as_path(data, "data")
    if not path.exists():
        if data not in DOWNLOADS:
            close = str(data).lower().replace("-", "").replace("_", "")
            names = [name for name in DOWNLOADS if name.replace("-", "") == close]
            raise InputError(
                f"{path} does not exist" + f"; did you mean {listing(names)}?" * bool(names)
            )
        path = downloaded(str(data))
    if is_archive(path):
        path = unpacked(path)
    if path.suffix.lower() in MANIFEST_SUFFIXES and not path.is_dir():
        return read_manifest(path)
    if path.is_dir() or path.suffix.lower() == ".parquet":
        return next(filter(None, (read(path) for read in _LAYOUTS)), None) or _read_folder(path)
    remedy = "save it as CSV UTF-8" if path.suffix.lower() in (".xlsx", ".xls", ".ods") else None
    raise InputError(
        f"{path} is not a folder, a CSV, TSV or parquet file, or an archive"
        + (f"; {remedy}" if remedy else "")
    )


def _read_folder(root: Path) -> Table:
    """Class folders, unless a manifest lies there and the folders are not its classes."""
    table, manifests = read_folders(root), manifests_in(root)
    classes = set(table.classes(None))
    if len(classes) < 2 and manifests:
        if len(manifests) > 1:
            names = listing(manifest.name for manifest in manifests)
            raise InputError(f"{root} has no class folders; give one of its {names}")
        return read_manifest(manifests[0])
    files = {sample.item for sample in table.samples} if manifests else set()
    for manifest in manifests:
        with suppress(InputError):  # it may be any other table
            listed = read_manifest(manifest)
            if classes.isdisjoint(listed.classes(None)) and any(
                s.item in files for s in listed.samples
            ):
                say(f"The labels are those of {manifest}, and not the folders' names")
                return listed
    return table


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
    return table
