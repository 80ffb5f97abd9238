"""Parquet shards as Hugging Face writes them."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from twofold.data.files import KINDS, subfolders, visible
from twofold.data.labels import require_no_tags
from twofold.data.sources.columns import (
    ambiguous_labels,
    find_column,
    label_column,
    require_column,
    require_whole_files,
)
from twofold.data.table import LeftOut, Sample, Table, as_label, split_named, split_within
from twofold.errors import InputError, listing
from twofold.media import MODALITIES
from twofold.media.items import Member, Spool
from twofold.storage import reading


def read_parquet(path: Path, chosen: str | None = None) -> Table | None:
    """Read one shard, or those in a folder and up to two folders down. None if there are none.
    `chosen` names the column of labels."""
    found = _find_shards(path, depth=2) if path.is_dir() else [path]
    # A table without pictures or sounds in it describes them, and is a manifest.
    shards = [file for file in found if file.suffix.lower() == ".parquet" and _file_columns(file)]
    if not shards:
        return None
    root = path.parent if path.is_file() else path
    splits = {shard: _split_of(shard.relative_to(root)) for shard in shards}
    table, spool = Table("image", [], root=root), Spool()
    if any(splits.values()):
        unnamed = [shard for shard in shards if not splits[shard]]
        table.left_out += [LeftOut(shard, "its name has no known split") for shard in unnamed]
        shards = [shard for shard in shards if splits[shard]]
    folders = {s.parent.parent if _folder_split(s) else s.parent for s in shards}
    if len(folders) > 1:
        raise InputError(
            f"{root} holds several configurations; give one: {listing(sorted(folders))}"
        )
    _require_complete(shards)
    for shard in sorted(shards, key=lambda shard: splits[shard] != "train"):
        with reading(shard):
            _read_shard(shard, splits[shard] or "train", chosen, table, spool)
    return table


def _find_shards(folder: Path, depth: int) -> list[Path]:
    entries = visible(folder)
    if len(entries) > 20 and all(Path(e.name).suffix.lower() in KINDS for e in entries[:20]):
        return []
    shards = [folder / entry.name for entry in entries if entry.name.lower().endswith(".parquet")]
    inner = subfolders(folder)
    if depth and len(inner) <= 20:  # more are classes, and would be slow to search
        shards += [shard for each in inner for shard in _find_shards(each, depth - 1)]
    return shards


def _file_columns(shard: Path) -> list[str]:
    from pyarrow import parquet, types

    def holds_files(kind: Any) -> bool:
        is_file = types.is_struct(kind) and {"bytes", "path"} & {field.name for field in kind}
        return bool(is_file) or "binary" in str(kind)

    with reading(shard):
        return [field.name for field in parquet.read_schema(shard) if holds_files(field.type)]


def _split_of(shard: Path) -> str | None:
    return split_within(shard.stem) or _folder_split(shard)


def _folder_split(shard: Path) -> str | None:
    """The Hub's conversions call a large split `partial-train`, or `train-part0`."""
    return split_named(re.sub(r"^partial-|-part\d+$", "", shard.parent.name))


def _require_complete(shards: list[Path]) -> None:
    numbers: dict[tuple[Path, int], set[int]] = {}
    for shard in shards:
        if match := re.match(r"(.*)-(\d{5})-of-(\d{5})", shard.name):
            numbers.setdefault((shard.parent / match[1], int(match[3])), set()).add(int(match[2]))
    for (stem, count), found in numbers.items():
        if len(found) < count and len(shards) > 1:
            raise InputError(f"{stem} has {count} shards, of which {len(found)} are here")


def _read_shard(shard: Path, split: str, chosen: str | None, table: Table, spool: Spool) -> None:
    from pyarrow import parquet, types

    schema = parquet.read_schema(shard)
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = notes.get("info", {}).get("features", {})
    holds_files = _file_columns(shard)
    column = holds_files[require_column(holds_files, "input", shard) if holds_files[1:] else 0]
    typed = [n for n, f in features.items() if isinstance(f, dict) and "names" in f]
    require_whole_files(schema.names, shard)
    if (place := label_column(schema.names, chosen, shard)) is None and len(typed) != 1:
        raise ambiguous_labels(schema.names, shard)
    label = typed[0] if place is None else schema.names[place]
    place = find_column(schema.names, "group", shard)
    group = None if place is None else schema.names[place]
    if types.is_nested(schema.field(label).type):
        raise InputError(f"{shard}: the column {label!r} holds several labels a row")

    values = parquet.read_table(shard, columns=[label, *filter(None, [group])]).to_pydict()
    names = [as_label(name) for name in features[label]["names"]] if label in typed else []
    if not (names or chosen):
        require_no_tags(set(map(str, values[label])), shard, label)
    cells = _Cells(shard, column, spool)
    if not table.samples and values[label]:
        table.kind = cells.kind()
    table.order = [*table.order, *(names if names != table.order else ())]
    for number, value in enumerate(values[label]):
        item = Member(table.name(shard), number, partial(cells.fetch, number))
        is_index = isinstance(value, int) and not isinstance(value, bool)
        if value is None or value == "" or (is_index and value < 0):
            table.left_out.append(LeftOut(item, "it has no label"))
            continue
        if names and is_index and value >= len(names):
            raise InputError(f"{item} has the label {value}, and there are {len(names)} names")
        name = names[value] if names and is_index else as_label(str(value))
        member = values[group][number] if group else None
        table.samples.append(Sample(item, name, split, "" if member is None else str(member)))


class _Cells:
    """A column of files. Parquet cannot give one row cheaply, so the first use spools them all."""

    def __init__(self, shard: Path, column: str, spool: Spool) -> None:
        self.shard, self.column, self.spool = shard, column, spool
        self.fetchers: list[Callable[[], bytes]] | None = None
        self.lock = Lock()

    def fetch(self, number: int) -> bytes:
        with self.lock:
            if self.fetchers is None:
                self.fetchers = [self._keep(cell) for batch in self._batches() for cell in batch]
        return self.fetchers[number]()

    def kind(self) -> str:
        for cell in next(self._batches()):
            with suppress(OSError):
                content = self._keep(cell)()
                if kinds := [kind for kind, each in MODALITIES.items() if each.recognises(content)]:
                    return kinds[0]
        return next(iter(MODALITIES))

    def _batches(self) -> Any:
        from pyarrow import parquet

        with parquet.ParquetFile(self.shard, buffer_size=1 << 20) as file:
            for batch in file.iter_batches(32, columns=[self.column]):
                yield batch.column(0).to_pylist()

    def _keep(self, cell: Any) -> Callable[[], bytes]:
        parts = cell if isinstance(cell, dict) else {"bytes": cell}
        if not parts.get("bytes") and parts.get("path"):
            places = [folder / parts["path"] for folder in self.shard.parents[:3]]
            return next(filter(Path.is_file, places), places[0]).read_bytes
        return self.spool.keep(parts.get("bytes") or b"")
