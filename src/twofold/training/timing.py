"""Timing a few steps of a run, to tell how long all of it will take."""

import statistics
import time
from dataclasses import replace

from twofold.console import silenced
from twofold.media.items import spread
from twofold.recipes.duration import Counts, Rates
from twofold.recipes.recipe import Sampling
from twofold.recipes.resolve import Setup
from twofold.training.fit import build_network, start_trainer


def epochs_until(deadline: float, setup: Setup) -> int:
    """So that the whole run ends at about that time on the monotonic clock."""
    rates = measure_rates(setup)
    return rates.epochs_within(deadline - time.monotonic(), setup.recipe, Counts.of(setup.dataset))


def measure_rates(setup: Setup) -> Rates:
    """Train a model of its own, uncompiled, on one batch for a second or so."""
    dataset, hardware, recipe = setup.dataset, setup.hardware.alone, setup.recipe
    whole, tune = dataset.splits["train"], recipe.tune
    split = whole.subset(spread(range(len(whole)), recipe.batch_size))
    tune = replace(tune, views=min(tune.views, 1), fit_head=False)
    recipe = replace(recipe, compile="never", sampler=Sampling(), tune=tune)
    with silenced(True), hardware.selected():
        started = time.perf_counter()
        network = build_network(recipe, whole, dataset.task, hardware)
        start = time.perf_counter() - started
        trainer, steps = start_trainer(network, recipe, split, [], dataset.memory), list[float]()

        def note(_: float) -> None:
            trainer.partial.losses.sum().item()  # wait for the device
            steps.append(time.perf_counter() - started)

        while len(steps) < 4 or sum(steps[2:]) < 0.7:  # the first two warm up
            started = time.perf_counter()
            trainer.epoch(0, note)
        some = whole.subset(spread(range(len(whole)), 2 * network.classifier.batch_size))
        for _ in range(2):
            started = time.perf_counter()
            list(network.classifier.probabilities(some.store.arrays()))
    forward = (time.perf_counter() - started) / len(some) / recipe.modality.view_count
    processes = setup.hardware.ranks.count
    return Rates(statistics.median(steps[2:]) / len(split) / processes, forward / processes, start)
