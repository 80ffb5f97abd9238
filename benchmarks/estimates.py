"""How well `--effort quick` estimates its own accuracy, and finds wrong labels, over many draws.

    python benchmarks/estimates.py DATA... [--per-class 10] [--draws 10]

Each DATA has class folders under `train` and `test`. The test's features are computed once, and a
draw's head answers them. For the wrong labels, one in twenty is changed at random.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch

from twofold.console import silenced
from twofold.data.loading import load
from twofold.data.sources.any_source import read_table
from twofold.device.hardware import Hardware
from twofold.process import keep_freed_memory
from twofold.recipes.request import Request
from twofold.recipes.resolve import resolve
from twofold.training.fit import fit
from twofold.training.log import Log


def fitted(files, labels, request):
    setup, log = resolve(request, read_table((files, labels)), Hardware.choose("cpu")), Log()
    return fit(setup.dataset, setup.recipe, setup.hardware, log=log), log, setup.recipe


@torch.no_grad()
def draws(data, per_class, count):
    request, test = Request("auto", effort="quick"), None
    for draw in range(count):
        rng, folders = random.Random(draw), sorted((data / "train").iterdir())
        files = [f for folder in folders for f in rng.sample(sorted(folder.iterdir()), per_class)]
        labels = [file.parent.name for file in files]
        classifier, log, recipe = fitted(files, labels, request)
        model, score, request = classifier.backbone, log.cross_validation.score, Request(recipe)
        if test is None:
            loaded = load(read_table(data / "test"), recipe.modality)
            test = model.encoder.encode(
                loaded.store, classifier.preprocessor, classifier.hardware, None
            )
            targets = classifier.task.targets(loaded.labels)
        accuracy = (
            (model.head((test - model.mean) * model.scale).argmax(1) == targets).double().mean()
        )
        flipped = rng.sample(range(len(files)), max(len(files) // 20, 1))
        for row in flipped:
            labels[row] = rng.choice([name for name in classifier.classes if name != labels[row]])
        found = fitted(files, labels, request)[1].margins[0][flipped] < 0
        low, high = score.interval
        doubted = (log.margins[0] < 0).double().mean()
        yield score.accuracy - accuracy, low <= accuracy <= high, doubted, found.double().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--per-class", type=int, default=10)
    parser.add_argument("--draws", type=int, default=10)
    given, rows = parser.parse_args(), {}
    for data in given.data:
        rows[data.name] = 100 * np.mean(list(draws(data, given.per_class, given.draws)), axis=0)
    rows["Mean"] = np.mean(list(rows.values()), axis=0)
    print("| Data | Bias, points | Covered, % | Right labels doubted, % | Wrong ones found, % |")
    print("|---|--:|--:|--:|--:|")
    for name, figures in rows.items():
        print("| {} | {:+.1f} | {:.0f} | {:.1f} | {:.0f} |".format(name, *figures))


if __name__ == "__main__":
    keep_freed_memory()
    with silenced(True):
        main()
