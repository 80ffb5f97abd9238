"""How fast batches reach the model, beside torchvision; listing time; and memory when streaming.

    python benchmarks/loading.py

It generates its images. Times run from the folder's name to the fifth epoch's last batch, with no
model, and are the median of three rounds in which the loaders take turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import datasets, transforms

from twofold.console import silenced
from twofold.data.loading import MEMORY, load
from twofold.data.sources.any_source import read_table
from twofold.device.hardware import Hardware
from twofold.media.augment import Augmentation
from twofold.media.image.modality import ImageInput
from twofold.training.feed import Feed

EPOCHS = 5
# Count, size and suffix of the files; then the batch, the input, its short side and its padding.
CASES = {
    "10,000 PNGs of 32 px": ((10_000, (32, 32), "png"), (128, 32, None, 4)),
    "64 JPEGs of 12 megapixels": ((64, (4000, 3000), "jpg"), (16, 224, 256, 0)),
}


def write_images(root, count, size, suffix, distinct=None):
    """Smooth colours with grain, which compress about as photos do. Repeats differ in a trailer."""
    rng, files = np.random.default_rng(0), []
    for number in range(count):
        file = Path(root, str(number % 10), f"{number}.{suffix}")
        file.parent.mkdir(parents=True, exist_ok=True)
        if number >= (distinct or count):
            file.write_bytes(files[number % distinct] + str(number).encode())
            continue
        coarse = Image.fromarray(rng.integers(20, 230, (8, 8, 3), dtype=np.uint8))
        grain = rng.integers(16, size=(size[1], size[0], 1), dtype=np.uint8)
        Image.fromarray(np.asarray(coarse.resize(size)) + grain).save(file, quality=90)
        files.append(file.read_bytes() if distinct else None)
    return root


def twofold_batches(root, batch, size, short_side, pad, memory=MEMORY):
    modality = ImageInput(size=(size, size), channels=3, short_side=short_side)
    augmentation, hardware = Augmentation(crop="random", pad=pad, flip=True), Hardware.choose("cpu")
    store = load(read_table(root), modality, memory).store
    feed = Feed(store, modality.fit_preprocessor(store, None), augmentation, hardware)
    for epoch in range(EPOCHS):
        rows = torch.randperm(len(store))
        draws = feed.draw(rows, 0, epoch)
        samples = feed.batches(rows.split(batch), draws, epoch)
        yield from map(feed.inputs, samples, draws.split(batch))


def torchvision_batches(root, batch, size, short_side, pad, workers):
    steps = [transforms.Resize(short_side)] if short_side else []
    steps += [transforms.RandomCrop(size, pad), transforms.RandomHorizontalFlip()]
    steps += [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    folder = datasets.ImageFolder(root, transforms.Compose(steps))
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    loader = torch.utils.data.DataLoader(folder, batch, shuffle=True, **options)
    for _ in range(EPOCHS):
        yield from (images for images, _ in loader)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def race(root, count, setting):
    loaders = {
        "twofold": twofold_batches,
        "twofold, `--memory 0`": partial(twofold_batches, memory=0),
        "torchvision, no workers": partial(torchvision_batches, workers=0),
        "torchvision, a worker a core": partial(torchvision_batches, workers=os.cpu_count()),
    }

    def drain(loader):
        assert sum(map(len, loader(root, *setting))) == EPOCHS * count

    rounds = [[seconds(partial(drain, loader)) for loader in loaders.values()] for _ in range(3)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, taken in zip(loaders, times, strict=True):
        print(f"| {name} | {taken:.2f} | {taken / times[0]:.1f} |", flush=True)


def streaming_peak(root):
    """MiB at the peak of a whole command, and its seconds."""
    command = [sys.executable, "-m", "twofold", "train", root, "--out", f"{root}.run", "--quiet"]
    command += ["--recipe", "dpl-mnist", "--epochs", "1", "--memory", "0"]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_maxrss >> 10, time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as folder, silenced(True):
        os.environ["TWOFOLD_CACHE"] = f"{folder}/cache"
        for count in (10_000, 100_000):
            root = write_images(f"{folder}/{count}", count, (200, 150), "jpg", distinct=100)
            listing, (peak, taken) = seconds(partial(read_table, root)), streaming_peak(root)
            print(f"{count:,} files: listed in {listing:.2f} s; an epoch streamed", end=" ")
            print(f"in {taken:.0f} s with a peak of {peak:,} MiB", flush=True)
        for name, (files, setting) in CASES.items():
            print(f"\n| {name} | Seconds | Over twofold's |\n|---|--:|--:|")
            race(write_images(f"{folder}/{name}", *files), files[0], setting)


if __name__ == "__main__":
    main()
