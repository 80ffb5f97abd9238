"""Runs that are killed at random moments and resumed. Each is a fork of the calling process."""

import multiprocessing
import os
import random
import signal
import time

import torch

import twofold
from twofold.storage import partial_of
from twofold.training import checkpoint

# Dropout or augmentation, both methods, uneven batches, Muon, averaging and calibration.
SETTINGS = {"batch_size": 8, "sampler.classes_per_batch": 2, "average": 0.2}
SETTINGS |= {"calibration.share": 0.2, "input.size": [16, 16]}


def start(data, out, epochs=5):
    def work():
        torch.set_num_threads(1)
        checkpoint.SECONDS_BETWEEN_SAVES, checkpoint.SHARE_OF_THE_TIME = 0.02, 0.5
        options = {"method": "dpl+dpm", "epochs": epochs, "settings": SETTINGS, "device": "cpu"}
        twofold.train(data, out, resume=True, quiet=True, report=False, **options)

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def unbroken(data, out):
    """Returns the seconds that it took."""
    import torch._dynamo  # noqa: F401  # or each fork would, and most kills would fall there

    started, process = time.monotonic(), start(data, out)
    process.join()
    assert process.exitcode == 0
    return time.monotonic() - started


def broken(data, out, seconds, seed, in_a_write):
    """Kill a run within so many seconds, and resume it. Returns whether a write was cut short."""
    process, partial = start(data, out), partial_of(out / "checkpoint.safetensors")
    time.sleep(random.Random(seed).uniform(0, 0.7 if in_a_write else 1) * seconds)
    while in_a_write and process.is_alive() and not partial.exists():
        pass
    if process.is_alive():
        os.kill(process.pid, signal.SIGKILL)
    process.join()
    was_writing = partial.exists()
    unbroken(data, out)
    return was_writing
