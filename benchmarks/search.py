"""Try changes to a recipe over several seeds, scored on samples held out of the training data.

    python benchmarks/search.py TRAINING_DATA VARIANTS.toml --out FOLDER [--seeds N]

Give it no test data. The file has a table `base`, and one for each variant, all of recipe keys.
It prints each variant's mean accuracy, and its gain over `base` at equal seeds.
"""

import argparse
import statistics
import tomllib
from collections import defaultdict
from pathlib import Path

from twofold.data.sources.any_source import read_table
from twofold.process import keep_freed_memory
from twofold.recipes.request import Request
from twofold.studies.study import study_in


def print_table(scores):
    print("| Variant | Accuracy | Gain (deviation) | Seeds won |\n|---|--:|--:|--:|")
    for name, accuracies in scores.items():
        gains = [ours - base for ours, base in zip(accuracies, scores["base"], strict=True)]
        print(
            f"| {name} | {statistics.mean(accuracies):.1f} "
            f"| {statistics.mean(gains):+.1f} ({statistics.stdev(gains):.1f}) "
            f"| {sum(gain > 0 for gain in gains)} of {len(gains)} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", help="one source, or one a seed")
    parser.add_argument("variants", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", help="the variants to run beside base")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    variants, trials = tomllib.loads(arguments.variants.read_text()), defaultdict(list)
    device, shared = arguments.device, variants["base"]
    if arguments.only:
        variants = {name: variants[name] for name in ("base", *arguments.only)}
    first, last = arguments.first_seed, arguments.first_seed + arguments.seeds
    with study_in(arguments.out, [], device, None, quiet=False) as study:
        for number, source in enumerate(arguments.data):
            table, seeds = read_table(source), range(first + number, last, len(arguments.data))
            arms = {name: Request("auto", shared, variant=own) for name, own in variants.items()}
            for name, each in study.plan(arms, table, seeds).items():
                trials[name] += each
        pending = study.pending([trial for each in trials.values() for trial in each])
        study.run(pending)
        runs = {name: study.results(each) for name, each in trials.items()}
    print_table({name: [100 * run.test.accuracy for run in each] for name, each in runs.items()})


if __name__ == "__main__":
    keep_freed_memory()
    main()
