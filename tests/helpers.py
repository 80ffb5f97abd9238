import gzip
from collections import Counter
from contextlib import contextmanager
from functools import cache
from itertools import count

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

import twofold
from twofold.data.dataset import Split
from twofold.data.loading import load
from twofold.data.sources.any_source import read_table
from twofold.data.sources.idx import MNIST_SAMPLE
from twofold.data.table import Table
from twofold.device.hardware import Hardware
from twofold.media.image.modality import ImageInput
from twofold.recipes.resolve import complete, with_places
from twofold.tasks.classes import Classes
from twofold.training.fit import build_network


@cache
def sample_digits():
    """The bundled digits as (digit, 500, 28, 28), read without twofold's reader."""
    content = gzip.decompress((MNIST_SAMPLE / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=16).reshape(10, 500, 28, 28)


def write_digits(folder, rows, names=("0", "1", "2")):
    for digit, name in enumerate(names):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for row in rows:
            Image.fromarray(sample_digits()[digit, row]).save(folder / name / f"{row:03}.png")
    return folder


def tone(hertz, seconds=1.0, rate=16_000):
    """A sine that fades in and out, so that it has no click at either end."""
    time = np.arange(round(seconds * rate)) / rate
    return 0.5 * np.sin(2 * np.pi * hertz * time) * np.sin(np.pi * time / seconds) ** 2


def write_tones(folder, rows):
    """Classes `low` and `high`, as clips of mixed pitch, length and rate in light noise."""
    for name, hertz in {"low": 300, "high": 1500}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for row in rows:
            rng, rate = np.random.default_rng([hertz, row]), (8_000, 16_000, 44_100)[row % 3]
            wave = tone(hertz * rng.uniform(0.9, 1.1), rng.uniform(0.6, 1.4), rate)
            wave += 0.003 * rng.normal(size=len(wave))
            soundfile.write(folder / name / f"{row:03}.wav", wave, rate)
    return folder


def summary(table):
    """Each split's count of each class."""
    splits = {sample.split for sample in table.samples}
    return {split: Counter(table.samples[r].label for r in table.rows(split)) for split in splits}


def pixels_of(table, size, channels=3):
    modality = ImageInput(size=size, channels=channels)
    return np.array([modality.decode(sample.item) for sample in table.samples])


def store_of(pixels, modality):
    """A store of these `(count, height, width, 3)` pixels, all in memory."""
    return load(read_table((pixels, [0] * len(pixels))), modality).store


def completed(name, table=None, **settings):
    """A built-in recipe with what its model needs filled in."""
    return complete(twofold.load_recipe(name), settings, table or Table("image", []))


def network_of(recipe, classes, count=32, device="cpu"):
    """The network that `fit` would build for random pictures, and those with their targets."""
    generator, size = torch.Generator().manual_seed(0), (count, *recipe.input.size, 3)
    pixels = torch.randint(256, size, dtype=torch.uint8, generator=generator)
    split = Split(store_of(pixels, recipe.input), torch.arange(count) % classes)
    task, hardware = (
        Classes.of(list(map(str, range(classes)))),
        Hardware.choose(device, recipe.precision),
    )
    return build_network(with_places(recipe, classes), split, task, hardware), split


def train(data, out, **options):
    """A brief run, of the DPL paper's LeNet-5 unless a model or a recipe is given."""
    if not {"model", "recipe", "resume"} & options.keys():
        options["recipe"] = "dpl-mnist"
    usual = {"epochs": 3, "device": "cpu", "quiet": True, "report": False}
    return twofold.train(data, out, **usual | options)


def weights(run):
    return load_file(run / "model.safetensors")


def assert_same_weights(first, second):
    assert_close(weights(first), weights(second), rtol=0, atol=0)


def gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters()}


def refused(message):
    return pytest.raises(twofold.TwofoldError, match=message)


class Stop(Exception):
    pass


@contextmanager
def stopped_after(epoch):
    """Gives an `on_epoch` that breaks the run off when it has been called so many times."""

    ended = count(1)

    def on_epoch(_):
        if next(ended) == epoch:
            raise Stop

    with pytest.raises(Stop):
        yield on_epoch


def small_batch(count=6, size=(8, 8), classes=10, dtype=torch.float64):
    """Images, and labels with both repeated and lone classes."""
    labels = torch.randint(3, (count,))
    labels[-1] = classes - 1
    return torch.randn(count, 3, *size, dtype=dtype), labels


def clutter(generator, size):
    """A picture of smooth coloured blots, unlike any other."""
    cells = generator.integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)
