"""How much work a study's runs are, how many fit at once, and how long they will take."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from twofold.classifier.description import Attachments
from twofold.device.processes import can_fork
from twofold.errors import require
from twofold.methods.probe import probe
from twofold.models.catalogue import examine_model
from twofold.models.cost import Cost, measure_cost
from twofold.recipes.duration import Counts, Rates
from twofold.recipes.resolve import Setup
from twofold.training.timing import measure_rates

TINY_STEP = 2e9
"""Below so many multiply-accumulates in a batch's forward pass, more threads gain little."""


class Workload:
    def __init__(self) -> None:
        self._costs: dict[str, Cost] = {}

    def cost(self, setup: Setup) -> Cost:
        """Building the model also shows any fault in its settings, before any run starts."""

        def measure(model: nn.Module, example: Tensor) -> Cost:
            probe(model, example)
            attachments.add_layers_(model, example)
            return measure_cost(model, example)

        if (key := _kind(setup)) not in self._costs:
            recipe, classes = setup.recipe, len(setup.dataset.task.classes)
            attachments, shape = Attachments.of(recipe), recipe.modality.input_shape
            self._costs[key] = examine_model(recipe.model, classes, shape, measure)
        return self._costs[key]

    def work(self, setup: Setup) -> float:
        return float(self.cost(setup).macs * setup.unplaced.epochs * setup.dataset.count("train"))

    def at_once(self, setups: Sequence[Setup], asked: int | None) -> int:
        """Only a CPU is shared, and only by runs whose samples are all in memory."""
        require(asked is None or asked > 0, "at_once", asked, "above 0")
        largest, threads = max(map(self._bytes, setups), default=0), torch.get_num_threads()
        splits = (
            s for dataset in {each.dataset for each in setups} for s in dataset.splits.values()
        )
        if len(setups) < 2 or setups[0].hardware.device.type != "cpu":
            return 1
        if not (all(split.store.is_in_memory for split in splits) and can_fork()):
            return 1
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 3
        count = min(asked or max(min(int(memory / (largest + 2**28)), threads), 1), len(setups))
        is_tiny = all(self.cost(s).macs * s.unplaced.batch_size < TINY_STEP for s in setups)
        return count if asked or is_tiny or 2 * count > threads else 1

    def seconds(self, setups: Sequence[Setup], asked: int | None, processes: int) -> float:
        """That the runs will take, from a few uncompiled steps of each kind of run."""
        at_once, threads = self.at_once(setups, asked), torch.get_num_threads()
        rates: dict[str, Rates] = {}
        seconds = [0.0]
        torch.set_num_threads(1 if at_once > 1 else threads)
        try:
            for setup in sorted(setups, key=self.work, reverse=True):
                if (key := _kind(setup)) not in rates:
                    rates[key] = measure_rates(setup)
                seconds.append(rates[key].seconds(setup.unplaced, Counts.of(setup.dataset)))
        finally:
            torch.set_num_threads(threads)
        return max(sum(seconds) / at_once / processes, *seconds)

    def _bytes(self, setup: Setup) -> float:
        """About what a run takes: weights, a step, and a stored front's outputs."""
        cost, recipe = self.cost(setup), setup.unplaced
        stored = setup.dataset.memory * 2**30 / 2 if recipe.tune.views else 0
        return 24 * cost.parameters + cost.activation_bytes * recipe.batch_size + stored


def _kind(setup: Setup) -> str:
    """Runs of one kind have the same model, and take the same time a sample."""
    recipe, classes = setup.unplaced, len(setup.dataset.task.classes)
    layers = recipe.model, classes, recipe.method, recipe.dpl, recipe.dpm, recipe.tune
    return repr((*layers, recipe.batch_size, recipe.modality))
