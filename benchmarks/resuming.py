"""Kill a run at random moments, half of them during a checkpoint's write, and resume each.
Then break off retrainings, by signals and by a full disk, and predict after each.

    python benchmarks/resuming.py [--kills N] [--retrainings N]
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import torch

import twofold

import kills
from helpers import assert_same_weights, write_digits


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--retrainings", type=int, default=30)
    given = parser.parse_args()
    count, cut_short = given.kills, 0
    with tempfile.TemporaryDirectory() as root:
        data, whole = write_digits(Path(root, "data"), range(25)), Path(root, "whole")
        seconds = kills.unbroken(data, whole)
        for seed in range(count):
            cut_short += kills.broken(data, Path(root, f"{seed}"), seconds, seed, seed % 2)
            assert_same_weights(whole, Path(root, f"{seed}"))
        print(f"All {count} ended with the unbroken run's bits; {cut_short} were killed in a write")
        retrain(Path(root), data, whole, seconds, given.retrainings)


def retrain(root, data, run, seconds, count):
    """Each retraining has other classes than the model that it replaces."""
    other, failed = write_digits(root / "other", range(25), ["a", "b"]), 0
    torch.set_num_threads(1)  # or the forks would hang
    for seed in range(count):
        source = data if twofold.load(run).classes == ["a", "b"] else other
        fault = (signal.SIGKILL, "disk", signal.SIGINT)[seed % 3]
        failed += kills.broken_retraining(source, run, seconds, seed, fault) != 0
        assert twofold.predict(run, data / "0" / "000.png")[0].label
    print(f"predict worked after all {count} retrainings, of which {failed} were broken off")


if __name__ == "__main__":
    main()
