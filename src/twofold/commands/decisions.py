"""`decisions`: the DPN paper's Figure 5, for any run with DPMs."""

from dataclasses import replace
from os import fspath
from pathlib import Path

from twofold.classifier.classifier import load
from twofold.classifier.insight import DECIDED_SAMPLES, Decisions, decisions_on
from twofold.commands.score import held_out_split, read_for
from twofold.console import silenced
from twofold.data import loading
from twofold.data.sources.any_source import Data
from twofold.data.table import class_indices
from twofold.data.workers import peek
from twofold.errors import InputError, require
from twofold.paths import StrPath, as_path
from twofold.report import plots
from twofold.storage import require_free, write_whole
from twofold.training.run_folder import RunFolder


def decisions(
    run: StrPath,
    data: Data,
    file: StrPath,
    *,
    label_column: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    quiet: bool = False,
) -> Decisions:
    """Draw what each DPM decides for 512 samples of `data`'s test split, else of its validation
    split, else of all of it, into a PNG file."""
    path = as_path(file, "file")
    require(path.suffix.lower() == ".png", "the file's name", str(file), "one that ends in .png")
    require_free(path, overwrite)
    with silenced(quiet):
        classifier = load(run, device=device)
        if not classifier.description.attachments.dpm:
            raise InputError(f"{fspath(run)} has no DPMs; train with --method dpm")
        table = read_for(classifier, RunFolder(run), data, label_column)
        pictures = (sample.item for sample in table.samples if isinstance(sample.item, Path))
        if path.exists() and any(p.exists() and path.samefile(p) for p in pictures):
            raise InputError(f"{path} is one of the data's own files; give another name")
        split = held_out_split(table)
        samples = peek([s for s in table.samples if split in ("all", s.split)], DECIDED_SAMPLES)
        loaded = loading.load(replace(table, samples=samples, left_out=[]), classifier.decoder)
        loading.account_for_left_out(loaded.table)
    labels = class_indices(loaded.table.samples, classifier.classes)
    found = decisions_on(classifier, loaded.store, labels)
    write_whole(path, plots.decisions(found))
    return found
