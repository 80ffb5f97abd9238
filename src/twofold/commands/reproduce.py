"""`reproduce`: one of the papers' tables."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from fnmatch import fnmatch
from typing import Any

from twofold.classifier.classifier import load
from twofold.classifier.insight import Decisions, decisions_on
from twofold.classifier.result import Result
from twofold.commands.repeat import as_options, as_word
from twofold.commands.run import Audience
from twofold.commands.settle import Request
from twofold.commands.study import Study, names_in, study_in
from twofold.commands.trials import Arm, Trial, plan_trials
from twofold.console import say
from twofold.data.sources.any_source import Data, read_table
from twofold.data.table import Table
from twofold.errors import InputError, counted, listing, require, require_choice
from twofold.paths import StrPath, as_path
from twofold.recipes.auto import epochs_between_scores
from twofold.recipes.files import load_recipe
from twofold.report.study_files import reproduction_files, write_reproduction
from twofold.studies.papers import DATASETS, Row, plain_name, rows_of
from twofold.studies.reproduction import Finding, Reproduction

_HARMLESS = "compile", "precision", "test_every", "validate_every", "epochs"
"""Settings that are not reported as changes. The epochs have a label of their own."""
_WHOLE_TEST: dict[str, Any] = {"data.near_copies": False}
"""The papers' figures count CIFAR's near copies of training images, so those beside them do too."""


def paper_table(table: str) -> Reproduction:
    """A table's rows with the paper's figures, and none of ours."""
    return Reproduction.of(table, rows_of(table), {})


def reproduce(
    table: str,
    out: StrPath | None = None,
    *,
    data: Data = None,
    dataset: str | None = None,
    rows: str | Sequence[str] | None = None,
    seeds: int = 1,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    estimate: bool = False,
    device: str = "auto",
    memory: float | None = None,
    at_once: int | None = None,
    quiet: bool = False,
) -> Reproduction:
    """Train the rows of a table, such as `dpl-table10`, and put our figures beside the paper's.

    `data` is a data set, or a list of them for a table of several; by default those that have a
    name are downloaded. `dataset` says which of the table's it is, where its classes do not.
    `rows` are names or patterns such as `*-resnet20-*`. `epochs` shortens the schedule.
    With `estimate`, nothing is trained. Finished runs in `out` are used again.
    """
    request, every = Request.of("auto", settings, epochs=epochs), rows_of(table)
    picked = _pick(every, rows)
    require(seeds > 0, "seeds", seeds, "above 0")
    if fixed := {"model", "method", "seed"} & request.settings.keys():
        raise InputError(f"each row has its own {listing(sorted(fixed))}; use compare to vary that")
    require(estimate or out is not None, "out", out, "a folder")
    with study_in(
        as_path(out or ".", "out"), [] if estimate else reproduction_files(table), device, quiet
    ) as study:
        trials: dict[str, list[Trial]] = {}
        for name, source in _sources(picked, data, dataset).items():
            ours = [row for row in every if row.recipe and row.dataset == name]
            arms = {
                row.name: Arm(row.recipe or "", _WHOLE_TEST | row.settings | dict(request.settings))
                for row in ours
            }
            trials |= plan_trials(source, arms, range(seeds), study.out, device, memory)
        if table.startswith("dpl"):
            trials = {name: list(map(_with_curve, each)) for name, each in trials.items()}
        pending = study.pending([trial for row in picked for trial in trials.get(row.name, ())])
        seconds = study.ranks.first(
            lambda: study.workload.seconds(pending, at_once, study.ranks.count)
        )
        runs = counted(len(pending), "run")
        say(f"Estimated time: {timedelta(seconds=round(seconds))}, for {runs}")
        if not estimate:
            study.run(pending, at_once, Audience())
        found, pictures = _findings(study, every, trials, request, None if estimate else device)
        reproduction = Reproduction.of(table, every, found)
        if estimate:
            return replace(reproduction, seconds=seconds)
        command = _command(table, data, dataset, rows, seeds, request)
        study.ranks.first(
            lambda: write_reproduction(study.out, reproduction, every, found, pictures, command)
        )
        return reproduction


def _findings(
    study: Study,
    rows: list[Row],
    trials: dict[str, list[Trial]],
    request: Request,
    device: str | None,
) -> tuple[dict[str, Finding], dict[str, Decisions]]:
    """Of each row that has finished runs. With a `device`, also what its DPMs decide."""
    found, pictures = {}, {}
    for row in (row for row in rows if row.name in trials):
        if runs := list(filter(None, study.results(trials[row.name]))):
            first = trials[row.name][runs[0].recipe.seed]
            macs = study.workload.cost(first).macs
            found[row.name] = Finding(runs, macs, _departures(row, first, request))
            if device and study.ranks.is_first and (seen := _decisions(first, runs[0], device)):
                pictures[row.name] = seen
                found[row.name].remarks.append(f"{seen} at seed {first.recipe.seed}")
    return found, pictures


def _pick(every: list[Row], rows: str | Sequence[str] | None) -> list[Row]:
    """By default, every row of the paper's that can be run."""
    names, patterns = [row.name for row in every if row.recipe], names_in(rows)
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in names):
            require_choice("row", pattern, names)
    if not patterns:
        return [row for row in every if row.recipe and not row.is_extra]
    return [row for row in every if row.recipe and any(fnmatch(row.name, p) for p in patterns)]


def _sources(picked: list[Row], data: Data, dataset: str | None) -> dict[str, Table]:
    """By the paper's name for it, each data set that is at hand."""
    names = list(dict.fromkeys(row.dataset for row in picked))
    if dataset:
        require_choice("dataset", plain_name(dataset), list(map(plain_name, names)))
        names = [name for name in names if plain_name(name) == plain_name(dataset)]
    given = data if isinstance(data, list) else [] if data is None else [data]
    found = {}
    for source in given or filter(None, (DATASETS[name].download for name in names)):
        table = read_table(source)
        if (name := _recognise(table, names)) in found:
            raise InputError(f"two of the data sets would stand for {name}")
        found[name] = table
    if missing := [name for name in names if name not in found]:
        if not found:
            raise InputError(f"{listing(missing)} cannot be downloaded; give it with --data")
        say(f"No data is given for {listing(missing)}, so those rows are not run")
    return found


def _recognise(table: Table, names: list[str]) -> str:
    classes = len(table.classes())
    fitting = names if len(names) == 1 else [n for n in names if DATASETS[n].classes == classes]
    if len(fitting) > 1:  # CINIC-10 has the classes of CIFAR-10, and unlike it a validation split
        fitting = [n for n in fitting if (n == "CINIC-10") == bool(table.rows("validation"))]
    if len(fitting) != 1:
        choices = listing(map(plain_name, names))
        raise InputError(
            f"data of {classes} classes is none of the table's; give --dataset, from {choices}"
        )
    return fitting[0]


def _with_curve(trial: Trial) -> Trial:
    """Score the test split along the way, for the paper's Figure 4."""
    recipe, stores = trial.recipe, trial.data.stores
    views = len(stores.get("test", ())) * recipe.decoder.view_count
    every = recipe.test_every or epochs_between_scores(views, len(stores["train"]))
    return replace(trial, recipe=replace(recipe, test_every=every))


def _departures(row: Row, trial: Trial, request: Request) -> list[str]:
    """How the runs differ from the paper's, so that no figure passes for more than it is."""
    found, epochs, theirs = [], trial.recipe.epochs, load_recipe(row.recipe or "").epochs
    if epochs != theirs:
        found.append(
            f"{'shortened' if epochs < theirs else 'lengthened'} to {epochs} of {theirs} epochs"
        )
    if changed := [key for key in request.settings if key not in _HARMLESS]:
        found.append(f"changed {listing(changed)}")
    paper, data = DATASETS[row.dataset], trial.data
    train, test = (len(data.table.rows(split)) for split in ("train", "test"))
    test = test or len(data.table.rows("validation"))
    subset = row.settings.get("data.per_class", 0) * paper.classes
    expected = paper.classes, (subset or paper.train) or train, paper.test or test
    # Public copies of a data set differ by a few files.
    if not all(
        abs(a - b) <= b / 100
        for a, b in zip((len(data.classes), train, test), expected, strict=True)
    ):
        found.append(
            f"other data: {len(data.classes)} classes, {train:,} to train, {test:,} to test"
        )
    return found


def _decisions(trial: Trial, run: Result, device: str) -> Decisions | None:
    if not (trial.recipe.uses("dpm") and trial.folder.is_complete):
        return None
    data, split = trial.data, "test" if run.test else "validation"
    return decisions_on(load(run.out, device=device), data.stores[split], data.labels[split])


def _command(
    table: str, data: Data, dataset: str | None, rows: Any, seeds: int, request: Request
) -> str:
    words = ["twofold", "reproduce", table, "--out", "NEW_FOLDER", "--seeds", str(seeds)]
    for source in data if isinstance(data, list) else [data] * (data is not None):
        words += ["--data", as_word(source)]
    words += ["--dataset", dataset] if dataset else []
    words += ["--rows", ",".join(names_in(rows))] if rows else []
    return shlex.join([*words, *as_options(request)])
