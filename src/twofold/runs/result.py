"""What a finished run's folder says."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twofold.output import Shown, saved_in
from twofold.recipes.recipe import Recipe, load_recipe
from twofold.runs.folder import RunFolder
from twofold.storage import from_plain, read_json
from twofold.tasks.score import Score

History = list[dict[str, Any]]
SCORES = "test", "validation", "cross_validation"
"""The keys of `metrics.json` that hold one, the most telling first."""


@dataclass(frozen=True)
class Result(Shown):
    """A finished run. The scores are the last epoch's, and None where there is no such split.

    It serves as its folder's path: `twofold.load(result)`.
    """

    out: Path
    recipe: Recipe
    test: Score | None
    validation: Score | None
    history: History = field(repr=False)
    parameters: int | None = None
    """None for runs stored before format version 3."""
    cross_validation: Score | None = None
    """Of a linear head on frozen features, on its own training samples."""

    def __fspath__(self) -> str:
        return str(self.out)

    def __str__(self) -> str:
        scores = [
            str(score) for score in (self.cross_validation, self.validation, self.test) if score
        ]
        if self.test and self.test.no_better_than_guessing:
            scores.reverse()
        scores = scores or ["no score: the run trained on every sample"]
        return "\n".join([*scores, saved_in(self.out, RunFolder(self).report.exists())])

    @classmethod
    def read(cls, folder: RunFolder) -> "Result":
        metrics = read_json(folder.metrics)
        scores: dict[str, Any] = {
            name: from_plain(Score, metrics[name], folder.metrics) if metrics.get(name) else None
            for name in SCORES
        }
        recipe, history = load_recipe(folder.recipe), metrics["history"]
        return cls(
            folder.path, recipe, history=history, parameters=metrics.get("parameters"), **scores
        )
