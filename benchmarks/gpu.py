"""The GPU tests, and then training speed on one card beside the literal implementations.

    python benchmarks/gpu.py [--networks ...] [--contenders ...] [--cifar DATA --airbench CHECKOUT]

It needs about 50 GB on the card, and no data: it trains on generated noise in 100 classes, so that
`dpn-cifar` splits its batches. All contenders compile at once, and then take turns. With
`--cifar`, `speedrun.py` follows on that data.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from contenders import CONTENDERS
from epochs import Contender, print_table, race
from PIL import Image

EAGER = ["literal-bf16", "twofold-eager", "plain-eager"]
# The stored images' size, how many there are of each class, and the contenders.
RACES = {
    "resnet18-dpl": (32, 128, ["literal", "twofold", "plain", *EAGER[:2]]),
    "dp-resnet56": (32, 128, ["literal", "twofold", "plain", *EAGER]),
    "dp-resnet50": (256, 16, ["literal", "twofold", "plain"]),
}


def write_class(root, size, count, label):
    folder = Path(root, str(size), "train", f"{label:02}")
    folder.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(label).integers(256, size=(count, size, size, 3), dtype=np.uint8)
    for number, pixels in enumerate(noise):
        Image.fromarray(pixels).save(folder / f"{number}.bmp")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--networks", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--cifar")
    parser.add_argument("--airbench")
    arguments = parser.parse_args()
    chosen, environment = {*arguments.contenders, "twofold"}, dict(os.environ)
    with tempfile.TemporaryDirectory() as root:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path(root, "cache")))
        os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "4", "OMP_NUM_THREADS": "1"}
        with ProcessPoolExecutor() as pool:
            for size, count in {row[:2] for row in RACES.values()}:
                list(pool.map(partial(write_class, root, size, count), range(100)))
        fields = {}
        for network in arguments.networks:
            size, count, names = RACES[network]
            options = f"{root}/{size}", str(count), "cuda"
            fields[network] = [Contender(network, n, *options) for n in names if n in chosen]
        everyone = [contender for field in fields.values() for contender in field]
        for contender in everyone:
            contender.start()
        tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short"]
        status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
        for contender in everyone:
            contender.run_epoch()
        for network, field in fields.items():
            print_table(network, race(field, rounds=3))
    if arguments.cifar:
        peer = ["--airbench", arguments.airbench] if arguments.airbench else []
        speedrun = [sys.executable, Path(__file__).with_name("speedrun.py"), arguments.cifar, *peer]
        status |= subprocess.run(speedrun, env=environment).returncode
    sys.exit(status)


if __name__ == "__main__":
    main()
