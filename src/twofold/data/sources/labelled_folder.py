"""Where a folder's labels are: in its subfolders' names, in tables, or in its files' names."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from twofold.data.files import sort_files, subfolders, walk
from twofold.data.labels import require_one_spelling
from twofold.data.sources.columns import ambiguous_labels, candidates
from twofold.data.sources.file_index import FileIndex, split_of_sheet
from twofold.data.sources.folders import read_folders
from twofold.data.sources.manifest import Manifest
from twofold.data.sources.sheets import SHEET_SUFFIXES, read_sheet
from twofold.data.table import LeftOut, Sample, Table, as_label, split_named, split_within
from twofold.errors import InputError, listing
from twofold.media.items import Item

FOLDER, FILENAME = "folder", "filename"
"""As `--label-column`, these take the labels from those names."""

_CONTAINERS = re.compile(
    r"images?|imgs?|photos|pictures|audio|wavs?|clips|sounds|recordings|files|data|dataset|upload|"
    r"parts?|fold|folder|batch|chunk|shard|set|meta|metadata|unlabell?ed|pred|predict|predictions?"
)
_NAME = re.compile(r"(\D*[^\W\d_])[-_. ]*\(?\d+\)?")
"""A label and a number, as in `cat.0` or `great_pyrenees_12`."""
_DEVICE_NAMES = re.compile(
    r"(img|image|pic|pict|photo|dsc.?|p|pxl|dji|gopr|mvimg|scan|frame|file|sample|clip|rec|"
    r"recording|audio|track|screenshot|untitled|train|test|val)s?",
    re.IGNORECASE,
)
_OUR_FILES = "split.csv", "left_out.csv", "likely_wrong_labels.csv", "model.json", "metrics.json"
_FACTS_OF_FILES = re.compile(
    r"width|height|size|channels|mode|format|rate|licen[cs]e|source|url|author|photographer|date"
)
_MOST_TABLES = 12
"""In one folder. More are a note for each sample."""


def read_labelled_folder(root: Path, chosen: str | None) -> Table:
    index = FileIndex(root)
    if chosen == FOLDER:
        return read_folders(root)
    if chosen == FILENAME:
        if not (table := _by_file_names(index)):
            raise InputError(f"the files of {root} are not named by class, as cat.1.jpg is")
        return table
    manifests, faults = _manifests(index)
    try:
        folders = read_folders(root)
    except InputError as error:
        folders, faults = Table("image", [], root=root), [*faults, error]
    classes = folders.classes(None)
    if chosen is None and len(classes) > 1 and not all(map(_is_container, classes)):
        return _folders_or_tables(folders, manifests, index)
    if manifests:
        return _by_tables(manifests, index, chosen)
    if chosen is not None:
        raise faults[0] if faults else InputError(f"{root} has no table with a column {chosen!r}")
    if all(map(_is_container, classes)) and (table := _by_file_names(index)):
        return table
    if faults:
        raise faults[0]
    tables = [file for file in walk(root) if _may_hold_labels(file)] if len(classes) > 1 else []
    if tables or (len(classes) > 1 and any(map(_split_of_folder, classes))):
        remedy = (
            f"give {listing(tables, 3)} as a CSV file of paths and labels, or " if tables else ""
        )
        raise InputError(
            f"{root} has no class folders, only {listing(classes)}, and no table of labels that "
            f"can be read; {remedy}use --label-column {FOLDER} if those are classes"
        )
    return folders


def _may_hold_labels(file: Path) -> bool:
    if file.name in _OUR_FILES:
        return False
    if file.suffix.lower() == ".txt":
        return not file.name.lower().startswith(("readme", "licen"))
    return file.suffix.lower() in (*SHEET_SUFFIXES, ".xlsx", ".xls", ".ods")


def _manifests(index: FileIndex) -> tuple[list[Manifest], list[InputError]]:
    """The tables in the folder and its subfolders that name its files, and why others do not."""
    inner = subfolders(index.root)
    manifests, faults = [], []
    for folder in [index.root, *(inner if len(inner) <= 100 else ())]:
        names = os.listdir(folder)  # noqa: PTH208  # which is several times as fast
        sheets = [n for n in names if n.lower().endswith(SHEET_SUFFIXES) and n[0] != "."]
        ours = _OUR_FILES if "trained_on.safetensors" in names else ()
        for name in sorted(sheets) if len(sheets) <= _MOST_TABLES else ():
            if name in ours or "submission" in name.lower() or name.lower().endswith(".txt"):
                continue
            try:
                manifest = Manifest(sheet := read_sheet(folder / name), index)
                is_our_answer = sheet.header[:3] == ["path", "label", "confidence"]
                if not (is_our_answer and sheet.header[-1] == "error"):
                    manifests.append(manifest)
            except InputError as error:
                if not name.lower().endswith(".json"):  # most are settings
                    faults.append(error)
    return manifests, faults


def _folders_or_tables(folders: Table, manifests: list[Manifest], index: FileIndex) -> Table:
    """The subfolders' names may be classes. Tables outrank them if they name other labels."""
    groups, outranking = dict[Item, str](), []
    for manifest in manifests:
        try:
            files = manifest.files()
        except InputError:  # bare names that recur in each class folder
            continue
        if _outranks(manifest, files, folders):
            outranking.append(manifest)
        if len(candidates(manifest.sheet.header, "group")) == 1:
            groups |= dict(zip(files, manifest.groups(), strict=True))
    if outranking:
        return _by_tables(outranking, index, None)
    if groups:
        samples = [s._replace(group=groups.get(s.item, "")) for s in folders.samples]
        return replace(folders, samples=samples)
    return folders


def _outranks(manifest: Manifest, files: list[Path], folders: Table) -> bool:
    """Whether the table has other labels than the folders. Raises if only the user can tell."""
    sheet, classes = manifest.sheet, folders.classes(None)
    folder_of = {sample.item: sample.label for sample in folders.samples}
    own = {row: folder_of[file] for row, file in enumerate(files) if file in folder_of}
    covers_most = 2 * len(own) > len(folders.rows("train"))
    is_named = len(candidates(sheet.header, "label")) == 1
    places = (n for n in manifest.others if not _FACTS_OF_FILES.search(sheet.header[n].lower()))
    columns = [[as_label(sheet.rows[row][place]) for row in own] for place in places]
    if not own or (not is_named and any(_says_the_same(c, [*own.values()]) for c in columns)):
        return False
    if not manifest.names_its_labels:
        if covers_most and any(1 < len(set(column)) <= len(column) / 2 for column in columns):
            others = f"; or {FOLDER!r} for the classes {listing(classes, 4)}"
            raise ambiguous_labels(sheet.header, manifest.path, others)
        return False
    # Bare numbers that fit a few files are more likely the classes' own, in a list of those.
    has_paths = any(len(Path(cell).parts) > 1 for cell in sheet.column(manifest.input))
    if not (covers_most or (is_named and has_paths)):
        return False
    labels = manifest.labels(None)
    differing = [row for row in own if labels[row].casefold() not in ("", own[row].casefold())]
    are_others = set(classes).isdisjoint(labels)
    if differing and covers_most and not are_others:
        raise InputError(
            f"{manifest.path} and the folders disagree on {len(differing):,} labels, such as that "
            f"of {folders.name(files[differing[0]])}. Give the table as the data, or keep the "
            f"folders' labels with --label-column {FOLDER}"
        )
    return bool(differing) and are_others


def _says_the_same(cells: list[str], labels: list[str]) -> bool:
    return len(set(cells)) == len(set(labels)) == len(set(zip(cells, labels, strict=True)))


def _by_tables(manifests: list[Manifest], index: FileIndex, chosen: str | None) -> Table:
    """One table, or one for each split or folder. One without labels lists files to predict."""
    root, labelled = index.root, [m for m in manifests if m.names_its_labels]
    if chosen:
        labelled = [m for m in manifests if chosen.lower() in map(str.lower, m.sheet.header)]
    manifests = labelled or [m for m in manifests if m.others] or manifests
    parts: dict[tuple[Path, str], Table] = {}
    for manifest in manifests:
        split = (split_of_sheet(manifest.path, root) if manifests[1:] else None) or "train"
        part = manifest.table(chosen, split)
        if not (manifests[1:] or candidates(manifest.sheet.header, "split")):
            part = _split_by_folder(part)
        if set(parts.setdefault((manifest.path.parent, split), part).samples) != set(part.samples):
            names = listing(str(m.path.relative_to(root)) for m in manifests)
            raise InputError(f"{root} has tables that differ; give one of its {names}")
    tables = [part for _, part in sorted(parts.items(), key=lambda pair: pair[0][1] != "train")]
    kind = max(tables, key=lambda part: len(part.samples)).kind
    table = Table(kind, [sample for part in tables for sample in part.samples], root=root)
    table.left_out = [entry for part in tables for entry in part.left_out]
    require_one_spelling((sample.label for sample in table.samples), "labels", root)
    listed = {item for item, *_ in (*table.samples, *table.left_out)}
    table.left_out += [
        LeftOut(f, "no table gives it a label") for f in index.files if f not in listed
    ]
    table.notes.append(f"The labels are those of {listing(m.path for m in manifests)}")
    return table


def _split_by_folder(table: Table) -> Table:
    """One table may label the files of `train/` and of `test/`."""
    tops = (table.name(sample.item).partition("/")[0] for sample in table.samples)
    splits = list(map(split_named, tops))
    if "train" not in splits or None in splits:
        return table
    pairs = zip(table.samples, splits, strict=True)
    return replace(table, samples=[sample._replace(split=str(split)) for sample, split in pairs])


def _by_file_names(index: FileIndex) -> Table | None:
    """Names such as `cat.0.jpg`. Those that a camera or a counter gives are no labels."""
    samples, unlabelled = [], []
    named: dict[Path, list[bool]] = defaultdict(list)
    for file in index.files:
        match = _NAME.fullmatch(as_label(file.stem))
        label = match[1] if match and not _DEVICE_NAMES.fullmatch(match[1]) else None
        split = (
            _split_of_folder(file.relative_to(index.root).parts[0])
            if file.parent != index.root
            else None
        )
        named[file.parent].append(bool(label))
        if label:
            samples.append(Sample(file, label, split or "train"))
        else:
            unlabelled.append(LeftOut(file, "its name has no label"))
    counts = Counter(sample.label for sample in samples if sample.split == "train")
    is_even = all(sum(each) >= 0.9 * len(each) or not any(each) for each in named.values())
    if len(counts) < 2 or counts.total() < 2 * len(counts) or not is_even:
        return None
    require_one_spelling((sample.label for sample in samples), "labels", index.root)
    table = sort_files(sorted(samples, key=lambda sample: sample.split != "train"), index.root)
    table.left_out += unlabelled
    table.notes.append(f"The labels are those in the files' names: {listing(counts)}")
    return table


def _split_of_folder(name: str) -> str | None:
    return split_within(re.sub(r"\d+", " ", name))


def _is_container(name: str) -> bool:
    """Whether a folder's name says what it holds, and not which class."""
    words = re.findall(r"[a-z]+", name.lower())
    if words and all(_CONTAINERS.fullmatch(word) or split_within(word) for word in words):
        return True
    return bool(re.search(r"(^|[-_. ])(part|fold|batch|chunk|shard)[-_. ]?\d+$", name.lower()))
