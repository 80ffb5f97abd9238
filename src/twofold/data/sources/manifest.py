"""A table of files and their labels."""

from collections import Counter
from pathlib import Path

from twofold.data.files import KINDS, sort_files
from twofold.data.labels import (
    ONE_LABEL,
    require_no_tags,
    require_one_label_a_file,
    require_one_spelling,
)
from twofold.data.sources.columns import (
    ambiguous_labels,
    candidates,
    find_column,
    label_column,
    plain,
    require_whole_files,
)
from twofold.data.sources.file_index import FileIndex
from twofold.data.sources.sheets import Sheet, file_named, read_sheet
from twofold.data.table import SPLITS, UNUSED, LeftOut, Sample, Table, as_label, split_named
from twofold.errors import InputError, describe_unknown, listing
from twofold.media.items import spread

_LOOKS = 40
_YES, _NO = ("1", "1.0", "true"), ("0", "0.0", "false", "")
_ROW_NUMBERS = "", "index", "unnamed0"
_BOOKKEEPING = (
    *_ROW_NUMBERS,
    "id",
    "annotationid",
    "annotator",
    "leadtime",
    "createdat",
    "updatedat",
)


def read_manifest(path: Path, chosen: str | None = None) -> Table:
    """Cells are text. `chosen` names the column of labels."""
    return Manifest(read_sheet(path), FileIndex(path.parent)).table(chosen)


class Manifest:
    """A sheet, with the column that names files. It is refused if it has none."""

    def __init__(self, sheet: Sheet, index: FileIndex) -> None:
        self.sheet, self.index, self.path = sheet, index, sheet.path
        named = find_column(sheet.header, "input", sheet.path)
        self.input = self._column_of_files() if named is None else named
        first = sheet.header[self.input]
        if named is None and len(sheet.header) == 2 and index.matches(first, self.path):
            header = ["path", "label"][:: -1 if self.input else 1]  # it had none
            self.sheet = Sheet(self.path, header, [sheet.header, *sheet.rows], [1, *sheet.lines])

    @property
    def others(self) -> list[int]:
        """The places of the columns that could hold the labels."""
        header = self.sheet.header
        taken = {self.input, *candidates(header, "split"), *candidates(header, "group")}
        places = (place for place, name in enumerate(header) if plain(name) not in _BOOKKEEPING)
        return [place for place in places if place not in taken]

    @property
    def names_its_labels(self) -> bool:
        return bool(candidates(self.sheet.header, "label")) or self._is_one_hot

    def files(self) -> list[Path]:
        """Each row's file. Paths start from the sheet's folder; but where most lead nowhere, the
        files are looked up by name."""
        cells = self.sheet.column(self.input)
        pairs = zip(cells, self.sheet.lines, strict=True)
        direct = [file_named(cell, self.path, line) for cell, line in pairs]
        some = spread(direct, _LOOKS)
        if 2 * sum(map(Path.is_file, some)) > len(some):
            return direct
        found = []
        for cell, line, file in zip(cells, self.sheet.lines, direct, strict=True):
            matches = [file] if file.is_file() else self.index.matches(cell, self.path)
            if len(matches) > 1:
                raise InputError(
                    f"{self.path}, line {line}: {cell!r} could be any of {listing(matches, 3)}; "
                    "give whole paths"
                )
            found.append(matches[0] if matches else file)
        # Where two folders number their files alike, the table is for only one of them.
        shared = [file.parent for file in found if self.index.has_namesake(file)]
        if len(set(shared)) == 1 and 2 * len(shared) > len(found):
            found = [f if f.parent == shared[0] else d for f, d in zip(found, direct, strict=True)]
        # A missing `cat/1.jpg` is not the `dog/1.jpg` that another row names.
        claims = Counter(file for file, _ in set(zip(found, direct, strict=True)))
        return [
            file if claims[file] == 1 or file.as_posix().endswith(f"/{cell}") else own
            for cell, file, own in zip(cells, found, direct, strict=True)
        ]

    def labels(self, chosen: str | None) -> list[str]:
        header, others = self.sheet.header, self.others
        if (place := label_column(header, chosen, self.path)) is None:
            if self._is_one_hot:
                return self._from_one_hot()
            if len(others) != 1 or _is_free_text(self.sheet.column(others[0])):
                raise ambiguous_labels(header, self.path)
            (place,) = others
        labels = list(map(as_label, self.sheet.column(place)))
        if chosen is None:
            require_no_tags(labels, self.path, header[place])
        return labels

    def groups(self) -> list[str]:
        place = find_column(self.sheet.header, "group", self.path)
        cells = [""] * len(self.sheet.rows) if place is None else self.sheet.column(place)
        require_one_spelling(cells, "groups", self.path)
        return list(map(as_label, cells))

    def table(self, chosen: str | None, split: str = "train") -> Table:
        """`split` is that of every row, unless a column says otherwise."""
        sheet, labels = self.sheet, self.labels(chosen)
        require_whole_files(
            [n for p, n in enumerate(sheet.header) if any(sheet.column(p))], self.path
        )
        require_one_spelling(labels, "labels", self.path)
        place = find_column(sheet.header, "split", self.path)
        splits = [split] * len(labels) if place is None else sheet.column(place)
        samples, unlabelled = [], []
        columns = self.files(), labels, splits, self.groups(), sheet.lines
        for file, label, part, group, line in zip(*columns, strict=True):
            if not label:
                unlabelled.append(LeftOut(file, "it has no label"))
            elif known := split_named(part):
                samples.append(Sample(file, label, known, group))
            elif part != UNUSED:
                fault = describe_unknown("split", part, SPLITS)
                raise InputError(f"{self.path}, line {line}: {fault}")
        require_one_label_a_file((sample[:2] for sample in samples), self.path)
        table = sort_files(samples, self.index.root, listed=True)
        table.left_out += unlabelled
        return table

    def _column_of_files(self) -> int:
        header, shares = self.sheet.header, {}
        for place in set(range(len(header))) - set(candidates(header, "label")):
            cells = spread(self.sheet.column(place), _LOOKS)
            has_suffixes = any(Path(cell).suffix.lower() in KINDS for cell in cells)
            if share := has_suffixes + self.index.share_found(cells, self.path):
                # Row numbers may happen to be the files' names too.
                shares[place] = round(share, 1), plain(header[place]) not in _ROW_NUMBERS
        best = [place for place, share in shares.items() if share == max(shares.values())]
        if len(best) != 1 or shares[best[0]][0] < 0.5:
            raise InputError(
                f"{self.path} has no column 'path', nor one other that names the files; "
                f"its columns are {listing(map(repr, header), 20)}"
            )
        return best[0]

    @property
    def _is_one_hot(self) -> bool:
        others = self.others
        cells = (row[place].lower() for row in self.sheet.rows for place in others)
        return len(others) > 1 and all(cell in _YES + _NO for cell in cells)

    def _from_one_hot(self) -> list[str]:
        """A column a class, as Roboflow writes them."""
        names = {n: as_label(self.sheet.header[n]) for n in self.others}
        names = {place: name for place, name in names.items() if name != "Unlabeled"}
        labels = []
        for row, line in zip(self.sheet.rows, self.sheet.lines, strict=True):
            tags = [name for place, name in names.items() if row[place].lower() in _YES]
            if len(tags) > 1:
                raise InputError(
                    f"{self.path}, line {line} has several tags ({listing(tags)}), and "
                    f"{ONE_LABEL}. To learn one of them as yes or no, give it as --label-column"
                )
            labels.append(tags[0] if tags else "")
        return labels


def _is_free_text(cells: list[str]) -> bool:
    """Such as captions, which are nearly all different."""
    return len(cells) >= 8 and len(set(cells)) > 0.9 * len(cells) and not cells[0][:1].isdigit()
