import gzip
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

import twofold
from twofold.data.idx import MNIST_SAMPLE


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
    """Gives an `on_epoch` that breaks the run off."""

    def on_epoch(entry):
        if entry["epoch"] == epoch:
            raise Stop

    with pytest.raises(Stop):
        yield on_epoch


def small_batch(count=6, size=(8, 8), classes=10, dtype=torch.float64):
    """Images, and labels with both repeated and lone classes."""
    labels = torch.randint(3, (count,))
    labels[-1] = classes - 1
    return torch.randn(count, 3, *size, dtype=dtype), labels
