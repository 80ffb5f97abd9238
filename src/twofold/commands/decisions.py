"""`decisions`: the DPN paper's Figure 5, for any run with DPMs."""

from dataclasses import replace
from os import fspath
from pathlib import Path

from twofold.classifier.explain import DECIDED_SAMPLES, Decisions, decisions_on
from twofold.commands.predict import load
from twofold.console import silenced
from twofold.data import loading
from twofold.data.dataset import Split
from twofold.data.sources.any_source import Data
from twofold.errors import InputError
from twofold.media.items import spread
from twofold.models.own import ModelFunction
from twofold.report import plots
from twofold.runs.evaluation import read_for
from twofold.runs.folder import RunFolder
from twofold.storage import StrPath, free_path, write_whole


def decisions(
    run: StrPath,
    data: Data,
    file: StrPath,
    *,
    label_column: str | None = None,
    model: ModelFunction | None = None,
    device: str = "auto",
    overwrite: bool = False,
    quiet: bool = False,
) -> Decisions:
    """Draw what each DPM decides for 512 samples of `data`'s test split, else of its validation
    split, else of all of it, into a PNG file."""
    path = free_path(file, ".png", overwrite)
    with silenced(quiet):
        classifier = load(run, model=model, device=device)
        if not classifier.description.attachments.dpm:
            raise InputError(f"{fspath(run)} has no DPMs; train with --method dpm")
        table = read_for(classifier, RunFolder(run), data, label_column)
        pictures = (sample.item for sample in table.samples if isinstance(sample.item, Path))
        if path.exists() and any(p.exists() and path.samefile(p) for p in pictures):
            raise InputError(f"{path} is one of the data's own files; give another name")
        samples = spread(table.only(table.held_out_split).samples, DECIDED_SAMPLES)
        loaded = loading.load(replace(table, samples=samples, left_out=[]), classifier.modality)
        loading.account_for_left_out(loaded.table)
    found = decisions_on(classifier, Split(loaded.store, classifier.task.targets(loaded.labels)))
    write_whole(path, plots.decisions(found))
    return found
