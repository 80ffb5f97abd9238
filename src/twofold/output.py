"""Results as text: JSON, aligned columns and CSV."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_FORMULA = re.compile(r"(?![-+]?[\d.]+(?:e[-+]?\d+)?\Z)\s*[-+=@]")


class Shown:
    """A result that a notebook shows as it hashes."""

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))


def json_line(result: Any) -> str:
    """A dataclass as one line of JSON."""
    return json.dumps(asdict(result))


def print_predictions(predictions: Iterable[Any], as_json: bool, top: int | None) -> int:
    """Print each as it comes, and return how many are errors. `top` adds so many classes to CSV."""
    failed = 0
    places = [f"{name}_{n + 1}" for n in range(top or 0) for name in ("label", "confidence")]
    header = [["path", "label", "confidence", *places, "error"]]
    for each in predictions:
        failed += each.error is not None
        if as_json:
            print(json.dumps({k: v for k, v in vars(each).items() if k != "error" or v}))
            continue
        ranked = [(each.label, each.confidence), *(each.probabilities.items() if top else ())]
        cells = (
            [""] * (2 + len(places))
            if each.error
            else [c for n, p in ranked for c in (n, f"{p:.4f}")]
        )
        sys.stdout.write(csv_text([*header, [each.path, *cells, each.error or ""]]))
        header = []
    return failed


def saved_in(out: Path, has_report: bool) -> str:
    return f"saved in {out}; open {out / 'report.html'}" if has_report else f"saved in {out}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(*table_lines(header, rows), sep="\n")


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned columns: the first to the left and the rest to the right."""
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in (header, *rows)
    ]


def csv_text(rows: Iterable[Iterable[str]]) -> str:
    """Rows in which no cell can act as a spreadsheet's formula."""
    lines = list[str]()
    guarded = ([f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in rows)
    # With its usual ending the writer quotes a carriage return too, which would start a new row.
    csv.writer(SimpleNamespace(write=lines.append)).writerows(guarded)
    text = "".join(f"{line[:-2]}\n" for line in lines)
    return text.encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8


def unguarded(cell: str) -> str:
    """The cell as it was before `csv_text` guarded it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
