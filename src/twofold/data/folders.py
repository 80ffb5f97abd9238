"""Class folders of images, with or without split folders."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from twofold.data.table import Sample, Table
from twofold.errors import InputError, listing

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
    | {".pgm", ".ppm"}
)
SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    clutter = ("__MACOSX", "Thumbs.db", "desktop.ini")
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name not in clutter]
    return sorted(kept, key=lambda entry: entry.name)


def _subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _visible(folder) if entry.is_dir()]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `folder` that is not hidden, by name. Follows links, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from walk(folder / entry.name, (*above, real))
        else:
            yield folder / entry.name


def read_folders(root: Path) -> Table:
    """Read `root/CLASS/...` or `root/SPLIT/CLASS/...`."""
    table = Table({})
    for split, folder in _split_folders(root, table).items():
        samples = _read_classes(folder, table)
        if samples:
            table.splits[split] = samples
    if not table.splits:
        found = f"; it holds {listing(table.skipped, 3)}" if table.skipped else ""
        raise InputError(
            f"{root} has no images in class folders (such as cat/1.jpg or train/cat/1.jpg) "
            f"and no MNIST idx files{found}"
        )
    return table


def _split_folders(root: Path, table: Table) -> dict[str, Path]:
    folders = _subfolders(root)
    # A folder of pictures of trains is a class. A split holds folders.
    named = [f for f in folders if f.name.lower() in SPLIT_FOLDERS]
    if not any(_subfolders(folder) for folder in named):
        if named and named == folders:
            raise InputError(f"{named[0]} has no class folders, so its images have no labels")
        return {"train": root}
    splits: dict[str, Path] = {}
    for folder in named:
        split = SPLIT_FOLDERS[folder.name.lower()]
        if split in splits:
            raise InputError(f"both {splits[split]} and {folder} name the {split} split")
        splits[split] = folder
    table.skipped += [folder for folder in folders if folder not in named]
    return splits


def _read_classes(folder: Path, table: Table) -> list[Sample]:
    samples = []
    for entry in _visible(folder):
        path = folder / entry.name
        if not entry.is_dir():
            table.skipped.append(path)
            continue
        # macOS stores accents apart from their letters, and other systems do not.
        label = unicodedata.normalize("NFC", entry.name)
        for file in walk(path):
            if is_image(file):
                samples.append(Sample(file, label))
            else:
                table.skipped.append(file)
    return samples
