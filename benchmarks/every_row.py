"""Build every row of the papers' tables, and take one training step, on generated samples.

    python benchmarks/every_row.py

Each has its own classes and input size, but a batch of four and no published weights.
Rows that differ only in their subset take the same step, and run once.
"""

import math

import numpy as np

from twofold.console import silenced
from twofold.data.sources.any_source import read_table
from twofold.device.hardware import Hardware
from twofold.recipes.request import Request
from twofold.recipes.resolve import resolve
from twofold.studies.papers import DATASETS, TITLES, rows_of
from twofold.training.fit import build_network, start_trainer

SMALL = {"batch_size": 4, "pretrained": False, "compile": "never"}
SMALL |= {"data.per_class": 2, "data.holdout": 0, "data.validation": 0}


def generated(dataset):
    rng, labels = np.random.default_rng(0), [*range(DATASETS[dataset].classes)] * 2
    if dataset == "SpeechCommands":
        return read_table((rng.normal(0, 0.1, (len(labels), 16_000)), 16_000, labels))
    return read_table((rng.integers(256, size=(len(labels), 32, 32, 3), dtype=np.uint8), labels))


def main():
    rows, seen = [row for table in TITLES for row in rows_of(table) if row.recipe], set()
    tables, hardware = {name: generated(name) for name in DATASETS}, Hardware.choose()
    for row in rows:
        settings = row.settings | SMALL
        if (key := repr((row.dataset, row.recipe, sorted(settings.items())))) in seen:
            continue
        seen.add(key)
        setup = resolve(Request(row.recipe, settings), tables[row.dataset], hardware)
        split = setup.dataset.splits["train"]
        network = build_network(setup.recipe, split, setup.dataset.task, hardware)
        trainer = start_trainer(network, setup.recipe, split.subset(range(4)), [], memory=1)
        before = [weight.detach().clone() for weight in trainer.model.parameters()]
        assert math.isfinite(trainer.epoch(0)["loss"]), row.name
        after = trainer.model.parameters()
        assert any((old != new).any() for old, new in zip(before, after, strict=True)), row.name
        print(row.name, flush=True)
    print(f"{len(rows)} rows, of {len(seen)} kinds, each took a step")


if __name__ == "__main__":
    with silenced(True):
        main()
