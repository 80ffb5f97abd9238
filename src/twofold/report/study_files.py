"""A study's results, as CSV, JSON, Markdown, plots and a page."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from twofold.classifier.explain import Decisions
from twofold.runs.result import Result
from twofold.storage import write_csv, write_json, write_whole
from twofold.studies.comparison import Comparison
from twofold.studies.papers import Row
from twofold.studies.reproduction import Finding, Reproduction, controls_of

_TEXTS = "csv", "json", "md"
COMPARISON_FILES = [*(f"results.{suffix}" for suffix in (*_TEXTS, "png")), "report.html"]


def reproduction_files(table: str) -> list[str]:
    return [f"{table}.{suffix}" for suffix in (*_TEXTS, "html")]


def write_comparison(
    out: Path, found: Comparison, results: Mapping[str, Sequence[Result]], command: str
) -> None:
    from twofold.report import plots

    write_whole(out / "results.png", plot := plots.comparison(found))
    curves = {name: [run.history for run in runs] for name, runs in results.items()}
    keys = [
        k for k in ("loss", "validation_accuracy", "test_accuracy") if plots.has_curve(curves, k)
    ]
    sections = {
        "Seed by seed": [plot],
        "Learning curves": [plots.by_epoch(curves, k) for k in keys],
    }
    _write(out / "results", out / "report.html", found, sections, command)


def write_reproduction(
    out: Path,
    reproduction: Reproduction,
    rows: Sequence[Row],
    found: Mapping[str, Finding],
    decisions: Mapping[str, Decisions],
    command: str,
) -> None:
    from twofold.report import plots

    table, panels, sections = reproduction.table, {}, {}
    for name, control in controls_of(rows, found).items():
        pair = found[control].runs, found[name].runs
        curves = {str(runs[0].recipe.method): [run.history for run in runs] for runs in pair}
        if plots.has_curve(curves, "test_accuracy"):
            panels["\n".join([name.removesuffix("-dpl"), *found[name].departures])] = curves
    if panels:
        write_whole(out / f"{table}-errors.png", plot := plots.errors_by_epoch(panels))
        sections["Test error by epoch, as in the paper's Figure 4"] = [plot]
    for name, seen in decisions.items():
        write_whole(out / f"{table}-decisions-{name}.png", plot := plots.decisions(seen))
        sections[f"Decisions of {name}, as in the paper's Figure 5"] = [plot]
    _write(out / table, out / f"{table}.html", reproduction, sections, command)


def _write(
    stem: Path,
    page: Path,
    found: Comparison | Reproduction,
    sections: Mapping[str, Sequence[bytes]],
    command: str,
) -> None:
    from twofold.report.pages import write_page

    records = found.records
    cells = (["" if value is None else str(value) for value in row.values()] for row in records)
    write_csv(stem.with_suffix(".csv"), list(records[0]), cells)
    write_json(stem.with_suffix(".json"), asdict(found))
    write_whole(
        stem.with_suffix(".md"), found.sheet.markdown(command).encode(errors="backslashreplace")
    )
    write_page(page, "study.html", sheet=found.sheet, sections=sections, command=command)
