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


def race(network, contenders, rounds, options):
    """Each contender's reports, one an epoch."""
    script = Path(__file__).with_name("contenders.py")
    processes, reports = {}, {name: [] for name in contenders}
    try:
        for _ in range(rounds + 1):
            for name in contenders:
                if name in processes:
                    print(file=processes[name].stdin, flush=True)
                else:
                    command = [sys.executable, script, network, name, *options]
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                    processes[name] = subprocess.Popen(command, text=True, **pipes)
                reports[name].append(json.loads(processes[name].stdout.readline()))
                print(network, name, reports[name][-1], file=sys.stderr, flush=True)
    finally:
        for process in processes.values():
            process.communicate()
    return reports


def print_table(network, reports):
    print(f"\n{network}\n")
    print("| | First epoch, s | Epoch, s (range) | Images/s | Time over twofold's | Peak MiB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (first, *rest) in reports.items():
        seconds = [report["seconds"] for report in rest]
        ours = [report["seconds"] for report in reports["twofold"][1:]]
        ratio = statistics.median(a / b for a, b in zip(seconds, ours, strict=True))
        median = statistics.median(seconds)
        print(
            f"| {CONTENDERS[name]} | {first['seconds']:.1f} "
            f"| {median:.2f} ({min(seconds):.2f}-{max(seconds):.2f}) "
            f"| {first['images'] / median:,.0f} | {ratio:.3f} | {rest[-1]['peak_mib']:,} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder with train/CLASS/*.png of 32x32 images")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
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
            print_table(network, race(network, contenders, arguments.rounds, options))


if __name__ == "__main__":
    main()
