"""Runs that are killed at random moments and resumed. Each is a fork of the calling process."""

import multiprocessing
import os
import random
import resource
import signal
import time

import torch

import twofold
from twofold.runs import checkpoint
from twofold.storage import partial_of

# Dropout or augmentation, both methods, uneven batches, Muon, averaging and calibration.
SETTINGS = {"batch_size": 8, "sampler.classes_per_batch": 2, "average": 0.2}
SETTINGS |= {"calibration.share": 0.2, "input.size": [16, 16]}


def start(data, out, epochs=5, *, overwrite=False, most_bytes=None):
    def work():
        if most_bytes:
            resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        torch.set_num_threads(1)
        checkpoint.SECONDS_BETWEEN_SAVES, checkpoint.SHARE_OF_THE_TIME = 0.02, 0.5
        options = {"method": "dpl+dpm", "epochs": epochs, "settings": SETTINGS, "device": "cpu"}
        options |= {"overwrite": overwrite, "resume": not overwrite}
        twofold.train(data, out, quiet=True, report=False, **options)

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


def broken_retraining(data, out, seconds, seed, fault):
    """Start to replace the run in `out`. Then send a signal within so many seconds; or, if `fault`
    is "disk", let no file grow past a random size. Returns the exit status."""
    chance = random.Random(seed)
    most_bytes = round(10 ** chance.uniform(2, 6.5)) if fault == "disk" else None
    process = start(data, out, overwrite=True, most_bytes=most_bytes)
    if not most_bytes:
        time.sleep(chance.uniform(0, 1.1) * seconds)
        if process.is_alive():
            os.kill(process.pid, fault)
    process.join()
    return process.exitcode
