"""What twofold understands of some data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from twofold.data.labels import require_no_measurements
from twofold.data.loading import load, too_damaged
from twofold.data.overlaps import (
    Copies,
    across_splits,
    find_copies,
    groups_across_splits,
    under_two_labels,
    worst_first,
)
from twofold.data.splits import require_classes
from twofold.data.table import SPLITS, Table
from twofold.errors import InputError, listing
from twofold.media import MODALITIES
from twofold.output import Shown, table_lines
from twofold.tasks import choose_task

_MOST_LINES = 40


@dataclass(frozen=True)
class Inspection(Shown):
    """Printing it gives the summary that the command shows."""

    kind: str
    count: int
    classes: list[str]
    splits: dict[str, dict[str, int]]
    """Each class's count in each split. Data without splits has the one split `all`."""
    sizes: dict[str, dict[str, float]]
    """The least, median and most of `height` and `width`, or of `seconds` and `rate`."""
    imbalance: float
    """The largest training class over the smallest."""
    groups: int
    groups_across_splits: list[str]
    duplicates: list[Copies]
    left_out: list[dict[str, str]]
    """Each file's `path` and `reason`."""
    notes: list[str]
    """On how the source was read."""
    fault: str | None
    """Why `train` would refuse this data, if it would."""

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"{self.count:,} {self.kind}s in {len(self.classes):,} classes\n"
        counts = self.splits.values()
        rows = [[name, *(f"{split[name]:,}" for split in counts)] for name in self.classes]
        rows.append(["total", *(f"{sum(split.values()):,}" for split in counts)])
        *lines, total = table_lines(["class", *self.splits], rows)
        yield from (*_cut_short(lines), total, "")
        for name, size in self.sizes.items():
            least, median, most = (f"{value:,.10g}" for value in size.values())
            spread = f" to {most}, median {median}" if least != most else ""
            yield f"{name.capitalize()}: {least}{spread}"
        yield f"Imbalance: {self.imbalance:.1f} to 1"
        if self.groups:
            shared = listing(self.groups_across_splits) or "none"
            yield f"Groups: {self.groups:,}; in more than one split: {shared}"
        if "all" in self.splits:
            yield "No split is held out, so train makes one"
        conflicting, leaking = under_two_labels(self.duplicates), across_splits(self.duplicates)
        kinds = (
            f", of which {len(conflicting):,} under two labels and {len(leaking):,} across splits"
        )
        sets = f"Sets of copies and near copies: {len(self.duplicates):,}"
        yield sets + kinds if self.duplicates else sets
        listed = dict.fromkeys(listing(c.paths, 4) for c in worst_first(self.duplicates))
        yield from _cut_short([f"  {paths}" for paths in listed])
        yield f"Left out: {len(self.left_out):,}"
        yield from _cut_short([f"  {file['path']}: {file['reason']}" for file in self.left_out])
        if self.fault:
            yield f"train would stop: {self.fault}"


def inspect_table(table: Table) -> Inspection:
    modality = MODALITIES[table.kind]().for_data(table.training_examples())
    loaded = load(table, modality, memory=0)
    table, sizes = loaded.table, modality.sizes(loaded.extents.double())
    classes, counts = table.classes(None), Counter((s.split, s.label) for s in table.samples)
    splits = {
        split if table.is_split else "all": {name: counts[split, name] for name in classes}
        for split in SPLITS
        if table.rows(split)
    }
    training = [count for count in next(iter(splits.values()), {}).values() if count] or [1]
    return Inspection(
        kind=table.kind,
        count=len(table.samples),
        classes=classes,
        splits=splits,
        sizes={name: _spread(values) for name, values in sizes.items() if len(values)},
        imbalance=max(training) / min(training),
        groups=len({sample.group for sample in table.samples} - {""}),
        groups_across_splits=groups_across_splits(table),
        duplicates=find_copies(table, loaded.originals(), loaded.fingerprints),
        left_out=[{"path": table.name(e.item), "reason": e.reason} for e in table.damaged_first],
        notes=table.notes,
        fault=too_damaged(table) or _fault_in_classes(table),
    )


def _spread(values: Tensor) -> dict[str, float]:
    figures = {"least": values.min(), "median": values.median(), "most": values.max()}
    return {name: round(figure.item(), 3) for name, figure in figures.items()}


def _fault_in_classes(table: Table) -> str | None:
    try:
        require_classes(table)
        require_no_measurements([sample.label for sample in table.samples])
        choose_task(table.classes()).targets(sample.label for sample in table.samples)
    except InputError as error:
        return str(error)
    return None


def _cut_short(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return lines if rest < 2 else [*lines[:_MOST_LINES], f"  and {rest:,} more; see --json"]
