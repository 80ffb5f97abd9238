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

from twofold.data.sources.any_source import read_table
from twofold.device.hardware import Hardware
from twofold.process import keep_freed_memory
from twofold.recipes.request import Request
from twofold.recipes.resolve import resolve
from twofold.training.fit import build_network, start_trainer, whiten_
from twofold.training.loop import Plan
from twofold.training.optimizers import optimizer_tensors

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
        for name, split in data.splits.items():
            images = torch.from_numpy(split.store.block)[split.store.places]
            stored = {"images": images, "labels": split.targets}
            torch.save(stored | {"classes": data.task.classes}, f"cifar10/{name}.pt")
        with contextlib.redirect_stdout(io.StringIO()):
            main("warmup", model)
            return [(main(run, model), reports[-1]) for run in range(runs)]


@torch.no_grad()
def start_again_(trainer, seed, data):
    """In place, so that the compiled and recorded step stays valid."""
    trainer.recipe = recipe = replace(trainer.recipe, seed=seed)
    trainer.plan = Plan(trainer.plan.strata, recipe)
    fresh = build_network(recipe, data.splits["train"], data.task, trainer.hardware)
    trainer.model.load_state_dict(fresh.classifier.backbone.state_dict())
    for tensor in optimizer_tensors(trainer.optimizer).values():
        tensor.zero_()
    for name, mean in trainer.average.means.items():
        mean.copy_(trainer.average.live[name])


def ours(recipe, data, hardware, runs):
    network, results = build_network(recipe, data.splits["train"], data.task, hardware), []
    trainer = start_trainer(network, recipe, data.splits["train"], [], data.memory)
    for seed in range(runs + 1):
        start_again_(trainer, seed, data)
        started = time.perf_counter()
        whiten_(trainer.model, trainer.feed)
        for epoch in range(recipe.epochs):
            trainer.epoch(epoch)
        accuracy = network.classifier.evaluate(data.splits["test"]).score.accuracy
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
    request = Request(Path(__file__).with_suffix(".toml"), {"compile": compiled})
    setup = resolve(request, table, hardware)
    recipe, data = setup.recipe, setup.dataset
    print(f"| {given.runs} runs | Accuracy, % (deviation) | Seconds |\n|---|--:|--:|")
    with hardware.selected():
        for epochs in given.epochs:
            results = ours(recipe.stretched(epochs), data, hardware, given.runs)
            if print_row(f"twofold, {epochs} epochs", results) >= GOAL:
                break
    if given.airbench:
        print_row("cifar10-airbench", airbench(given.airbench.resolve(), data, given.runs))


if __name__ == "__main__":
    keep_freed_memory()
    main()
