"""Try changes to a recipe over several seeds, scored on samples held out of the training data.

    python benchmarks/search.py TRAINING_DATA VARIANTS.toml [--seeds N] [--device D]

Give it no test data. The file has a table `base`, and one for each variant, all of recipe keys.
It prints each run's accuracy, and then each variant's mean and its gain over `base` at equal seeds.
"""

import argparse
import statistics
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path

from twofold.commands.train import training
from twofold.console import silenced
from twofold.training.turns import finish, take_turns


def attempt(data, name, settings, device):
    with tempfile.TemporaryDirectory() as out:
        result = yield from training(data, out, "auto", settings, device=device)
    accuracy = 100 * result.test.accuracy
    print(f"{name}, seed {settings['seed']}: {accuracy:.2f}", flush=True)
    return name, settings["seed"], accuracy


def print_table(results):
    scores = defaultdict(dict)
    for name, seed, accuracy in results:
        scores[name][seed] = accuracy
    print("| Variant | Accuracy | Gain (deviation) | Seeds won |\n|---|--:|--:|--:|")
    for name, by_seed in scores.items():
        gains = [accuracy - scores["base"][seed] for seed, accuracy in by_seed.items()]
        print(
            f"| {name} | {statistics.mean(by_seed.values()):.1f} "
            f"| {statistics.mean(gains):+.1f} ({statistics.stdev(gains):.1f}) "
            f"| {sum(gain > 0 for gain in gains)} of {len(gains)} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", help="one source, or one a seed")
    parser.add_argument("variants", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    variants, sources = tomllib.loads(arguments.variants.read_text()), arguments.data
    jobs = (
        attempt(
            sources[seed % len(sources)],
            name,
            variants["base"] | changes | {"seed": seed},
            arguments.device,
        )
        for name, changes in variants.items()
        for seed in range(arguments.seeds)
    )
    with silenced(True):
        print_table(take_turns(jobs, 4) if arguments.device == "cuda" else map(finish, jobs))


if __name__ == "__main__":
    main()
