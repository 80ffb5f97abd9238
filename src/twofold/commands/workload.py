"""What a study's runs cost: how many fit the hardware at once, and how long they will take."""

import os
from collections.abc import Sequence
from dataclasses import replace

import torch

from twofold.commands.deadline import time_a_prediction, time_a_step
from twofold.commands.learner import Learner
from twofold.commands.trials import Trial
from twofold.console import silenced
from twofold.errors import require
from twofold.models.cost import Cost, measure_cost
from twofold.recipes.recipe import Recipe
from twofold.training.forks import can_fork

LANES = 4
"""More runs than this on one card gain nothing."""

TINY_STEP = 2e9
"""Below so many multiply-accumulates in a batch's forward pass, more threads gain little."""


class Workload:
    def __init__(self) -> None:
        self._costs: dict[str, Cost] = {}

    def cost(self, trial: Trial) -> Cost:
        """Building the model also shows any fault in its settings, before any run starts."""
        if (key := _kind(trial.recipe)) not in self._costs:
            with silenced(True):
                learner = Learner(trial.data, "train", trial.recipe, trial.hardware)
            example = trial.hardware.send(torch.zeros(2, *trial.recipe.decoder.input_shape))
            self._costs[key] = measure_cost(learner.objective.model.eval(), example)
        return self._costs[key]

    def work(self, trial: Trial) -> float:
        return float(self.cost(trial).macs * trial.recipe.epochs * len(trial.data.stores["train"]))

    def at_once(self, trials: Sequence[Trial], asked: int | None) -> int:
        require(asked is None or asked > 0, "at_once", asked, "above 0")
        largest = max(map(self._bytes, trials), default=0)
        if len(trials) < 2:
            return 1

        def fitting(room: float, most: int) -> int:
            return min(asked or max(min(int(room), most), 1), len(trials))

        hardware, threads = trials[0].hardware, torch.get_num_threads()
        if hardware.device.type == "cuda":
            return fitting(hardware.step_memory / largest, LANES)
        stores = (store for data in {t.data for t in trials} for store in data.stores.values())
        if not (hardware.device.type == "cpu" and can_fork()):
            return 1
        if not all(store.is_in_memory for store in stores):
            return 1
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 3
        count = fitting(memory / (largest + 2**28), threads)
        is_tiny = all(self.cost(t).macs * t.recipe.batch_size < TINY_STEP for t in trials)
        return count if asked or is_tiny or 2 * count > threads else 1

    def seconds(self, trials: Sequence[Trial], asked: int | None, ranks: int) -> float:
        """That the trials will take, from a few uncompiled steps of each kind of run."""
        at_once, threads = self.at_once(trials, asked), torch.get_num_threads()
        forks = at_once > 1 and trials[0].hardware.device.type == "cpu"
        rates: dict[str, tuple[float, float]] = {}
        seconds = [0.0]
        torch.set_num_threads(1 if forks else threads)
        try:
            for trial in sorted(trials, key=self.work, reverse=True):
                if (key := _kind(trial.recipe)) not in rates:
                    rates[key] = _seconds_a_sample(trial)
                seconds.append(_seconds(trial, *rates[key]))
        finally:
            torch.set_num_threads(threads)
        return max(sum(seconds) / (at_once if forks else 1) / ranks, *seconds)

    def _bytes(self, trial: Trial) -> float:
        """About what a run takes: weights, a step, and a stored front's outputs."""
        cost, recipe = self.cost(trial), trial.recipe
        stored = trial.data.memory * 2**30 / 2 if recipe.tune.views else 0
        return 24 * cost.parameters + cost.activation_bytes * recipe.batch_size + stored


def _seconds(trial: Trial, training: float, scoring: float) -> float:
    recipe, sizes = trial.recipe, {split: len(store) for split, store in trial.data.stores.items()}
    tests = 1 + (recipe.epochs // recipe.test_every if recipe.test_every else 0)
    validations = recipe.epochs / recipe.validate_every
    scored = tests * sizes.get("test", 0) + validations * sizes.get("validation", 0)
    return recipe.epochs * sizes["train"] * training + scored * scoring


def _kind(recipe: Recipe) -> str:
    """Runs of one kind have the same model, and take the same time a sample."""
    return repr(
        (recipe.model, recipe.method, recipe.batch_size, recipe.decoder, recipe.dpl, recipe.dpm)
    )


def _seconds_a_sample(trial: Trial) -> tuple[float, float]:
    """In training, and in scoring."""
    with silenced(True), trial.hardware.tuned():
        recipe = replace(trial.recipe, compile="never")
        learner = Learner(trial.data, "train", recipe, trial.hardware)
        learner.prepare()
        step = time_a_step(learner.trainer) / min(recipe.batch_size, len(learner.labels))
        return step, time_a_prediction(learner.classifier, trial.data)
