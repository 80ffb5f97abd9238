"""Damaged files, streaming, the cache of checks, and `inspect`."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import twofold
from twofold.data import cache as checks
from twofold.data.loading import load
from twofold.data.sources.any_source import read_table
from twofold.media.image.modality import ImageInput
from twofold.media.items import spread
from twofold.media.store import map_batches

from helpers import assert_same_weights, refused, train, write_digits

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.fixture
def data(digits, tmp_path):
    return shutil.copytree(digits, tmp_path / "data")


def damage(data, *names):
    for name in names:
        (data / name).write_bytes((data / "train/0/000.png").read_bytes()[:99])


@pytest.mark.parametrize("memory", [None, 0])
def test_damaged_files_are_named_and_left_out_as_if_absent(memory, data, digits, tmp_path, capsys):
    names = ["train/1/005a.png", "train/2/scan.dcm", "test/0/bad.png"]
    damage(data, *names)

    def on_epoch(entry):
        messages = capsys.readouterr().err
        assert entry["epoch"] > 1 or all(f"Left out {name}: " in messages for name in names)

    run = train(data, tmp_path / "run", memory=memory, quiet=False, on_epoch=on_epoch)
    assert_same_weights(run.out, train(digits, tmp_path / "clean").out)
    assert (run.test.count, run.test.unreadable) == (30, 3)
    recorded = csv.DictReader((run.out / "left_out.csv").read_text().splitlines())
    assert {row["path"] for row in recorded} == set(names)
    score = twofold.evaluate(run.out, data / "test", device="cpu")
    assert (score.accuracy, score.count, score.unreadable) == (run.test.accuracy, 30, 1)


def test_many_damaged_files_or_a_lost_class_stop_the_command(data, trained, tmp_path):
    (data / "train" / "3").mkdir()
    damage(data, "train/3/only.png")
    with refused("no sample can be read of class 3"):
        train(data, tmp_path / "run")
    damage(data, *(f"test/0/bad{n}.png" for n in range(4)))
    with refused("5 of 95 samples cannot be read, which is over 5%.*only.png"):
        train(data, tmp_path / "run")
    with refused("4 of 34 samples cannot be read"):
        twofold.evaluate(trained.out, data)


@pytest.mark.parametrize("modality", [{}, {"input.short_side": 32}])
def test_the_memory_budget_changes_no_result(modality, data, tmp_path):
    for number, file in enumerate(data.glob("*/*/*.png")):  # large enough for several threads
        Image.open(file).resize((200, 150 + number)).save(file, "BMP")
    settings = {"augment.crop": "random", "augment.flip": True, "batch_size": 16, **modality}
    held = train(data, tmp_path / "held", settings=settings)
    for memory in (0, 30_000 / 2**30):
        run = train(data, tmp_path / f"{memory}", settings=settings, memory=memory)
        assert_same_weights(held.out, run.out)
        assert run.test == held.test


def test_no_more_than_the_budget_is_held(digits):
    store = load(read_table(digits), ImageInput(size=(32, 32), channels=1), 10 * 1024 / 2**30).store
    assert (len(store), store.streamed) == (90, 80)


def test_streaming_asks_nothing_of_a_script_under_spawn(digits, tmp_path):
    script = "import multiprocessing, sys, twofold; multiprocessing.set_start_method('spawn')\n"
    script += "print(twofold.train(*sys.argv[1:], model='lenet5', epochs=1, memory=0).test.count)"
    (tmp_path / "script.py").write_text(script)
    command = [sys.executable, tmp_path / "script.py", digits, tmp_path / "run"]
    assert subprocess.check_output(command, text=True) == "30\n"


@pytest.mark.parametrize(("threads", "ahead"), [(1, 0), (3, 0), (2, 2)])
def test_workers_keep_the_order_and_run_no_further_ahead_than_asked(threads, ahead):
    asked = []
    batches = (asked.append(n) or range(n * 20, n * 20 + 20) for n in range(6))
    for number, results in enumerate(map_batches(str, batches, threads, ahead)):
        assert results == [str(n) for n in range(number * 20, number * 20 + 20)]
        assert len(asked) == min(number + 1 + ahead, 6)


def test_a_spread_spans_data_that_is_sorted_by_class():
    assert spread("a" * 10 + "b" * 9, 10).count("b") == 4
    assert spread("abc", 10) == ["a", "b", "c"]


def test_a_file_that_goes_while_streaming_stops_the_run_by_name(data, tmp_path):
    with refused("cannot read .*003.png: no such file"):
        train(
            data, tmp_path / "run", memory=0, on_epoch=lambda _: (data / "train/1/003.png").unlink()
        )


def test_checks_are_remembered_and_never_stale(data, cache, monkeypatch):
    opened, survey = [], ImageInput.survey
    monkeypatch.setattr(
        ImageInput,
        "survey",
        lambda self, item, decode: opened.append(item) or survey(self, item, decode),
    )

    def look():
        opened.clear()
        return twofold.inspect(data), len(opened)

    assert [look()[1], look()[1]] == [90, 90]  # too new to tell a further change by its time
    monkeypatch.setattr(checks, "_CLOCK_TICK", 0)
    first, _ = look()
    assert look() == (first, 0)
    file = data / "train/0/000.png"
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    (data / "test/2/020.png").rename(data / "test/1/moved.png")
    found, count = look()
    assert (count, found.left_out[0]["path"]) == (2, "train/0/000.png")
    assert found.splits["test"] == {"0": 10, "1": 11, "2": 9}
    next(cache.glob("checks/*")).write_text("damaged")
    assert look() == (found, 90)


def test_inspect_reports_what_is_there(tmp_path):
    write_digits(tmp_path / "train", range(6), ["a", "b"])
    write_digits(tmp_path / "train", range(6, 12), ["a"])
    write_digits(tmp_path / "test", [5], ["a", "c"])
    Image.fromarray(np.zeros((50, 90), np.uint8)).save(tmp_path / "test/a/wide.jpg")
    (tmp_path / "README.md").touch()
    found = twofold.inspect(tmp_path)
    assert found.splits == {"train": {"a": 12, "b": 6, "c": 0}, "test": {"a": 2, "b": 0, "c": 1}}
    assert found.sizes["width"] == {"least": 28, "median": 28, "most": 90}
    assert sorted(copies.paths for copies in found.duplicates) == [
        ["train/a/005.png", "test/a/005.png"],
        ["train/b/005.png", "test/c/005.png"],
    ]
    for line in (
        "Height: 28 to 50, median 28",
        "Imbalance: 2.0 to 1",
        "Sets of copies and near copies: 2, of which 1 under two labels and 2 across splits",
        "README.md: not in a class folder",
        "train would stop: classes that are not in the training data: c",
    ):
        assert line in str(found)


def test_a_cache_that_cannot_be_written_only_costs_time(digits, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    monkeypatch.setattr("twofold.data.cache._CLOCK_TICK", 0)
    assert len(load(read_table(digits), ImageInput(), memory=0).store) == 90
