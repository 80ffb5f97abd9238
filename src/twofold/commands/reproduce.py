"""`reproduce`: one of the papers' tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from twofold.console import say
from twofold.data.sources.any_source import Data
from twofold.errors import InputError, counted, listing, require
from twofold.recipes.request import Request
from twofold.report.repeat import reproducing_command
from twofold.report.study_files import reproduction_files, write_reproduction
from twofold.storage import StrPath, as_path
from twofold.studies.papers import rows_of
from twofold.studies.reproduction import Reproduction
from twofold.studies.study import Trial, names_in, study_in
from twofold.studies.table_runs import findings, pick_rows, read_sources, request_for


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
    picked = pick_rows(every, rows)
    require(seeds > 0, "seeds", seeds, "above 0")
    if fixed := {"model", "method", "seed"} & request.settings.keys():
        raise InputError(f"each row has its own {listing(sorted(fixed))}; use compare to vary that")
    require(estimate or out is not None, "out", out, "a folder")
    outputs = [] if estimate else reproduction_files(table)
    with study_in(as_path(out or ".", "out"), outputs, device, memory, quiet) as study:
        trials: dict[str, list[Trial]] = {}
        has_curves = table.startswith("dpl")  # for that paper's Figure 4
        for name, source in read_sources(picked, data, dataset).items():
            ours = (row for row in every if row.recipe and row.dataset == name)
            arms = {row.name: request_for(row, request, has_curves) for row in ours}
            trials |= study.plan(arms, source, range(seeds))
        pending = study.pending([trial for row in picked for trial in trials.get(row.name, ())])
        seconds, runs = study.seconds(pending, at_once), counted(len(pending), "run")
        say(f"Estimated time: {timedelta(seconds=round(seconds))}, for {runs}")
        if not estimate:
            study.run(pending, at_once)
        found, pictures = findings(study, every, trials, request, look=not estimate)
        reproduction = Reproduction.of(table, every, found)
        if estimate:
            return replace(reproduction, seconds=seconds)
        command = reproducing_command(table, data, dataset, names_in(rows), seeds, request)
        study.once(
            lambda: write_reproduction(study.out, reproduction, every, found, pictures, command)
        )
        return reproduction
