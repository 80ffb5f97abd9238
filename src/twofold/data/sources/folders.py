"""Class folders, with or without split folders."""

from collections.abc import Iterator
from pathlib import Path

from twofold.data.files import KINDS, sort_files, subfolders, visible, walk
from twofold.data.labels import require_one_spelling
from twofold.data.table import LeftOut, Sample, Table, as_label, split_named, split_within
from twofold.errors import InputError


def read_folders(root: Path) -> Table:
    """Read `root/CLASS/...` or `root/SPLIT/CLASS/...`."""
    splits = split_folders(root)
    strays: list[Path] = []
    if root not in splits.values():
        strays += (root / e.name for e in visible(root) if root / e.name not in splits.values())
    samples = [s for split, folder in splits.items() for s in class_files(folder, split, strays)]
    table = sort_files(samples, root)
    require_one_spelling((sample.label for sample in table.samples), "folders", root)
    table.left_out += [LeftOut(path, "not in a class folder") for path in strays]
    return table


def split_folders(root: Path) -> dict[str, Path]:
    """Each split's folder, with `train` first. Data without splits is all `train`."""
    folders = subfolders(root)
    named = [(split, folder) for folder in folders if (split := split_named(folder.name))]
    # Names such as `seg_train` count too, if there are two splits of them.
    worded = [(split, folder) for folder in folders if (split := split_within(folder.name))]
    named = worded if len({split for split, _ in named}) < 2 <= len(dict(worded)) else named
    # A folder of pictures of trains is a class. A split holds folders.
    if not any(subfolders(folder) for _, folder in named):
        if len(named) == len(folders) > 0:
            raise InputError(f"{folders[0]} has no class folders, so its files have no labels")
        return {"train": root} if len(named) < len(folders) else {}
    splits: dict[str, Path] = {}
    for split, folder in sorted(named, key=lambda pair: pair[0] != "train"):
        if split in splits:
            raise InputError(f"both {splits[split]} and {folder} name the {split} split")
        splits[split] = folder
    for other in folders if len(named) == 1 else ():
        if other != named[0][1] and any(file.suffix.lower() in KINDS for file in walk(other)):
            raise InputError(
                f"{named[0][1]} looks like a split and {other} does not. Rename the first if it is "
                "a class, or call the second train, val or test; or give the first alone"
            )
    return splits


def class_files(folder: Path, split: str, strays: list[Path]) -> Iterator[Sample]:
    """The files below each folder in `folder`. Those beside the folders go to `strays`."""
    for entry in visible(folder):
        if entry.is_dir():
            label = as_label(entry.name)
            yield from (Sample(file, label, split) for file in walk(folder / entry.name))
        else:
            strays.append(folder / entry.name)
