"""Taking a folder for a run, without harm to another run or to a file that is not twofold's."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from twofold.console import say
from twofold.data.dataset import Record
from twofold.device.hardware import Hardware
from twofold.errors import InputError, listing
from twofold.recipes.recipe import Recipe
from twofold.recipes.request import Request
from twofold.runs.folder import RunFolder
from twofold.runs.migrations import marks_its_files, upgrade_request
from twofold.storage import read_header, read_json

_STARTS = {
    "recipe.toml": b"model = ",
    "split.csv": b"path,label,split,group\n",
    "left_out.csv": b"path,reason\n",
    "likely_wrong_labels.csv": b"path,label,suggested,margin\n",
}


@contextmanager
def claimed_for(
    request: Request,
    folder: RunFolder,
    hardware: Hardware,
    *,
    resume: bool,
    overwrite: bool,
    inputs: Iterable[Path],
) -> Iterator[tuple[RunFolder, Request]]:
    """`claimed`, by the first rank for all. Also gives the request as a run that goes on has it."""

    def claim() -> tuple[RunFolder, tuple[Recipe, Record] | None]:
        launches = hardware.ranks.launches
        is_restart = any(_was_begun_by(launches, each) for each in (folder, folder.replacement))
        goes_on, replaces = (True, False) if is_restart else (resume, overwrite)
        held = claimed(folder, resume=goes_on, overwrite=replaces, inputs=inputs)
        if (target := stack.enter_context(held)).is_begun:
            return target, (target.read_recipe(), target.read_record())
        if goes_on:
            say(f"{folder.path} has no checkpoint to resume from, so this starts afresh")
        return target, None

    with ExitStack() as stack:
        target, saved = hardware.ranks.first(claim)
        yield target, _resuming(request, *saved) if saved else request


def _was_begun_by(launches: Sequence[str], folder: RunFolder) -> bool:
    """Whether torchrun has started this run's processes again, on some of the same machines."""
    if not (launches and folder.metrics.is_file()):
        return False
    metrics = read_json(folder.metrics)
    return isinstance(metrics, dict) and not set(launches).isdisjoint(metrics.get("launches", ()))


def _resuming(request: Request, saved: Recipe, record: Record) -> Request:
    """With what the run took from the data or the clock, and not from a named recipe."""
    request, kept = upgrade_request(request, saved, record), dict[str, Any]()
    if saved.data.label_column is not None:
        kept["data.label_column"] = saved.data.label_column
    if request.minutes:
        kept["epochs"] = saved.epochs
    recipe, settings = saved if request.is_auto else request.recipe, kept | dict(request.settings)
    return replace(request, recipe=recipe, settings=settings, effort=None, minutes=None)


@contextmanager
def claimed(
    folder: RunFolder, *, resume: bool, overwrite: bool, inputs: Iterable[Path] = ()
) -> Iterator[RunFolder]:
    """Hold the folder against other processes, or refuse if it holds something to keep. Gives the
    folder to train in, which is the replacement where a run must outlast the training."""
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it; choose one")
    if folder.path.is_file():
        raise InputError(f"{folder.path} is a file, and a run needs a folder")
    is_new, lock_file = not folder.path.exists(), folder.path / ".twofold-lock"
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is training in {folder.path}") from None
    except OSError as error:
        raise InputError(f"cannot write in {folder.path}: {error.strerror}") from error
    try:
        with lock:
            folder.move_in()
            try:
                yield _choose(folder, resume, overwrite, inputs)
            finally:
                if not folder.replacement.is_begun:
                    shutil.rmtree(folder.replacement.path, ignore_errors=True)
    finally:
        with suppress(OSError):
            lock_file.unlink(missing_ok=True)
            if is_new:
                folder.path.rmdir()  # only if the run left nothing


def _choose(folder: RunFolder, resume: bool, overwrite: bool, inputs: Iterable[Path]) -> RunFolder:
    replacement = folder.replacement
    if resume and not replacement.is_begun and folder.is_complete and _is_run(folder):
        return folder  # nothing will be written
    goes_on = resume and folder.is_begun and not replacement.is_begun
    require_own(folder, results_only=goes_on)
    for given in () if goes_on else inputs:
        if given.exists() and any(map(given.samefile, folder.files)):
            raise InputError(
                f"{given} is an input, and a run in {folder.path} would replace it; "
                "copy it elsewhere and give the copy, or use another --out"
            )
    if resume:
        return replacement if replacement.is_begun else folder
    if folder.files and not overwrite:
        is_unfinished = folder.checkpoint.exists() or replacement.is_begun
        go_on = "--resume to go on with it, " if is_unfinished else ""
        raise InputError(
            f"{folder.path} already holds a run ({folder.files[0].name}); "
            f"use {go_on}--overwrite to replace it, or another --out"
        )
    shutil.rmtree(replacement.path, ignore_errors=True)
    return replacement if folder.is_begun else folder


def require_own(folder: RunFolder, *, results_only: bool = False) -> None:
    """Refuse a folder in which a run would replace or remove a file that twofold did not write.
    A run that goes on writes only its results."""
    kept = (folder.recipe, folder.split, folder.left_out) if results_only else ()
    if others := [f.name for f in folder.files if f not in kept and not _is_ours(folder, f)]:
        raise InputError(
            f"{folder.path} holds {listing(others)}, which twofold did not write or which has been "
            "changed since, and a run would replace that. Move it away, or use another --out"
        )


def hashes_of(files: Iterable[Path]) -> dict[str, str]:
    return {file.name: sha256(file.read_bytes()).hexdigest() for file in files}


def _is_ours(folder: RunFolder, file: Path) -> bool:
    if not file.is_file():
        return False
    record = _notes(folder.trained_on)
    match file:
        case folder.description:
            return _has_keys(file, "format_version", "architecture", "classes")
        case folder.metrics:
            return _has_keys(file, "history", "test", "validation", "precision")
        case folder.trained_on:
            return "classes" in record
        case folder.checkpoint:  # a damaged one is known by the company that it keeps
            notes = _notes(file, {"format_version": 0} if "classes" in record else {})
            return "format_version" in notes
        case folder.weights:  # which have a note from version 5 on
            return "format_version" in _notes(file) or (
                not marks_its_files(record) and _is_run(folder)
            )
    if not (_is_run(folder) or "classes" in record):
        return False
    if marks_its_files(record) and file in (folder.recipe, folder.split, folder.left_out):
        return hashes_of([file]).items() <= record["files"].items()
    if file == folder.wrong_labels and _has_keys(folder.metrics, "files"):
        return hashes_of([file]) == read_json(folder.metrics)["files"]
    with file.open("rb") as content:
        start = content.read(1 << 12)
    if file == folder.report:
        return " · twofold</title>".encode() in start
    return start.startswith(_STARTS[file.name])


def _is_run(folder: RunFolder) -> bool:
    return _is_ours(folder, folder.description) or _is_ours(folder, folder.checkpoint)


def _notes(file: Path, if_damaged: dict[str, Any] | None = None) -> dict[str, Any]:
    try:
        notes = read_header(file)[1]
    except InputError:
        return if_damaged or {}
    return notes if isinstance(notes, dict) else {}


def _has_keys(file: Path, *keys: str) -> bool:
    with suppress(InputError):
        return isinstance(plain := read_json(file), dict) and plain.keys() >= set(keys)
    return False
