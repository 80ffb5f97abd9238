"""A CSV or TSV file of paths and labels, as a spreadsheet saves it or a person types it."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from twofold.data.files import KINDS, UNSUPPORTED, sort_files
from twofold.data.sources.columns import candidates, find_column, require_column
from twofold.data.splits import UNUSED
from twofold.data.table import SPLITS, LeftOut, Sample, Table, as_label, split_named
from twofold.errors import InputError, describe_unknown, listing
from twofold.output import unguarded
from twofold.storage import reading

MANIFEST_SUFFIXES = ".csv", ".tsv", ".txt"
_DELIMITERS = ",", ";", "\t", "|"
_NO_DELIMITER = "\x1f"  # in a bare list, a comma is part of the name
_MOST_TITLE_ROWS = 20


def listed_files(path: Path) -> list[Path]:
    """The files that a manifest names, in its order. It need have no labels, and no header."""
    text = _read_text(path)
    delimiter, header, first_line = _find_header(text, path, ("input",))
    column, files = require_column(header, "input", path), []
    for line, cells in _rows(text, delimiter, path):
        if line >= first_line and cells != header:
            name = (*cells, *[""] * column)[column]
            if delimiter == _NO_DELIMITER:  # a spreadsheet may have added empty cells
                name = unguarded(name.rstrip("".join(_DELIMITERS) + " "))
            files.append(_file(name, path, line))
    return files


def read_manifest(path: Path) -> Table:
    """Cells are text. Paths start from the manifest's folder."""
    text = _read_text(path)
    delimiter, header, first_line = _find_header(text, path, ("input", "label"))
    columns = [require_column(header, role, path) for role in ("input", "label")]
    optional = [find_column(header, role, path) for role in ("split", "group")]

    # A spreadsheet gives every row as many cells as the widest, so a column may have no name.
    width = max(
        len(header), text.split("\n", first_line)[max(first_line - 2, 0)].count(delimiter) + 1
    )

    samples, unlabelled = [], []
    for line, cells in _rows(text, delimiter, path):
        if line < first_line or cells == header:  # joined files repeat their header
            continue
        where = f"{path}, line {line}"
        if len(cells) > width:
            raise InputError(
                f"{where} has {len(cells)} cells for {width} columns; "
                f"put quotes round a cell that holds {delimiter!r}"
            )
        cells += [""] * len(header)
        name, label, split, group = (None if n is None else cells[n] for n in columns + optional)
        file = _file(name, path, line)
        if not label:
            unlabelled.append(LeftOut(file, "it has no label"))
        elif split is None or split_named(split):
            known = split_named(split or "") or "train"
            samples.append(Sample(file, as_label(label), known, as_label(group or "")))
        elif split != UNUSED:
            raise InputError(f"{where}: {describe_unknown('split', split, SPLITS)}")
    _require_one_spelling({sample.label for sample in samples}, "labels", path)
    _require_one_spelling({sample.group for sample in samples}, "groups", path)
    table = sort_files(samples, path.parent, listed=True)
    table.left_out += unlabelled
    return table


def _read_text(path: Path) -> str:
    with reading(path):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not in UTF-8; save it as CSV UTF-8") from None


def _file(name: str | None, manifest: Path, line: int) -> Path:
    if not name:
        raise InputError(f"{manifest}, line {line} has no path")
    return manifest.parent / name.replace("\\", "/")


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line's number, and without empty cells at its end."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [unguarded(cell.strip()) for cell in row]
            # A note may span lines. One that has swallowed a row began at a stray quote.
            if any(map(_holds_a_row, cells)) and reader.line_num > line:
                raise csv.Error("a quote is not closed")
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def _holds_a_row(cell: str) -> bool:
    later_lines = cell.partition("\n")[2].lower()
    return bool(later_lines) and any(
        f"{suffix}{end}" in f"{later_lines}\n" for suffix in KINDS for end in (*_DELIMITERS, "\n")
    )


def _find_header(text: str, path: Path, roles: tuple[str, ...]) -> tuple[str, list[str], int]:
    """The delimiter, the columns' names, and the line where the samples begin."""
    lines = [(n, line) for n, line in enumerate(text.split("\n", 999)[:999], 1) if line.strip()]
    names = ["path", "label"][: len(roles)]
    closest: list[str] = []
    for number, line in islice(lines, _MOST_TITLE_ROWS):
        splits = [(d, cells) for d in _DELIMITERS for _, cells in _rows(line, d, path)]
        # A line that some delimiter divides is read by that one first.
        for delimiter, cells in sorted(splits, key=lambda split: len(split[1]) == 1):
            if all(candidates(cells, role) for role in roles):
                return _NO_DELIMITER if len(cells) == 1 else delimiter, cells, number + 1
            is_sample = Path(cells[0]).suffix.lower() in KINDS | UNSUPPORTED
            if is_sample and len(cells) in (len(roles), 2) and len(closest) < 2:
                delimiter = _NO_DELIMITER if len(cells) == 1 else delimiter
                return delimiter, ["path", "label"][: len(cells)], number if len(cells) > 1 else 1
            if not is_sample and len(cells) > len(closest):
                closest = cells
    found = f"; the closest row is {listing(map(repr, closest))}" if closest else ""
    wanted = " and ".join(map(repr, names))
    raise InputError(
        f"{path} has no header row with the column{'s' * (len(names) > 1)} {wanted}{found}"
    )


def _require_one_spelling(names: set[str], what: str, path: Path) -> None:
    """`Cat` beside `cat` is a slip or two classes, and only the user knows which. `A` beside `a`
    is taken for two letters."""
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[name.casefold()].append(name)
    for same in spellings.values():
        if len(same) > 1 and len(same[0]) > 2:
            raise InputError(
                f"{path}: the {what} {listing(map(repr, same))} differ only in letter case; "
                "spell them alike, or tell them apart by more"
            )
