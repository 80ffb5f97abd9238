"""From what the user names to the table of samples, or to the files to predict."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from twofold.console import say
from twofold.data.folders import is_image, read_folders, walk
from twofold.data.idx import read_idx
from twofold.data.table import Table
from twofold.errors import InputError, listing

StrPath = str | PathLike[str]


def read_table(data: StrPath) -> Table:
    """List the samples of a folder of class folders, or of MNIST's idx files."""
    root = Path(data)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder" if root.exists() else f"{root} does not exist")
    table = read_idx(root) or read_folders(root)
    if table.skipped:
        say(f"Left out, as not images in a class folder: {listing(table.skipped, 5)}")
    return table


def list_images(inputs: Iterable[StrPath]) -> list[Path]:
    """The named files, and the images below the named folders, in order."""
    images: list[Path] = []
    skipped = []
    for path in map(Path, inputs):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_dir():
            files = list(walk(path))
            if not any(map(is_image, files)):
                raise InputError(f"{path} holds no images")
            images += filter(is_image, files)
            skipped += [file for file in files if not is_image(file)]
        else:
            images.append(path)
    if skipped:
        say(f"Left out, as not images: {listing(skipped, 5)}")
    return images
