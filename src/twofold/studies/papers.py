"""The papers' fifteen tables: what each row reports, and the run that it stands for."""

import csv
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twofold.errors import require_choice

_HERE = Path(__file__).parent
_DECLARED = tomllib.loads((_HERE / "papers.toml").read_text(encoding="utf-8"))
_METHODS = {"baseline": "plain", "dpl": "dpl", "dp": "dpm", "se": "se"}


@dataclass(frozen=True, kw_only=True)
class Dataset:
    classes: int
    recipes: dict[str, str]
    train: int | None = None
    test: int | None = None
    download: str | None = None
    library: str = "cifar-{}"
    """The full name of a backbone for this data."""


TITLES: dict[str, str] = _DECLARED["tables"]
DATASETS = {name: Dataset(**facts) for name, facts in _DECLARED["datasets"].items()}


@dataclass(frozen=True)
class Figure:
    metric: str
    """`top1_error`, `top1_accuracy`, `top5_accuracy`, `params` or `gmacs`."""
    split: str | None
    """If the table tells splits apart."""
    value: float | None
    """The paper's."""
    note: str


@dataclass(frozen=True)
class Row:
    name: str
    dataset: str
    recipe: str | None
    """None for a row that the paper quotes from other work, and that cannot be run."""
    settings: dict[str, Any]
    baselines: tuple[str, ...]
    """The names that its control may have, the most alike first."""
    figures: list[Figure] = field(default_factory=list)

    @property
    def is_extra(self) -> bool:
        return self.figures[0].value is None


def rows_of(table: str) -> list[Row]:
    require_choice("table", table, TITLES)
    with (_HERE / "paper_results.csv").open(encoding="utf-8", newline="") as file:
        lines = [*csv.DictReader(file), *_DECLARED["extra"]]
    rows: dict[str, Row] = {}
    for line in lines:
        if f"{line['paper'].lower()}-table{line['table']}" == table:
            parts = (part.partition("=") for part in line.get("variant", "").split(";") if part)
            variant = {key: value for key, _, value in parts}
            value = float(line["value"]) if "value" in line else None
            figure = Figure(line["metric"], variant.pop("split", None), value, line.get("note", ""))
            row = _row(line, variant)
            rows.setdefault(row.name, row).figures.append(figure)
    return list(rows.values())


def plain_name(name: str) -> str:
    return name.lower().replace("-", "")


def _row(line: dict[str, str], variant: dict[str, str]) -> Row:
    dataset, method = DATASETS[line["dataset"]], _METHODS.get(line["method"], line["method"])
    backbone = _DECLARED["backbones"].get(line["backbone"], plain_name(line["backbone"]))
    settings: dict[str, Any] = {"model": dataset.library.format(backbone), "method": method}
    stem, marks = f"{plain_name(line['dataset'])}-{backbone}", ""
    if count := line.get("per_class"):
        settings["data.per_class"], stem = int(count), f"{stem}-{count}"
    is_quoted = method not in _METHODS.values()
    for key, value in variant.items():
        match key:
            case "classes_per_batch":
                settings["sampler.classes_per_batch"], marks = int(value), f"{marks}-c{value}"
                settings |= {"sampler.without_dpm": True} if method == "plain" else {}
            case "batch":
                settings["batch_size"], marks = int(value), f"{marks}-b{value}"
            case "n":
                settings["dpm.categories"], marks = int(value), f"{marks}-n{value}"
            case "without":
                settings[f"dpm.{value}"], marks = False, f"{marks}-no-{value}"
            case "balance":
                settings["dpm.normalized_balance"], marks = True, f"{marks}-{value}"
            case "load":  # follows from the classes a batch
                pass
            case _:  # LeCun's kinds of distortion
                is_quoted, marks = True, f"{marks}-{key.replace('_', '-')}"
    controls = (f"{stem}-plain{end}" for end in (marks, "", "-b256") if method != "plain")
    recipe = None if is_quoted else dataset.recipes[line["paper"]]
    return Row(f"{stem}-{method}{marks}", line["dataset"], recipe, settings, tuple(controls))
