"""One of the papers' tables, with our figures beside theirs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from twofold.output import Shown
from twofold.runs.result import Result
from twofold.studies.comparison import flat_difference
from twofold.studies.differences import Difference, paired_difference, spread_of
from twofold.studies.papers import TITLES, Figure, Row
from twofold.studies.sheet import Sheet, mean_and_spread
from twofold.tasks.score import Score

_METRICS = {
    "top1_error": ("error, %", ".2f"),
    "top1_accuracy": ("accuracy, %", ".2f"),
    "top5_accuracy": ("top-5 accuracy, %", ".2f"),
    "params": ("parameters", ",.0f"),
    "gmacs": ("GMACs", ".2f"),
}


@dataclass(frozen=True)
class Finding:
    """What a row's finished runs gave."""

    runs: list[Result]
    macs: int
    departures: list[str]
    """From the paper's setting."""
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Line:
    row: str
    metric: str
    split: str | None
    paper: float | None
    ours: float | None
    spread: float | None
    seeds: int
    difference: Difference | None
    """In accuracy, from the row's baseline."""
    status: str
    """`not run`, `quoted`, `as in the paper`, or how the runs depart from the paper's."""
    note: str


@dataclass(frozen=True)
class Reproduction(Shown):
    """Printing it gives what the command shows."""

    table: str
    lines: list[Line]
    remarks: list[str]
    seconds: float | None = None
    """The estimate for the picked runs that were not yet done, where it was all that was asked."""

    @classmethod
    def of(cls, table: str, rows: Sequence[Row], found: Mapping[str, Finding]) -> "Reproduction":
        controls = controls_of(rows, found)
        lines = [
            _line(
                row,
                figure,
                found.get(row.name),
                found.get(controls.get(row.name, "")),
                len(controls),
            )
            for row in rows
            for figure in row.figures
        ]
        remarks = [f"{name}: {remark}" for name, each in found.items() for remark in each.remarks]
        return cls(table, lines, remarks)

    def __str__(self) -> str:
        return str(self.sheet)

    @property
    def sheet(self) -> Sheet:
        header = ["row", "figure", "paper", "ours (deviation)", "seeds", "gain (95% interval)"]
        cells = [_cells(line) for line in self.lines]
        notes = []
        if any(line.ours is not None for line in self.lines):
            notes += [
                "Ours is the last epoch's. A gain is in points of accuracy over the baseline."
            ]
        if self.table.startswith("dpn"):
            notes += ["The paper reports its best epoch on the test set."]
        if any(line.metric == "gmacs" for line in self.lines):
            notes += ["Our GMACs count convolutions and linear layers; the paper's count all."]
        corrections = {
            f"{line.row}: {line.note}" for line in self.lines if "corrected" in line.note
        }
        paper, _, number = self.table.partition("-table")
        title = f"{paper.upper()} Table {number}: {TITLES[self.table]}"
        notes += [*self.remarks, *sorted(corrections)]
        return Sheet(title, [], [*header, "status"], cells, notes)

    @property
    def records(self) -> list[dict[str, Any]]:
        """The lines with no nesting, for CSV. Gains are in points, as the figures are."""
        return [vars(line) | flat_difference(line.difference, 100) for line in self.lines]


def controls_of(rows: Sequence[Row], found: Mapping[str, Finding]) -> dict[str, str]:
    """For each row that has been run, its baseline, if that has too."""
    names = ((r.name, next((b for b in r.baselines if b in found), None)) for r in rows)
    return {name: control for name, control in names if control and name in found}


def _line(
    row: Row, figure: Figure, finding: Finding | None, control: Finding | None, comparisons: int
) -> Line:
    values, difference, status = [], None, "not run" if row.recipe else "quoted"
    if finding:
        values = [_measure(run, figure, finding.macs) for run in finding.runs]
        status = "; ".join(finding.departures) or "as in the paper"
    if row.recipe and "quoted" in figure.note:
        status += "; the paper's figure is quoted"
    if row.is_extra:
        status += "; a control of ours"
    if finding and control and figure.metric.startswith("top1"):
        ours, theirs = (
            {r.recipe.seed: _score(r, figure) for r in f.runs} for f in (finding, control)
        )
        pairs = [(a, b) for seed, a in ours.items() if a and (b := theirs.get(seed))]
        if pairs:
            first, second = (
                [score.accuracy for score in side] for side in zip(*pairs, strict=True)
            )
            difference = paired_difference(first, second, comparisons, pairs[0][0].count)
    known = [value for value in values if value is not None]
    mean, facts = fmean(known) if known else None, (figure.metric, figure.split, figure.value)
    return Line(
        row.name, *facts, mean, spread_of(known), len(known), difference, status, figure.note
    )


def _score(run: Result, figure: Figure) -> Score | None:
    return getattr(run, figure.split) if figure.split else run.test or run.validation


def _measure(run: Result, figure: Figure, macs: int) -> float | None:
    if figure.metric in ("params", "gmacs"):
        return run.parameters if figure.metric == "params" else macs / 1e9
    if (score := _score(run, figure)) is None:
        return None
    shares = {"top1_error": 1 - score.accuracy, "top1_accuracy": score.accuracy}
    share = shares.get(figure.metric, score.top5_accuracy)
    return None if share is None else 100 * share


def _cells(line: Line) -> list[str]:
    name, form = _METRICS[line.metric]
    ours = "" if line.ours is None else format(line.ours, form)
    if line.ours is not None and line.metric.startswith("top"):
        ours = mean_and_spread(line.ours, line.spread)
    paper = "" if line.paper is None else format(line.paper, form)
    figure = f"{line.split} {name}" if line.split else name
    rest = str(line.seeds or ""), str(line.difference or ""), line.status
    return [line.row, figure, paper, ours, *rest]
