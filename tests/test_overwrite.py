"""Replacing a run loses neither the old model before its time, nor a file of the user's."""

import errno
import os
import shutil
import signal
from itertools import count
from pathlib import Path

import pytest

import twofold
from twofold.runs import folder as run_folder
from twofold.runs.folder import RunFolder

import kills
from helpers import assert_same_weights, refused, stopped_after, train, write_digits


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    """With fewer classes than the old run, so that no mixture of the two runs' files would load."""
    return write_digits(tmp_path_factory.mktemp("letters"), range(10), ["a", "b"])


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.out, tmp_path / "run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_old_run_stands_until_the_new_one_ends_and_the_new_one_resumes(run, letters, tmp_path):
    before = contents(run)
    with stopped_after(2) as on_epoch:
        train(letters, run, overwrite=True, on_epoch=on_epoch)
    assert contents(run) == before
    with refused("--resume to go on with it"):
        train(letters, run)
    train(letters, run, resume=True)
    fresh = train(letters, tmp_path / "fresh").out
    assert_same_weights(run, fresh)
    assert {path.name for path in run.iterdir()} == {path.name for path in fresh.iterdir()}


def test_whichever_file_operation_is_the_last_one_whole_model_is_left(trained, letters, tmp_path):
    """From some operation on, every one fails, as if the process had been killed there."""
    models = []
    for last in count():
        run, done = shutil.copytree(trained.out, tmp_path / str(last)), count()

        def failing(operation, last=last, done=done):
            def call(*arguments, **options):
                if next(done) >= last:
                    raise OSError(errno.EIO, "the disk has gone")
                return operation(*arguments, **options)

            return call

        with pytest.MonkeyPatch.context() as patch:
            for name in ("replace", "rename", "rmdir", "fsync"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                train(letters, run, overwrite=True, epochs=1)
            except OSError:
                models.append(twofold.load(run).classes)
            else:
                break
        assert RunFolder(run).read_record().classes == models[-1]
        if models[-1] == ["a", "b"]:
            assert list(train(letters, run, resume=True, epochs=1).test.classes) == ["a", "b"]
            assert not list(run.glob(".*"))
    old, new = (models.count(classes) for classes in (["0", "1", "2"], ["a", "b"]))
    assert models == [["0", "1", "2"]] * old + [["a", "b"]] * new
    assert min(old, new) > 3


def test_a_reader_that_meets_the_replacement_gets_one_runs_files(run, letters, monkeypatch):
    read = run_folder.read_tensors

    def replace_first(path):
        monkeypatch.undo()
        train(letters, run, overwrite=True)
        return read(path)

    monkeypatch.setattr(run_folder, "read_tensors", replace_first)
    assert twofold.load(run).classes == ["a", "b"]


@pytest.mark.usefixtures("forking")
def test_retraining_that_is_killed_or_starved_of_disk_leaves_a_model(run, letters):
    seconds = kills.unbroken(letters, run.with_name("whole"))
    for seed, fault in enumerate([signal.SIGKILL, signal.SIGINT, "disk"]):
        kills.broken_retraining(letters, run, seconds, seed, fault)
        assert twofold.predict(run, letters / "a/000.png", device="cpu")[0].label


NAMES = [path.name for path in RunFolder("any").names]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}])
def test_a_file_of_the_users_is_no_run(name, options, letters, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    with refused(f"holds {name}, which twofold did not write") as error:
        train(letters, tmp_path, **options)
    assert "--overwrite" not in str(error.value)
    assert contents(tmp_path) == {name: b'{"mine": 1}'}


@pytest.mark.parametrize("name", [name for name in NAMES if name != "checkpoint.safetensors"])
def test_a_file_of_the_users_among_a_runs_own_is_kept(name, run, letters):
    (run / name).write_text("path,label,split,group\nmine.png,a,train,\n")
    before = contents(run)
    with refused(f"holds .*{name}"):
        train(letters, run, overwrite=True)
    assert contents(run) == before


def test_notes_in_the_list_of_doubtful_labels_are_kept(run, letters):
    with (run / "likely_wrong_labels.csv").open("a") as file:
        file.write("checked up to here\n")
    with refused("holds likely_wrong_labels.csv"):
        train(letters, run, overwrite=True)


def test_a_file_that_appears_during_the_run_is_kept_and_so_is_the_run(letters, tmp_path):
    with refused("holds report.html"):
        train(letters, tmp_path, on_epoch=lambda _: (tmp_path / "report.html").write_text("mine"))
    assert (tmp_path / "report.html").rename(tmp_path / "mine.html").read_text() == "mine"
    assert len(train(letters, tmp_path, resume=True).history) == 3


def test_an_input_and_a_lock_of_the_users_are_kept(letters, tmp_path):
    data = shutil.copytree(letters, tmp_path / "data")
    (data / ".lock").write_text("mine")
    train(data, data)
    before = contents(data)
    with refused("split.csv is an input"):
        train(data / "split.csv", data, overwrite=True)
    with refused("recipe.toml is an input"):
        train(data, data, recipe=data / "recipe.toml", overwrite=True)
    assert contents(data) == before
    assert before[".lock"] == b"mine"


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("stored/*/*")), ids=lambda p: "-".join(p.parts[-2:])
)
def test_every_earlier_releases_run_is_known_as_a_run(folder, letters, tmp_path):
    run = shutil.copytree(folder, tmp_path / "run")
    assert list(train(letters, run, overwrite=True, epochs=1).test.classes) == ["a", "b"]


def test_export_and_decisions_replace_a_file_only_when_asked(trained, digits, tmp_path, command):
    data = shutil.copytree(digits, tmp_path / "data")
    for name, start, *arguments in [
        ("a.onnx", b"\x08", "export"),
        ("a.png", b"\x89", "decisions", data),
    ]:
        (file := tmp_path / name).write_text("mine")
        words = [arguments[0], trained.out, *arguments[1:], file]
        assert "already exists; use --overwrite" in command(*words)[0]
        assert file.read_text() == "mine"
        assert command(*words, "--overwrite")[0] == 0
        assert file.read_bytes().startswith(start)
    with refused("one of the data's own files"):
        twofold.decisions(trained, data, data / "train/0/000.png", overwrite=True)


def test_a_study_keeps_a_file_that_was_put_in_its_folder(letters, tmp_path):
    options = {"recipe": "dpl-mnist", "epochs": 1, "methods": "dpl", "seeds": 1, "at_once": 1}
    twofold.compare(letters, tmp_path, report=False, **options)
    (tmp_path / "dpl-table10.csv").write_text("mine")
    with refused("already holds dpl-table10.csv"):
        twofold.reproduce("dpl-table10", tmp_path, data=letters)
