"""Results as text: JSON, aligned columns and CSV."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

_FORMULA = re.compile(r"(?![-+]?[\d.]+\Z)\s*[-+=@]")


def print_json(result: Any) -> None:
    """A dataclass as one line of JSON."""
    print(json.dumps(asdict(result)))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(*table_lines(header, rows), sep="\n")


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned columns: the first to the left and the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])
        for name, *cells in (header, *rows)
    ]


def print_csv_row(*cells: str) -> None:
    sys.stdout.write(csv_text([cells]))


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    """Rows in which no cell can act as a spreadsheet's formula."""
    text = io.StringIO()
    guarded = ([f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(guarded)
    return text.getvalue()


def unguarded(cell: str) -> str:
    """The cell as it was before `csv_text` guarded it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
