"""Paths as users give them, typed settings from plain data, and files written whole."""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from twofold.errors import InputError, WriteError, describe_unknown, require
from twofold.output import csv_text

StrPath = str | os.PathLike[str]


def as_path(given: object, name: str) -> Path:
    """With `~` as a shell reads it, unless something of that very name is there."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a path, not a {type(given).__name__}")
    # Path's own would raise for a name such as `~draft.jpg`, and take `./~` for home.
    return Path(given if os.path.lexists(given) else os.path.expanduser(given))  # noqa: PTH111


Settings = TypeVar("Settings")

FORMAT_VERSION = 6
"""Of the run folder as a whole. Each version only adds keys and files to the one before."""

STRICT = {"extra": "forbid", "strict": True, "allow_inf_nan": False}
"""As a dataclass's `__pydantic_config__`, this also governs the dataclasses inside it."""

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def from_plain(kind: type[Settings], plain: object, source: object) -> Settings:
    """Build nested dataclasses. The error names `source` and each key at fault."""
    try:
        # As JSON, where strict mode lets a table be a dataclass and a list a tuple.
        return _adapter(kind).validate_json(json.dumps(plain, default=str))
    except ValidationError as error:
        faults = "; ".join(_describe(kind, fault) for fault in error.errors())
        raise InputError(f"{source}: {faults}") from None


def to_plain(settings: object) -> dict[str, Any]:
    """The inverse of `from_plain`. What is None is left out, since TOML cannot say it."""
    return _adapter(type(settings)).dump_python(settings, mode="json", exclude_none=True)


def _describe(kind: type, fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "unexpected_keyword_argument":
        tables = fault["loc"][:-1]
        for table in tables:
            hint = get_type_hints(kind)[table]
            kind = next(filter(dataclasses.is_dataclass, (hint, *get_args(hint))))  # type: ignore[assignment]
        known = [".".join([*tables, field.name]) for field in dataclasses.fields(kind)]
        return describe_unknown("key", key, known)
    if fault["type"] == "value_error":  # from a dataclass's own checks, which begin with the name
        return f"{key}.{fault['ctx']['error']}".lstrip(".")
    if fault["type"] == "missing":
        return f"{key} is missing"
    return f"{key} {fault['msg'].removeprefix('Input ')}, not {fault['input']!r}".lstrip()


def write_whole(path: Path, content: bytes) -> None:
    """Replace the file in one step, so that a lost process or machine leaves the old or the new."""
    partial = partial_of(path)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        kept = "; the one saved before is intact" if path.is_file() else ""
        raise WriteError(f"cannot write {path}: {error.strerror}{kept}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def free_path(file: object, suffix: str, overwrite: bool) -> Path:
    """Refuse, before any work, a file that cannot be written or that would replace another."""
    path = as_path(file, "file")
    require(
        path.suffix.lower() == suffix, "the file's name", str(path), f"one that ends in {suffix}"
    )
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if path.is_dir():
        raise InputError(f"{path} is a folder")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists; use --overwrite to replace it, or another name")
    return path


def partial_of(path: Path) -> Path:
    """Where a file lies while it is written."""
    return path.with_name(f".{path.name}.partial")


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: object = None) -> None:
    """Write a safetensors file, with `notes` as JSON in its header."""
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    places = Counter(tensor.untyped_storage().data_ptr() for tensor in dense.values())
    for name, tensor in dense.items():  # safetensors refuses a weight that has two names
        if places[tensor.untyped_storage().data_ptr()] > 1:
            dense[name] = tensor.clone()
    write_whole(path, save(dense, None if notes is None else {"notes": json.dumps(notes)}))


def read_header(path: Path) -> tuple[list[str], Any]:
    """The tensors' names and the notes, without reading the tensors."""
    with reading(path), safe_open(path, "pt") as file:
        return file.keys(), json.loads((file.metadata() or {}).get("notes", "null"))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the notes of `write_tensors`."""
    with reading(path), safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return tensors, json.loads((file.metadata() or {}).get("notes", "null"))


def write_json(path: Path, plain: object) -> None:
    write_whole(path, to_json(plain, indent=2) + b"\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    write_whole(path, csv_text(chain([header], rows)).encode())


def check_version(plain: object, path: Path) -> None:
    """Refuse stored data that this release cannot read."""
    version = plain.get("format_version") if isinstance(plain, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} was not written by twofold: it has no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade twofold"
        )


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turn a failure to read or parse `path` into an error that names it."""
    faults += OSError, ValueError, SafetensorError
    try:
        yield
    except InputError:
        raise
    except faults as error:
        raise InputError(f"cannot read {path}: {error}") from error
