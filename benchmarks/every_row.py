"""Build every row of the papers' tables, and take one training step, on generated samples.

    python benchmarks/every_row.py

Each has its own classes and input size, but a batch of four and no published weights.
Rows that differ only in their subset take the same step, and run once.
"""

import math

import numpy as np

from twofold.commands.learner import Learner
from twofold.commands.run_data import RunData
from twofold.commands.settle import settle_recipe
from twofold.console import silenced
from twofold.data.sources.any_source import read_table
from twofold.studies.papers import DATASETS, TITLES, rows_of
from twofold.training.hardware import Hardware

SMALL = {"batch_size": 4, "pretrained": False, "compile": "never"}
SMALL |= {"data.per_class": 2, "data.holdout": 0, "data.validation": 0}


def generated(dataset):
    luck, labels = np.random.default_rng(0), [*range(DATASETS[dataset].classes)] * 2
    if dataset == "SpeechCommands":
        return read_table((luck.normal(0, 0.1, (len(labels), 16_000)), 16_000, labels))
    return read_table((luck.integers(256, size=(len(labels), 32, 32, 3), dtype=np.uint8), labels))


def main():
    rows, seen = [row for table in TITLES for row in rows_of(table) if row.recipe], set()
    tables, data, hardware = {name: generated(name) for name in DATASETS}, {}, Hardware.choose()
    for row in rows:
        recipe = settle_recipe(row.recipe, row.settings | SMALL, tables[row.dataset])
        if (key := (row.dataset, repr(recipe))) in seen:
            continue
        seen.add(key)
        if (shape := (row.dataset, recipe.decoder)) not in data:
            data[shape] = RunData(tables[row.dataset], recipe, None)
        learner = Learner(data[shape], "train", recipe, hardware)
        learner.prepare()
        before = [weight.detach().clone() for weight in learner.trainer.model.parameters()]
        next(steps := learner.trainer.epoch(0))
        steps.close()
        after = learner.trainer.model.parameters()
        assert math.isfinite(learner.trainer.tally.losses[0]), row.name
        assert any((old != new).any() for old, new in zip(before, after, strict=True)), row.name
        print(row.name, flush=True)
    print(f"{len(rows)} rows, of {len(seen)} kinds, each took a step")


if __name__ == "__main__":
    with silenced(True):
        main()
