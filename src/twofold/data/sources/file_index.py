"""Finding the files that a table names by an id, or by a path on another machine."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from twofold.data.files import KINDS, walk
from twofold.data.table import as_label, split_within


class FileIndex:
    """The pictures and sounds below a folder, which is listed when first needed."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        return [file for file in walk(self.root) if file.suffix.lower() in KINDS]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in self.files:
            for name in (file.name, file.stem):
                found[as_label(name)].append(file)
        return found

    def matches(self, cell: str, sheet: Path) -> list[Path]:
        """The files that fit the cell best. More than one means that it is ambiguous."""
        cell = as_label(cell.replace("\\", "/"))
        if "?d=" in cell or "://" in cell:  # an address, as Label Studio gives for local files
            cell = unquote(cell.rpartition("?d=")[2].partition("?")[0])
        wanted = PurePosixPath(cell)
        found = self._by_name.get(wanted.name, [])
        if len(found) < 2:
            return found
        split = split_of_sheet(sheet, self.root) or "train"

        def fit(file: Path) -> tuple[int, bool, bool]:
            pairs = zip(file.parent.parts[::-1], wanted.parent.parts[::-1], strict=False)
            shared = next((n for n, (a, b) in enumerate([*pairs, (0, 1)]) if a != b), 0)
            folders = file.parent.relative_to(self.root).parts
            return shared, file.is_relative_to(sheet.parent), split in map(split_within, folders)

        fits = list(map(fit, found))
        best = max(fits)
        return [file for file, own in zip(found, fits, strict=True) if own == best]

    def has_namesake(self, file: Path) -> bool:
        return len(self._by_name.get(as_label(file.name), ())) > 1

    def share_found(self, cells: Sequence[str], sheet: Path) -> float:
        """The share of these cells that each name another file."""
        return len({tuple(self.matches(cell, sheet)) for cell in cells} - {()}) / max(len(cells), 1)


def split_of_sheet(sheet: Path, root: Path) -> str | None:
    """As the table's name says, or else its folder's."""
    return split_within(sheet.stem) or (
        split_within(sheet.parent.name) if sheet.parent != root else None
    )
