"""CIFAR-10 to 94% from scratch, beside cifar10-airbench's Muon script from its own checkout.

    python benchmarks/speedrun.py CIFAR10 --airbench CHECKOUT

Both are timed as the record is. The data is loaded, and a first run compiles. The clock then covers
fitting the whitening stem, training, and scoring the test split with six views. twofold tries
longer and longer runs until their mean reaches 94%.
"""

import argparse
import contextlib
import io
import runpy
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from twofold.commands.build import build_objective
from twofold.commands.learner import Learner
from twofold.commands.run_data import RunData
from twofold.commands.settle import settle_recipe
from twofold.data.sources.any_source import read_table
from twofold.training.hardware import Hardware
from twofold.training.optimizers import optimizer_tensors
from twofold.training.plan import Plan
from twofold.training.turns import finish

GOAL = 0.94


def airbench(checkout, data, runs):
    """Each run's accuracy and seconds, as the script itself reports them."""
    main = runpy.run_path(str(checkout / "airbench94_muon.py"))["main"]
    script, reports = main.__globals__, []
    script["print_training_details"] = lambda values, **_: reports.append(values["time_seconds"])
    model = script["CifarNet"]().cuda().to(memory_format=torch.channels_last)
    model.compile(mode="max-autotune")
    with tempfile.TemporaryDirectory() as spare, contextlib.chdir(spare):
        Path("cifar10").mkdir()  # where it looks before it downloads
        for split, store in data.stores.items():
            images = torch.from_numpy(store.block)[store.places]
            stored = {"images": images, "labels": torch.tensor(data.labels[split])}
            torch.save(stored | {"classes": data.classes}, f"cifar10/{split}.pt")
        with contextlib.redirect_stdout(io.StringIO()):
            main("warmup", model)
            return [(main(run, model), reports[-1]) for run in range(runs)]


@torch.no_grad()
def start_again_(trainer, seed, classes):
    """In place, so that the compiled and recorded step stays valid."""
    trainer.recipe = recipe = replace(trainer.recipe, seed=seed)
    trainer.plan = Plan(trainer.plan.labels, recipe)
    trainer.model.load_state_dict(build_objective(recipe, classes)[0].model.state_dict())
    for tensor in optimizer_tensors(trainer.optimizer).values():
        tensor.zero_()
    for name, mean in trainer.average.means.items():
        mean.copy_(trainer.average.live[name])


def ours(recipe, data, hardware, runs):
    learner, results = Learner(data, "train", recipe, hardware), []
    learner.prepare()
    for seed in range(runs + 1):
        start_again_(learner.trainer, seed, len(data.classes))
        started = time.perf_counter()
        learner.whiten_(learner.trainer.feed)
        for epoch in range(recipe.epochs):
            finish(learner.trainer.epoch(epoch))
        accuracy = data.answers(learner.classifier, "test").accuracy
        results.append((accuracy, time.perf_counter() - started))
    return results[1:]


def print_row(name, results):
    accuracies, seconds = zip(*results, strict=True)
    mean, spread = statistics.mean(accuracies), statistics.stdev(accuracies)
    print(f"| {name} | {100 * mean:.2f} ({100 * spread:.2f}) | {statistics.mean(seconds):.2f} |")
    return mean


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="all of CIFAR-10, in any form that twofold reads")
    parser.add_argument("--airbench", type=Path, help="a clone of KellerJordan/cifar10-airbench")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--epochs", type=int, nargs="+", default=[10, 16, 24])
    given, hardware = parser.parse_args(), Hardware.choose()
    table, compiled = read_table(given.data), "always" if hardware.device.type == "cuda" else "auto"
    recipe = settle_recipe(Path(__file__).with_suffix(".toml"), {"compile": compiled}, table)
    data = RunData(table, recipe, memory=None)
    print(f"| {given.runs} runs | Accuracy, % (deviation) | Seconds |\n|---|--:|--:|")
    with hardware.tuned():
        for epochs in given.epochs:
            results = ours(recipe.stretched(epochs), data, hardware, given.runs)
            if print_row(f"twofold, {epochs} epochs", results) >= GOAL:
                break
    if given.airbench:
        print_row("cifar10-airbench", airbench(given.airbench.resolve(), data, given.runs))


if __name__ == "__main__":
    main()
