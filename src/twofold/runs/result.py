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

    def __fspath__(self) -> str:
        return str(self.out)

    def __str__(self) -> str:
        scores = [str(score) for score in (self.validation, self.test) if score]
        if self.test and self.test.no_better_than_guessing:
            scores.reverse()
        scores = scores or ["no score: the run trained on every sample"]
        return "\n".join([*scores, saved_in(self.out, RunFolder(self).report.exists())])

    @classmethod
    def read(cls, folder: RunFolder) -> "Result":
        metrics = read_json(folder.metrics)
        test, validation = (
            from_plain(Score, metrics[split], folder.metrics) if metrics[split] else None
            for split in ("test", "validation")
        )
        recipe, history = load_recipe(folder.recipe), metrics["history"]
        return cls(folder.path, recipe, test, validation, history, metrics.get("parameters"))
