"""What several methods' runs, paired by seed, say about the methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from twofold.errors import counted
from twofold.output import Shown
from twofold.runs.result import Result
from twofold.studies.differences import Difference, paired_difference, spread_of
from twofold.studies.sheet import Sheet, mean_and_spread
from twofold.tasks.score import Score

BASELINE = "plain"


@dataclass(frozen=True)
class MethodRow:
    method: str
    accuracy: float
    """The mean over seeds."""
    spread: float | None
    """Their standard deviation."""
    accuracies: list[float]
    difference: Difference | None
    """From `plain`, for every other method."""
    validation_accuracy: float | None
    validation_difference: Difference | None
    seconds: float
    """Of training, the mean a run."""
    parameters: int
    runs: list[str]


@dataclass(frozen=True)
class Comparison(Shown):
    """Printing it gives what the command shows."""

    model: str
    epochs: int
    seeds: list[int]
    split: str
    """That the accuracies are on: `test`, or else `validation`."""
    count: int
    rows: list[MethodRow]
    advice: str | None
    """The method to use, by validation data alone. None where those cannot say."""

    @classmethod
    def of(cls, results: Mapping[str, Sequence[Result]]) -> "Comparison":
        """`results` has each method's runs, for the same seeds in the same order."""
        first, rows = results[BASELINE][0], []
        split = "test" if first.test else "validation"

        def measured(method: str, split: str) -> tuple[list[float], Difference | None]:
            scores: list[Score] = [getattr(run, split) for run in results[method]]
            accuracies = [score.accuracy for score in scores]
            if method == BASELINE:
                return accuracies, None
            baseline, count = measured(BASELINE, split)[0], min(score.count for score in scores)
            return accuracies, paired_difference(accuracies, baseline, len(results) - 1, count)

        for method, runs in results.items():
            accuracies, difference = measured(method, split)
            validated = all(run.validation for run in runs)
            checks, check = measured(method, "validation") if validated else ([], None)
            row = MethodRow(
                method=method,
                accuracy=fmean(accuracies),
                spread=spread_of(accuracies),
                accuracies=accuracies,
                difference=difference,
                validation_accuracy=fmean(checks) if checks else None,
                validation_difference=check,
                seconds=fmean(sum(entry["train_seconds"] for entry in r.history) for r in runs),
                parameters=runs[0].parameters or 0,
                runs=[str(run.out) for run in runs],
            )
            rows.append(row)
        seeds, count = [run.recipe.seed for run in results[BASELINE]], getattr(first, split).count
        return cls(
            first.recipe.model, first.recipe.epochs, seeds, split, count, rows, _advise(rows)
        )

    def __str__(self) -> str:
        return str(self.sheet)

    @property
    def sheet(self) -> Sheet:
        header = ["method", "accuracy, % (deviation)", "gain (95% interval)", "verdict"]
        cells = [
            [
                row.method,
                mean_and_spread(100 * row.accuracy, row.spread and 100 * row.spread),
                *((str(row.difference), row.difference.verdict) if row.difference else ("", "")),
                *(f"{row.seconds:,.1f}", f"{row.parameters:,}"),
            ]
            for row in self.rows
        ]
        verdicts = [_in_words(row.method, row.difference) for row in self.rows if row.difference]
        notes = [
            f"Accuracy is the last epoch's, on {self.count:,} {self.split} samples.",
            "Runs of one seed share their samples, initial weights and epochs. The intervals hold "
            "together, and cover the variation between seeds.",
            "Seconds are a run's, while it shares the hardware; --at-once 1 times each alone.",
            self._advice_in_words(),
        ]
        title = f"{self.model}, {counted(self.epochs, 'epoch')}, {counted(len(self.seeds), 'seed')}"
        return Sheet(title, verdicts, [*header, "seconds", "parameters"], cells, notes)

    @property
    def records(self) -> list[dict[str, Any]]:
        """The rows with no nesting, for CSV."""
        return [
            {"method": row.method, "seeds": len(self.seeds), "split": self.split}
            | {"accuracy": row.accuracy, "spread": row.spread}
            | flat_difference(row.difference)
            | {"validation_accuracy": row.validation_accuracy}
            | {"seconds": row.seconds, "parameters": row.parameters}
            for row in self.rows
        ]

    def _advice_in_words(self) -> str:
        if self.rows[0].validation_accuracy is None:
            return (
                "No advice on which to use: test data must not choose. --validation 0.2 gives it."
            )
        if self.advice is None:
            return "No advice on which to use: that takes two methods and two seeds."
        if self.advice == BASELINE:
            return f"Advice: use {BASELINE}. No method is clearly better on the validation split."
        gain = next(row.validation_difference for row in self.rows if row.method == self.advice)
        return f"Advice: use {self.advice}, which gains {gain} points on the validation split."


def flat_difference(difference: Difference | None, scale: float = 1) -> dict[str, Any]:
    if difference is None:
        return dict.fromkeys(("difference", "low", "high", "verdict"))
    low, high = (
        (scale * end for end in difference.interval) if difference.interval else (None, None)
    )
    mean = scale * difference.mean
    return {"difference": mean, "low": low, "high": high, "verdict": difference.verdict}


def _advise(rows: Sequence[MethodRow]) -> str | None:
    known = {r.method: d for r in rows if (d := r.validation_difference) and d.interval}
    gains = {method: each.mean for method, each in known.items() if each.verdict == "better"}
    return max(gains, key=gains.__getitem__, default=BASELINE) if known else None


def _in_words(method: str, difference: Difference) -> str:
    if difference.verdict not in ("better", "worse"):
        return f"{method} against {BASELINE}: {difference.verdict}."
    points = 100 * abs(difference.mean)
    return f"{method} is {difference.verdict} than {BASELINE}, by {points:.1f} points."
