"""Train rows of the papers' tables in full on one card, several at once.

    python benchmarks/paper_rows.py ROWS DATA --out FOLDER [--only PATTERN] [--seeds N]

Each row is an ordinary run, in a folder of its own. Finished runs are kept, and broken ones go on.
"""

import argparse
from fnmatch import fnmatch
from itertools import product
from pathlib import Path

from twofold.commands.train import training
from twofold.console import silenced
from twofold.training.turns import take_turns


def dpn(model, method, classes, **more):
    settings = {"model": model, "method": method, "sampler.classes_per_batch": classes}
    return "dpn-cifar", settings | {f"dpm.{key}": value for key, value in more.items()}


# By name, each row's recipe and settings.
ROWS = {
    "dpl-table8": {
        f"{model}-{method}-{count}": (
            "dpl-cifar",
            {"model": f"cifar-{model}", "method": method, "data.per_class": count},
        )
        for model, method, count in product(
            ("resnet18", "preact18"), ("plain", "dpl"), (500, 400, 300, 200, 100)
        )
    },
    "dpn-table1": {
        "resnet20-dpm-25": dpn("cifar-resnet20", "dpm", 25),
        "resnet20-dpm-50": dpn("cifar-resnet20", "dpm", 50),
        "resnet20-dpm-100": dpn("cifar-resnet20", "dpm", 100),
        "resnet20-normalized-25": dpn("cifar-resnet20", "dpm", 25, normalized_balance=True),
        "resnet20-plain": dpn("cifar-resnet20", "plain", 100),
    },
    "dpl-table1": {
        f"resnet18-{method}": ("dpl-cifar", {"method": method}) for method in ("plain", "dpl")
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", choices=ROWS)
    parser.add_argument("data", help="CIFAR-10 for Table 8, and CIFAR-100 for the others")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", default="*", help="a pattern of rows' names")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=5)
    arguments = parser.parse_args()
    jobs = (
        training(
            arguments.data,
            arguments.out / f"{arguments.rows}-{name}-seed{seed}",
            recipe,
            settings | {"seed": seed},
            device="cuda",
            resume=True,
        )
        for seed in range(arguments.seeds)
        for name, (recipe, settings) in ROWS[arguments.rows].items()
        if fnmatch(name, arguments.only)
    )
    with silenced(True):
        for result in take_turns(jobs, arguments.at_once):
            print(f"{result.out.name}: {result.test}", flush=True)


if __name__ == "__main__":
    main()
