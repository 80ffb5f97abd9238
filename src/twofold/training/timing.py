"""Timing a few steps of a run, to tell how long all of it will take."""

import gc
import statistics
import time
from dataclasses import replace

from twofold.console import silenced
from twofold.media.items import spread
from twofold.recipes.duration import Counts, Rates
from twofold.recipes.recipe import Sampling
from twofold.recipes.resolve import Setup
from twofold.training.fit import build_network, start_trainer
from twofold.training.loop import Trainer


def epochs_until(deadline: float, setup: Setup) -> int:
    """So that the whole run ends at about that time on the monotonic clock."""
    rates = measure_rates(setup)
    gc.collect()  # the trainer that was timed is in a cycle
    return rates.epochs_within(deadline - time.monotonic(), setup.recipe, Counts.of(setup.dataset))


def measure_rates(setup: Setup) -> Rates:
    """Train a model of its own, uncompiled, on two batches for a second or so."""
    dataset, hardware, recipe = setup.dataset, setup.hardware.alone, setup.recipe
    whole, tune, size = dataset.splits["train"], recipe.tune, recipe.batch_size
    # An epoch's first step also prepares the others, so the second is timed where there is one.
    split = whole.subset(spread(range(len(whole)), 2 * size if len(whole) >= 2 * size else size))
    tune = replace(tune, views=min(tune.views, 1), fit_head=False)
    recipe = replace(recipe, compile="never", sampler=Sampling(), tune=tune)
    with silenced(True), hardware.selected():
        started = time.perf_counter()
        network = build_network(recipe, whole, dataset.task, hardware)
        start = time.perf_counter() - started
        trainer = start_trainer(network, recipe, split, [], dataset.memory)
        steps: list[float] = []
        while len(steps) < 2 or sum(steps[1:]) < 0.4:  # the first epoch warms up
            steps.append(_time_last_step(trainer))
        some = whole.subset(spread(range(len(whole)), 2 * network.classifier.batch_size))
        for _ in range(2):
            started = time.perf_counter()
            list(network.classifier.probabilities(some.store.arrays()))
    forward = (time.perf_counter() - started) / len(some) / recipe.modality.view_count
    step = statistics.median(steps[1:]) / min(size, len(split))
    processes = setup.hardware.ranks.count
    return Rates(step / processes, forward / processes, start)


def _time_last_step(trainer: Trainer) -> float:
    times = [time.perf_counter()]

    def note(_: float) -> None:
        trainer.partial.losses.sum().item()  # wait for the device
        times.append(time.perf_counter())

    trainer.epoch(0, note)
    return times[-1] - times[-2]
