"""Kill a run at random moments, half of them during a checkpoint's write, and resume each.

python benchmarks/resuming.py [--kills N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import kills
from helpers import assert_same_weights, write_digits


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=50)
    count, cut_short = parser.parse_args().kills, 0
    with tempfile.TemporaryDirectory() as root:
        data, whole = write_digits(Path(root, "data"), range(25)), Path(root, "whole")
        seconds = kills.unbroken(data, whole)
        for seed in range(count):
            cut_short += kills.broken(data, Path(root, f"{seed}"), seconds, seed, seed % 2)
            assert_same_weights(whole, Path(root, f"{seed}"))
    print(f"All {count} ended with the unbroken run's bits; {cut_short} were killed in a write")


if __name__ == "__main__":
    main()
