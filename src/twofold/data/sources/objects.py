"""Data from Python: arrays with their labels, or a torch Dataset."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from twofold.console import say
from twofold.data.files import sort_files
from twofold.data.sources.columns import find_column, require_column
from twofold.data.table import SPLITS, LeftOut, Sample, Table, as_label, split_named
from twofold.errors import InputError, describe_unknown, require
from twofold.media import MODALITIES
from twofold.media.items import Member, Spool
from twofold.seeds import seeded_globally
from twofold.storage import as_path

_FORMS = "a path, (images, labels), (waveforms, rate, labels), a Dataset, or a mapping of splits"


def read_objects(data: Any) -> Table:
    """Each record is `(image, label)` or `(waveform, rate, label)`. Either input may be a path."""
    is_dataset = hasattr(data, "__getitem__") or isinstance(data, IterableDataset)
    require(is_dataset and not isinstance(data, np.ndarray | Tensor), "data", type(data), _FORMS)
    # A Dataset is read through once, since it may be slow, random, or unsafe to share.
    spool = None if isinstance(data, tuple) else Spool()
    names = _class_names(data)
    samples, unlabelled, kinds = [], [], set[str | None]()
    with seeded_globally(0, "dataset"):
        for number, record in enumerate(_records(data) if spool else _zipped(data)):
            try:
                thing, rate, value = _fields(record)
                kind, item = _item(thing, rate, number, spool)
                label, ties = _label(value, names), _split_and_group(record)
            except ValueError as error:
                raise InputError(f"sample {number}: {error}") from error
            kinds.add(kind)
            if label is None:
                unlabelled.append(LeftOut(item, "it has no label"))
            else:
                samples.append(Sample(item, label, *ties))
    if len(kinds) > 1:
        raise InputError("the samples must be all paths, all images or all sounds")
    kind = kinds.pop() if kinds else None
    table = Table(kind, samples) if kind else sort_files(samples, Path.cwd(), listed=True)
    table.order, table.left_out = names, table.left_out + unlabelled
    return table


def _zipped(data: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    require(len(data) in (2, 3), "data", f"a tuple of {len(data)}", _FORMS)
    inputs, *rate, labels = data
    if len(inputs) != len(labels):
        raise InputError(f"there are {len(inputs):,} inputs and {len(labels):,} labels")
    return ((thing, *rate, label) for thing, label in zip(inputs, labels, strict=True))


def _records(dataset: Any) -> Iterator[Any]:
    dataset = _untransformed(dataset)
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        return iter(dataset)
    return (dataset[index] for index in range(len(dataset)))


def _untransformed(dataset: Any) -> Any:
    """torchvision's data sets give their pictures as stored, and its folders give their files.
    A saved model would not apply their transforms when it predicts."""
    if isinstance(dataset, Subset):
        return Subset(_untransformed(dataset.dataset), dataset.indices)
    if isinstance(dataset, ConcatDataset):
        return ConcatDataset([_untransformed(part) for part in dataset.datasets])
    reader = getattr(type(dataset), "__getitem__", None)
    if not getattr(reader, "__module__", "").startswith("torchvision."):
        return dataset
    dataset = copy.copy(dataset)
    if dataset.transform is not None:
        say("The data set's transform is not used: the recipe scales and augments the images")
        dataset.transform = None
    if getattr(getattr(dataset, "loader", None), "__name__", "") == "default_loader":
        dataset.loader = Path
    return dataset


def _class_names(data: Any) -> list[str]:
    if isinstance(data, Subset):
        return _class_names(data.dataset)
    if isinstance(data, ConcatDataset):
        first, *rest = map(_class_names, data.datasets)
        if any(names != first for names in rest):
            raise InputError("the joined data sets number their classes differently")
        return first
    if getattr(data, "target_transform", None):
        return []
    features = getattr(data, "features", None)  # as Hugging Face's have
    label = features.get("label") if isinstance(features, Mapping) else None
    names = getattr(data, "wnids", None) or getattr(data, "classes", getattr(label, "names", []))
    return [as_label(str(name)) for name in names] if isinstance(names, Sequence) else []


def _fields(record: Any) -> tuple[Any, int | None, Any]:
    if isinstance(record, Mapping):
        keys = list(record)
        thing, label = (record[keys[require_column(keys, r, "it")]] for r in ("input", "label"))
        is_sound = isinstance(thing, Mapping)
        return (thing["array"], thing["sampling_rate"], label) if is_sound else (thing, None, label)
    if not isinstance(record, tuple | list) or len(record) < 2:
        raise ValueError("a Dataset must give (image, label) or (waveform, rate, label)")
    is_wave = np.ndim(record[0]) in (1, 2) if isinstance(record[0], np.ndarray | Tensor) else False
    if (
        len(record) > 2
        and is_wave
        and isinstance(record[1], int | np.integer)
        and record[1] >= 1000
    ):
        return record[0], int(record[1]), record[2]
    return record[0], None, record[1]


def _split_and_group(record: Any) -> tuple[str, str]:
    keys = list(record) if isinstance(record, Mapping) else []
    split, group = (find_column(keys, role, "it") for role in ("split", "group"))
    name = "train" if split is None else str(record[keys[split]])
    if not (known := split_named(name)):
        raise ValueError(describe_unknown("split", name, SPLITS))
    return known, "" if group is None else _label(record[keys[group]], ()) or ""


def _item(
    thing: Any, rate: int | None, number: int, spool: Spool | None
) -> tuple[str | None, Path | Member]:
    if isinstance(thing, str | PathLike):
        return None, as_path(thing, "a sample")
    modality = next((each for each in MODALITIES.values() if each.takes(thing, rate)), None)
    if modality is None:
        raise ValueError(f"a {type(thing).__name__} has no rate")
    convert = partial(modality().content_of, thing, rate)
    content = convert()  # now, so that a wrong shape or range is refused before any work
    member = Member("sample", number, spool.keep(content) if spool else convert)
    return modality.kind, member


def _label(value: Any, names: Sequence[str]) -> str | None:
    if isinstance(value, np.ndarray | np.generic | Tensor):
        if np.prod(value.shape) != 1:
            raise ValueError("a label must be one name or number; for one-hot rows, take argmax")
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value != value or value == "":  # NaN is not equal to itself
        return None
    if not isinstance(value, str | int):
        raise ValueError(f"a label must be a name or a whole number, not {value!r}")
    if names and isinstance(value, int):
        if value >= len(names):
            raise ValueError(f"its label is {value}, and there are {len(names)} classes")
        return names[value] if value >= 0 else None
    return as_label(str(value))
