"""ImageNet with its validation images in one flat folder, and their labels in a file."""

import csv
import io
import re
import tarfile
from collections.abc import Callable
from pathlib import Path

from twofold.data.files import sort_files, subfolders, walk
from twofold.data.sources.folders import class_files
from twofold.data.table import LeftOut, Sample, Table, split_named
from twofold.errors import InputError, listing
from twofold.storage import reading

_VALIDATION_NAME = re.compile(r"ILSVRC2012_val_(\d{8})\b")
_DEVKIT, _TRUTH = "ILSVRC2012_devkit_t12", "ILSVRC2012_validation_ground_truth.txt"


def read_imagenet(root: Path) -> Table | None:
    """`root` holds `train` and the flat folder, directly or as Kaggle does, or is that folder."""
    base = kaggle if (kaggle := root / "ILSVRC" / "Data" / "CLS-LOC").is_dir() else root
    named = {_split_of(folder): folder for folder in subfolders(base)}
    flat = named.get("validation", base)
    if not any(flat.glob("ILSVRC2012_val_*")):
        return None
    labels, strays = _read_labels(flat), list[Path]()
    samples = list(class_files(named["train"], "train", strays)) if "train" in named else []
    for file in walk(flat):
        if not (match := _VALIDATION_NAME.match(file.name)):
            strays.append(file)
        elif int(match[1]) in labels:
            samples.append(Sample(file, labels[int(match[1])], "validation"))
        else:
            raise InputError(f"ImageNet's label file has no line for {file}")
    table = sort_files(samples, root)
    strays += [named["test"]] if "test" in named else []
    table.left_out += [LeftOut(path, "it has no label") for path in strays]
    return table


def _split_of(folder: Path) -> str | None:
    return split_named(folder.name.removeprefix("ILSVRC2012_img_"))


def _read_labels(flat: Path) -> dict[int, str]:
    """The WordNet id of each image by its number, from the first label file that is found."""
    readers: dict[str, Callable[[Path], dict[int, str]]] = {
        "LOC_val_solution.csv": _from_kaggle,
        "imagenet_2012_validation_synset_labels.txt": _from_lines,
        f"{_DEVKIT}/data/{_TRUTH}": _from_devkit,
        f"{_DEVKIT}.tar.gz": _from_devkit_archive,
        _TRUTH: _from_devkit,
    }
    for folder in (flat, *flat.absolute().parents[:4]):
        for name, read in readers.items():
            if (folder / name).is_file():
                with reading(folder / name, KeyError, IndexError, EOFError, tarfile.TarError):
                    return read(folder / name)
    raise InputError(
        f"{flat} holds ImageNet's validation images without their labels; put one of these beside "
        f"it: {listing(list(readers)[:4])}"
    )


def _from_kaggle(path: Path) -> dict[int, str]:
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    return {int(row["ImageId"][-8:]): row["PredictionString"].split()[0] for row in rows}


def _from_lines(path: Path) -> dict[int, str]:
    return dict(enumerate(path.read_text(encoding="utf-8-sig").split(), 1))


def _from_devkit(truth: Path) -> dict[int, str]:
    return _by_devkit_ids(truth.read_bytes(), truth.with_name("meta.mat").read_bytes())


def _from_devkit_archive(path: Path) -> dict[int, str]:
    with tarfile.open(path) as archive:
        files = (archive.extractfile(f"{_DEVKIT}/data/{name}") for name in (_TRUTH, "meta.mat"))
        return _by_devkit_ids(*(file.read() if file else b"" for file in files))


def _by_devkit_ids(truth: bytes, meta: bytes) -> dict[int, str]:
    """The devkit's ids are not in the order of the WordNet ids, so they need its table."""
    from scipy.io import loadmat

    synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
    names = {int(synset[0]): str(synset[1]) for synset in synsets}
    return {number: names[int(line)] for number, line in enumerate(truth.split(), 1)}
