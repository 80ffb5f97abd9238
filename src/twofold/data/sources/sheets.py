"""A table of text, from CSV as a spreadsheet saves it or a person types it, JSON or parquet."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from twofold.data.files import KINDS, UNSUPPORTED
from twofold.data.sources.columns import candidates, require_column
from twofold.errors import InputError
from twofold.output import unguarded
from twofold.storage import reading

TEXT_SUFFIXES = ".csv", ".tsv", ".txt"
SHEET_SUFFIXES = *TEXT_SUFFIXES, ".jsonl", ".json", ".parquet"
_DELIMITERS = ",", ";", "\t", "|"
_NO_DELIMITER = "\x1f"  # in a bare list, a comma is part of the name
_MOST_TITLE_ROWS = 20


class Sheet(NamedTuple):
    path: Path
    header: list[str]
    rows: list[list[str]]
    """Each is as long as the header."""
    lines: list[int]
    """Each row's number, for messages."""

    def column(self, place: int) -> list[str]:
        return [row[place] for row in self.rows]


def read_sheet(path: Path) -> Sheet:
    if path.suffix.lower() in TEXT_SUFFIXES:
        return _read_csv(path)
    records = _records(path)
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = [[_as_text(record.get(name)) for name in header] for record in records]
    return Sheet(path, header, rows, list(range(1, len(rows) + 1)))


def listed_files(path: Path) -> list[Path]:
    """The files that a CSV file names, in its order. It need have no labels, and no header."""
    text = _read_text(path)
    delimiter, header, first_line = _find_header(text, path, ("input",))
    column, files = require_column(header, "input", path), []
    for line, cells in _rows(text, delimiter, path):
        if line >= first_line and cells != header:
            name = (*cells, *[""] * column)[column]
            if delimiter == _NO_DELIMITER:  # a spreadsheet may have added empty cells
                name = unguarded(name.rstrip("".join(_DELIMITERS) + " "))
            files.append(file_named(name, path, line))
    return files


def file_named(cell: str, sheet: Path, line: int) -> Path:
    if not cell:
        raise InputError(f"{sheet}, line {line} has no path")
    return sheet.parent / cell.replace("\\", "/")


def _read_csv(path: Path) -> Sheet:
    text = _read_text(path)
    delimiter, header, first_line = _find_header(text, path, ("input", "label"))
    # A spreadsheet gives every row as many cells as the widest, so a column may have no name.
    width = max(
        len(header), text.split("\n", first_line)[max(first_line - 2, 0)].count(delimiter) + 1
    )
    sheet = Sheet(path, header, [], [])
    for line, cells in _rows(text, delimiter, path):
        if line < first_line or cells == header:  # joined files repeat their header
            continue
        if len(cells) > width:
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells for {width} columns; "
                f"put quotes round a cell that holds {delimiter!r}"
            )
        sheet.rows.append([*cells, *[""] * len(header)][: len(header)])
        sheet.lines.append(line)
    return sheet


def _records(path: Path) -> list[Mapping[str, Any]]:
    with reading(path, RecursionError):
        if path.suffix.lower() == ".parquet":
            from pyarrow import parquet

            return parquet.read_table(path).to_pylist()
        text = _read_text(path)
        if path.suffix.lower() == ".jsonl":
            records = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            records = json.loads(text)
    if not (isinstance(records, list) and all(isinstance(each, dict) for each in records)):
        raise InputError(f"{path} is not a list of records, each with a file and a label")
    with reading(path, KeyError, TypeError, AttributeError):
        return [row for record in records for row in _task_rows(record)]


def _task_rows(record: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """A task of Label Studio's gives the rows of its CSV export: one for each annotation."""
    if not (isinstance(record.get("data"), dict) and "annotations" in record):
        return [record]
    rows = []
    for annotation in (each for each in record["annotations"] if not each.get("was_cancelled")):
        row = dict(record["data"])
        for result in annotation["result"]:
            value = result["value"]
            row |= {result.get("from_name", "choice"): value.get("choices", value.get("labels"))}
            row |= {"start": value["start"]} if "start" in value else {}
            row |= {"box": value["x"]} if "x" in value else {}
        rows.append(row)
    return rows or [record["data"]]


def _as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None or value != value else str(value).strip()  # NaN differs from itself


def _read_text(path: Path) -> str:
    with reading(path):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not in UTF-8; save it as CSV UTF-8") from None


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
    widest: tuple[str, list[str], int] | None = None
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
            has_file = any(Path(cell).suffix.lower() in KINDS for cell in cells)
            if not (is_sample or has_file) and len(cells) > len(closest):
                closest, widest = cells, (delimiter, cells, number + 1)
    if widest and len(closest) > 1:  # its columns have names of their own
        return widest
    wanted = " and ".join(map(repr, names))
    raise InputError(f"{path} has no header row, such as one with {wanted}")
