"""Time whole epochs, data included, beside the papers' literal implementations.

    python benchmarks/epochs.py CIFAR_CLASS_FOLDERS [--networks ...] [--rounds N]

Each contender is a process of its own. They take turns, one epoch each, so that all of them meet
the same drift in the machine's speed. The first epoch warms up and compiles, and is shown apart.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import CONTENDERS, NETWORKS


class Contender:
    """A process that trains, and its reports: one for warming up, and then one an epoch."""

    def __init__(self, *arguments):
        self.arguments, self.process, self.reports = arguments, None, []

    def start(self):
        command = [sys.executable, Path(__file__).with_name("contenders.py"), *self.arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)

    def run_epoch(self):
        if self.process is None:
            self.start()
        elif self.reports:
            print(file=self.process.stdin, flush=True)
        self.reports.append(json.loads(self.process.stdout.readline()))
        print(*self.arguments[:2], self.reports[-1], file=sys.stderr, flush=True)


def race(contenders, rounds):
    """Let the contenders take turns, and return each one's reports by its name."""
    try:
        while len(contenders[-1].reports) <= rounds:
            for contender in contenders:
                contender.run_epoch()
    finally:
        for contender in contenders:
            if contender.process:
                contender.process.communicate()
    return {contender.arguments[1]: contender.reports for contender in contenders}


def print_table(network, reports):
    print(f"\n{network}\n")
    print("| | Warm-up, s | Epoch, s (range) | Images/s | Time over twofold's | Peak MiB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (first, *rest) in reports.items():
        seconds = [report["seconds"] for report in rest]
        ours = [report["seconds"] for report in reports["twofold"][1:]]
        ratio = statistics.median(a / b for a, b in zip(seconds, ours, strict=True))
        median = statistics.median(seconds)
        print(
            f"| {CONTENDERS[name]} | {first['seconds']:.1f} "
            f"| {median:.3g} ({min(seconds):.3g}-{max(seconds):.3g}) "
            f"| {first['images'] / median:,.0f} | {ratio:.3f} | {rest[-1]['peak_mib']:,} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder with train/CLASS/*.png of 32x32 images")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS)[:3])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--per-class", default="500")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    contenders = [name for name in CONTENDERS if name in {*arguments.contenders, "twofold"}]
    options = [arguments.data, arguments.per_class, arguments.device]
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty  # so that first epochs compile in full
        for network in arguments.networks:
            field = [Contender(network, name, *options) for name in contenders]
            print_table(network, race(field, arguments.rounds))


if __name__ == "__main__":
    main()
