"""Results as text on standard output."""

import csv
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any


def print_json(result: Any) -> None:
    """A dataclass as one line of JSON."""
    print(json.dumps(asdict(result)))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns: the first to the left and the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    for name, *cells in (header, *rows):
        print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ")


def print_csv_row(*cells: str) -> None:
    """A row in which no cell can act as a spreadsheet's formula."""
    formula = re.compile(r"(?![-+]?[\d.]+\Z)\s*[-+=@]")
    safe = [f"'{cell}" if formula.match(cell) else cell for cell in cells]
    csv.writer(sys.stdout, lineterminator="\n").writerow(safe)
