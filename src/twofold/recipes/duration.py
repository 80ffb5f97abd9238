"""How long a run takes, from the time of one sample's step and of its forward pass."""

import math
from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from twofold.data.dataset import Dataset
from twofold.data.splits import Selection
from twofold.data.table import Table
from twofold.recipes.recipe import Recipe

MOST_FOR_THE_HEAD = 4000
"""About how many samples a pretrained model's new last layer is first fitted to."""
SHARE_PLANNED = 0.95
"""Of the time that a run is given. The rest is for saving, and for drift."""


class Counts(NamedTuple):
    train: int
    validation: int
    test: int

    @classmethod
    def of(cls, dataset: Dataset) -> "Counts":
        return cls(*map(dataset.count, cls._fields))

    @classmethod
    def expected(cls, table: Table, selection: Selection) -> "Counts":
        """About what the splits will hold, before any sample is read."""
        labels = [sample.label for sample in table.samples if sample.split == "train"]
        train: float = len(labels) * (1 if table.is_split else 1 - selection.holdout)
        if selection.per_class:
            train = sum(min(count, selection.per_class) for count in Counter(labels).values())
        validation = len(table.rows("validation")) or round(train * selection.validation)
        test = len(table.rows("test")) if table.is_split else len(labels) - round(train)
        return cls(max(round(train), 2), validation, test)


class Rates(NamedTuple):
    """In seconds."""

    step: float
    """For each sample."""
    forward: float
    """For each view."""
    start: float = 0.0
    """To build the model."""

    @classmethod
    def from_forward(cls, forward: float, recipe: Recipe) -> "Rates":
        """A backward pass costs two forward ones, and a stored front costs a step nothing."""
        share = recipe.tune.share
        return cls(forward * (3 * share if recipe.tune.views else 1 + 2 * share), forward)

    def seconds(self, recipe: Recipe, counts: Counts) -> float:
        trained = 2 * counts.train + counts.validation if recipe.refit else counts.train
        steps: float = recipe.epochs * trained
        if recipe.tune.fit_head:
            steps += min(trained, MOST_FOR_THE_HEAD) / 3
        scored = counts.validation * math.ceil(recipe.epochs / recipe.validate_every)
        scored += counts.test * math.ceil(recipe.epochs / (recipe.test_every or recipe.epochs))
        forwards = recipe.tune.views * trained + scored * recipe.modality.view_count
        return self.start + steps * self.step + forwards * self.forward

    def epochs_within(self, seconds: float, recipe: Recipe, counts: Counts) -> int:
        # On stored outputs there is little more to learn after a few passes, and more overfits.
        choices = range(1, (3 if recipe.tune.views else 20) * recipe.epochs + 1)

        def needed(epochs: int) -> float:
            return self.seconds(recipe.stretched(epochs), counts)

        return max(bisect_right(choices, SHARE_PLANNED * seconds, key=needed), 1)


def epochs_between_scores(views: int, trained: float) -> int:
    """So that scoring takes about a tenth of the time. A step costs three forward passes."""
    return max(math.ceil(10 * views / (3 * trained)), 1)
