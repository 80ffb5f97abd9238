"""CIFAR-10 and CIFAR-100, in their binary and their Python form."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from twofold.data.table import Sample, Table
from twofold.errors import InputError
from twofold.media.items import Member, Pixels
from twofold.storage import reading

_PIXELS = 3 * 32 * 32
_TEN = {"train": "data_batch_[1-5]", "test": "test_batch"}
_HUNDRED = {"train": "train", "test": "test"}
# The official folder, its file of class names, and its files by split.
_FORMS = {
    "cifar-10-batches-bin": ("batches.meta.txt", {s: f"{p}.bin" for s, p in _TEN.items()}),
    "cifar-100-binary": ("fine_label_names.txt", {s: f"{p}.bin" for s, p in _HUNDRED.items()}),
    "cifar-10-batches-py": ("batches.meta", _TEN),
    "cifar-100-python": ("meta", _HUNDRED),
}


def read_cifar(root: Path) -> Table | None:
    """Read the files in `root`, or in their official folder under it. None if there are none."""
    found = [
        (folder, names_file, files)
        for official, (names_file, patterns) in _FORMS.items()
        for folder in (root, root / official)
        if (files := [(s, f) for s in patterns for f in _files(folder, patterns[s])])
    ]
    if not found:
        return None
    if len(found) > 1:
        raise InputError(
            f"{root} holds several forms of CIFAR; give {found[0][0]} or {found[1][0]}"
        )
    folder, names_file, files = found[0]
    is_binary = names_file.endswith(".txt")
    with reading(folder / names_file, *_FAULTS):
        if is_binary:
            names = (folder / names_file).read_text(encoding="utf-8-sig").split()
        else:
            names = _either(_unpickle(folder / names_file), "fine_label_names", "label_names")
    table = Table("image", [], order=names, root=root)
    for split, file in files:
        with reading(file, *_FAULTS):
            labels, planes = _binary(file) if is_binary else _python(file)
            pictures = planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            if not all(0 <= label < len(names) for label in labels):
                raise ValueError(f"it has labels that {names_file} does not name")
            table.samples += (
                Sample(Member(file.name, number, pixels), names[label], split)
                for number, (label, pixels) in enumerate(zip(labels, pictures, strict=True))
            )
    return table


def _files(folder: Path, pattern: str) -> Iterator[Path]:
    return filter(Path.is_file, sorted(folder.glob(pattern)))


def _binary(file: Path) -> tuple[list[int], Pixels]:
    """A record is a label and the pixels. In CIFAR-100, a coarse label comes before that."""
    label_bytes = 1 if "batch" in file.name else 2
    content = np.fromfile(file, np.uint8)
    if len(content) % (label_bytes + _PIXELS):
        raise ValueError("it ends within a record")
    records = content.reshape(-1, label_bytes + _PIXELS)
    return records[:, label_bytes - 1].tolist(), records[:, label_bytes:]


def _python(file: Path) -> tuple[list[int], Pixels]:
    batch = _unpickle(file)
    return _either(batch, "fine_labels", "labels"), np.frombuffer(batch["data"].content, np.uint8)


def _either(table: dict[str, Any], key: str, other: str) -> Any:
    return table[key if key in table else other]


def _unpickle(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        table = _Unpickler(stream, encoding="latin1").load()
    return {_text(key): value for key, value in table.items()}


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


class _Array:
    """Stands in for a pickled NumPy array or its type, and keeps only the bytes."""

    def __init__(self, content: Any = b"", *_: object) -> None:
        self.content = content

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.content = _latin1(state[-1]) if isinstance(state[-1], str) else state[-1]


def _latin1(text: str, *_: object) -> bytes:
    return text.encode("latin1")


class _Unpickler(pickle.Unpickler):
    """Imports nothing, so a file cannot make it run code."""

    def find_class(self, module: str, name: str) -> Callable[..., Any]:
        in_numpy = module.partition(".")[0] == "numpy"
        if in_numpy and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Array
        if (module, name) == ("_codecs", "encode"):
            return _latin1
        raise ValueError(f"it asks to run {module}.{name}, which CIFAR's files do not")


_FAULTS = pickle.UnpicklingError, EOFError, KeyError, IndexError, TypeError, AttributeError
