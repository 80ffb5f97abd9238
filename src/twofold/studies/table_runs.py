"""The runs behind one of the papers' tables: their rows, their data, and what they found."""

from collections.abc import Sequence
from fnmatch import fnmatch
from functools import partial
from typing import Any

from twofold.classifier.explain import Decisions, decisions_on
from twofold.console import say
from twofold.data.sources.any_source import Data, read_table
from twofold.data.table import Table
from twofold.errors import InputError, listing, require_choice
from twofold.recipes.recipe import load_recipe
from twofold.recipes.request import Request
from twofold.studies.papers import DATASETS, Row, plain_name
from twofold.studies.reproduction import Finding
from twofold.studies.study import Study, Trial, names_in

_HARMLESS = "compile", "precision", "test_every", "validate_every", "epochs"
"""Settings that are not reported as changes. The epochs have a label of their own."""
_WHOLE_TEST: dict[str, Any] = {"data.near_copies": False}
"""The papers' figures count CIFAR's near copies of training images, so those beside them do too."""


def pick_rows(every: list[Row], rows: str | Sequence[str] | None) -> list[Row]:
    """By default, every row of the paper's that can be run."""
    names, patterns = [row.name for row in every if row.recipe], names_in(rows)
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in names):
            require_choice("row", pattern, names)
    if not patterns:
        return [row for row in every if row.recipe and not row.is_extra]
    return [row for row in every if row.recipe and any(fnmatch(row.name, p) for p in patterns)]


def read_sources(picked: list[Row], data: Data, dataset: str | None) -> dict[str, Table]:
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


def request_for(row: Row, request: Request, test_curve: bool) -> Request:
    settings = _WHOLE_TEST | row.settings | dict(request.settings)
    return Request(row.recipe or "", settings, test_curve=test_curve)


def findings(
    study: Study, rows: list[Row], trials: dict[str, list[Trial]], request: Request, look: bool
) -> tuple[dict[str, Finding], dict[str, Decisions]]:
    """Of each row that has finished runs. With `look`, also what its DPMs decide."""
    found, pictures = {}, {}
    for row in (row for row in rows if row.name in trials):
        if runs := list(filter(None, study.results(trials[row.name]))):
            first = trials[row.name][seed := runs[0].recipe.seed]
            macs = study.workload.cost(first.setup).macs
            found[row.name] = Finding(runs, macs, _departures(row, first, request))
            if look and (seen := study.once(partial(_decisions, first))):
                pictures[row.name] = seen
                found[row.name].remarks.append(f"{seen} at seed {seed}")
    return found, pictures


def _departures(row: Row, trial: Trial, request: Request) -> list[str]:
    """How the runs differ from the paper's, so that no figure passes for more than it is."""
    found, epochs, theirs = [], trial.setup.unplaced.epochs, load_recipe(row.recipe or "").epochs
    if epochs != theirs:
        found.append(
            f"{'shortened' if epochs < theirs else 'lengthened'} to {epochs} of {theirs} epochs"
        )
    if changed := [key for key in request.settings if key not in _HARMLESS]:
        found.append(f"changed {listing(changed)}")
    paper, data = DATASETS[row.dataset], trial.setup.dataset
    classes = len(data.task.classes)
    train, test = (len(data.table.rows(split)) for split in ("train", "test"))
    test = test or len(data.table.rows("validation"))
    subset = row.settings.get("data.per_class", 0) * paper.classes
    expected = paper.classes, (subset or paper.train) or train, paper.test or test
    # Public copies of a data set differ by a few files.
    if not all(
        abs(a - b) <= b / 100 for a, b in zip((classes, train, test), expected, strict=True)
    ):
        found.append(f"other data: {classes} classes, {train:,} to train, {test:,} to test")
    return found


def _decisions(trial: Trial) -> Decisions | None:
    setup, splits = trial.setup, trial.setup.dataset.splits
    if not (setup.unplaced.uses("dpm") and trial.folder.is_complete):
        return None
    classifier = trial.folder.read_classifier(setup.hardware)
    return decisions_on(classifier, splits.get("test") or splits["validation"])
