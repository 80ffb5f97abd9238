"""Which samples each step trains on, and at what rate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from twofold.methods.sampler import LoadShuffleSplit
from twofold.recipes.recipe import Recipe, Schedule


class _Cycle(NamedTuple):
    epochs: range
    rows: Tensor
    sampler: LoadShuffleSplit
    schedule: Schedule
    rate: float


class Plan:
    """A run goes through its schedule once, unless it holds samples back to calibrate on.

    Then it does so twice: without them, and briefly with each of them twice an epoch. Both end
    at a rate near zero, and so with a like confidence, which lets the temperature carry over.
    """

    def __init__(self, labels: Tensor, recipe: Recipe, held_back: Sequence[int] = ()) -> None:
        self.labels, self.recipe = labels, recipe
        rows, held = torch.arange(len(labels)), torch.tensor(held_back, dtype=torch.int64)
        self.first_rows = rows[~torch.isin(rows, held)]
        later = 0
        if held_back and recipe.calibration.rejoin:
            later = min(max(round(recipe.calibration.rejoin * recipe.epochs), 1), recipe.epochs - 1)
        turn = recipe.epochs - later
        self._cycles = [self._cycle(range(turn), self.first_rows, recipe.schedule, 1)]
        if later:
            warm, rate = replace(recipe.schedule, warmup_epochs=0), recipe.calibration.rate
            self._cycles.append(self._cycle(range(turn, recipe.epochs), rows, warm, rate))
        self.ends = [cycle.epochs.stop for cycle in self._cycles]
        """After how many epochs each cycle is over."""
        self.steps = sum(len(cycle.epochs) * len(cycle.sampler) for cycle in self._cycles)
        self.is_even = self._cycles[0].sampler.groups == 1
        """Whether all batches but an epoch's last have one size."""

    def epoch(self, number: int) -> tuple[list[Tensor], list[float]]:
        """Each step's rows, and the multiplier of its rate."""
        epochs, rows, sampler, schedule, rate = self._cycles[
            number >= self.ends[0] and len(self._cycles) > 1
        ]
        batches = [rows[places] for places in sampler.batches(number)]
        parts = (step / len(batches) for step in range(1, len(batches) + 1))
        place = number - epochs.start
        return batches, [rate * schedule.scale(place, len(epochs), part) for part in parts]

    def is_usual(self, size: int) -> bool:
        usual = min(self.recipe.batch_size, len(self.first_rows))
        return size == usual if self.is_even else size >= usual / 2

    def _cycle(self, epochs: range, rows: Tensor, schedule: Schedule, rate: float) -> _Cycle:
        recipe = self.recipe
        sampler = LoadShuffleSplit(
            self.labels[rows], recipe.batch_size, recipe.classes_per_batch, recipe.seed
        )
        return _Cycle(epochs, rows, sampler, schedule.stretched(recipe.epochs, len(epochs)), rate)
