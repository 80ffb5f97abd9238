"""Being killed, stopped, or starved of disk and memory."""

import errno
import os
import signal
from contextlib import contextmanager
from itertools import count

import pytest
import torch

import twofold
from twofold.runs import checkpoint
from twofold.training.loop import Trainer

import kills
from helpers import assert_same_weights, refused, stopped_after, train

OPTIONS = {"recipe": "auto", "method": "dpl+dpm", "settings": kills.SETTINGS}


@pytest.fixture(scope="module")
def whole(digits, tmp_path_factory):
    return train(digits, tmp_path_factory.mktemp("whole"), **OPTIONS)


@contextmanager
def in_step(number, happen):
    """Gives a list that grows by one with each step."""
    steps, step = [], Trainer.step

    def watched(*arguments):
        steps.append(None)
        if len(steps) == number:
            happen()
        return step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "step", watched)
        yield steps


@pytest.mark.usefixtures("forking")
def test_kills_at_random_moments_resume_to_the_same_bits(digits, tmp_path):
    seconds = kills.unbroken(digits, tmp_path / "whole")
    for seed in range(4):
        kills.broken(digits, tmp_path / f"{seed}", seconds, seed, in_a_write=seed % 2)
        assert_same_weights(tmp_path / "whole", tmp_path / f"{seed}")
        assert not list(tmp_path.glob(f"{seed}/.*.partial"))


@pytest.mark.parametrize(
    ("number", "step", "ending"),
    [
        (signal.SIGINT, 2, KeyboardInterrupt),
        (signal.SIGTERM, 6, SystemExit),
        (signal.SIGTERM, 15, SystemExit),
    ],
)
def test_a_signal_saves_within_the_epoch_and_no_step_is_lost(
    number, step, ending, whole, digits, tmp_path
):
    def send():
        for _ in range(1 + (number == signal.SIGTERM)):  # as from both Slurm and torchrun
            signal.raise_signal(number)

    with in_step(step, send) as steps:
        with pytest.raises(ending):
            train(digits, tmp_path, **OPTIONS)
        assert len(steps) == step
        resumed = train(digits, tmp_path, resume=True)
    with in_step(0, None) as unbroken:
        train(digits, tmp_path / "again", **OPTIONS)
    assert len(steps) == len(unbroken)
    assert_same_weights(whole.out, tmp_path)
    assert [e["loss"] for e in resumed.history] == [e["loss"] for e in whole.history]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_an_early_ctrl_c_spares_the_run_that_was_to_be_overwritten(digits, tmp_path):
    first = train(digits, tmp_path)
    with in_step(1, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        train(digits, tmp_path, overwrite=True, **OPTIONS)
    assert twofold.evaluate(tmp_path, digits, device="cpu") == first.test


def test_saves_follow_the_clock_and_what_they_cost(digits, tmp_path, monkeypatch):
    """By this clock a step takes a second."""
    saved, write = [], checkpoint.Checkpoint.write
    monkeypatch.setattr(
        checkpoint.Writer,
        "is_due",
        property(lambda s, due=checkpoint.Writer.is_due: s.wait() or due.fget(s)),
    )
    monkeypatch.setattr(checkpoint.time, "thread_time", lambda: 0)
    monkeypatch.setattr(
        checkpoint.Checkpoint,
        "write",
        lambda s, path: saved.append(s.notes["tally"]["steps"]) or write(s, path),
    )
    with in_step(0, None) as steps:
        monkeypatch.setattr(checkpoint.time, "monotonic", lambda: len(steps))
        train(digits, tmp_path / "a", epochs=1, settings={"batch_size": 2})
        assert saved == [8, 16, 24, 0]
        saved.clear()
        monkeypatch.setattr(checkpoint.time, "thread_time", count(step=0.3).__next__)
        train(digits, tmp_path / "b", epochs=1, settings={"batch_size": 2})
        assert saved == [8, 25, 0]


def test_a_full_disk_or_memory_leaves_the_last_checkpoint(whole, digits, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with stopped_after(1) as on_epoch:
        train(digits, tmp_path, on_epoch=on_epoch, **OPTIONS)
    with monkeypatch.context() as patch, refused("No space left on device; the one saved before"):
        patch.setattr(os, "fsync", full)
        train(digits, tmp_path, resume=True)
    with (
        in_step(2, lambda: torch.empty(1 << 60, dtype=torch.uint8)),
        refused("out of memory; lower"),
    ):
        train(digits, tmp_path, resume=True)
    assert_same_weights(whole.out, train(digits, tmp_path, resume=True).out)


def test_a_flipped_bit_a_newer_version_and_an_unwritable_folder_are_named(digits, tmp_path):
    with stopped_after(1) as on_epoch:
        train(digits, tmp_path, on_epoch=on_epoch)
    file = tmp_path / "checkpoint.safetensors"
    content = file.read_bytes()
    for changed, message in [
        (content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "is damaged"),
        (content.replace(b'format_version\\": 6', b'format_version\\": 9'), "version 9.*upgrade"),
    ]:
        file.write_bytes(changed)
        with refused(message):
            train(digits, tmp_path, resume=True)
        assert file.read_bytes() == changed
    with refused("cannot write in .*Not a directory"):
        train(digits, file / "run")
