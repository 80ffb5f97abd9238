"""Which samples each step trains on, and at what rate."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from twofold.methods.sampler import LoadShuffleSplit
from twofold.recipes.recipe import Recipe


class _Phase(NamedTuple):
    epochs: int
    rows: Tensor
    sampler: LoadShuffleSplit


class Plan:
    """The rows that are set aside to calibrate on join the others after `calibration_epoch`."""

    def __init__(self, strata: Tensor, recipe: Recipe, aside: Sequence[int] = ()) -> None:
        self.strata, self.recipe, epochs = strata, recipe, recipe.epochs
        rows, late = torch.arange(len(strata)), torch.tensor(aside, dtype=torch.int64)
        self.first_rows, later = rows[~torch.isin(rows, late)], 0
        if aside and recipe.calibration.rejoin:
            later = min(max(round(recipe.calibration.rejoin * epochs), 1), epochs - 1)
        self.calibration_epoch = early = epochs - later
        self.cycles = [range(epochs)]
        """The epochs of each pass through the schedule."""
        if later and recipe.calibration.restart:
            self.cycles = [range(early), range(early, epochs)]
        self._phases = [self._phase(early, self.first_rows), self._phase(later, rows)]
        self.steps = sum(each.epochs * len(each.sampler) for each in self._phases if each.epochs)
        self.is_even = self._phases[0].sampler.groups == 1
        """Whether all batches but an epoch's last have one size."""

    def epoch(self, number: int) -> tuple[list[Tensor], list[float]]:
        """Each step's rows, and the multiplier of its rate."""
        _, rows, sampler = self._phases[number >= self.calibration_epoch]
        batches = [rows[places] for places in sampler.batches(number)]
        cycle = self.cycles[-1 if number >= self.calibration_epoch else 0]
        schedule = self.recipe.schedule.stretched(self.recipe.epochs, len(cycle))
        parts = (step / len(batches) for step in range(1, len(batches) + 1))
        return batches, [schedule.scale(number - cycle.start, len(cycle), part) for part in parts]

    def is_usual(self, size: int) -> bool:
        usual = min(self.recipe.batch_size, len(self.first_rows))
        return size == usual if self.is_even else size >= usual / 2

    def _phase(self, epochs: int, rows: Tensor) -> _Phase:
        size, limit = self.recipe.batch_size, self.recipe.classes_per_batch
        return _Phase(
            epochs, rows, LoadShuffleSplit(self.strata[rows], size, limit, self.recipe.seed)
        )
