import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image

import twofold

from helpers import assert_same_weights, refused, stopped_after, train, weights, write_digits

# Dropout, BatchNorm, both optimizers, augmentation, a schedule and load-shuffle-split among them.
RUNS = {
    "lenet": {"recipe": "dpl-mnist", "settings": {"batch_size": 16}},
    "nin": {"model": "cifar-nin", "per_class": 4, "settings": {"input.size": [8, 8]}},
    "resnet": {
        "model": "cifar-resnet20",
        "method": "dpl+dpm",
        "settings": {"batch_size": 16, "sampler.classes_per_batch": 2, "input.size": [16, 16]},
    },
}


def test_a_run_learns_and_fills_its_folder(trained):
    assert trained.test.accuracy >= 0.9
    assert trained.test.count == 30
    assert {path.name for path in trained.out.iterdir()} == {
        *("model.json", "model.safetensors", "recipe.toml", "metrics.json", "report.html"),
        *("split.csv", "likely_wrong_labels.csv", "trained_on.safetensors"),
    }
    metrics = json.loads((trained.out / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] == trained.test.accuracy
    assert [entry["epoch"] for entry in metrics["history"]] == list(range(1, 61))
    for entry in metrics["history"]:
        extra = entry["explicit"] + entry["consistent"] + entry["balance"]
        assert entry["loss"] == pytest.approx(entry["classification"] + 0.1 * extra, abs=1e-5)
        assert entry["train_seconds"] > 0


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_and_a_run_of_the_saved_recipe_end_with_the_same_bits(name, digits, tmp_path):
    whole = train(digits, tmp_path / "whole", seed=7, **RUNS[name])
    torch.manual_seed(99)
    twofold.train(digits, tmp_path / "again", recipe=whole.out / "recipe.toml", device="cpu")
    with stopped_after(1) as on_epoch:
        train(digits, tmp_path / "broken", seed=7, on_epoch=on_epoch, **RUNS[name])
    moved, seen = (tmp_path / "broken").rename(tmp_path / "moved"), []
    resumed = twofold.train(digits, moved, resume=True, device="cpu", on_epoch=seen.append)
    assert [entry["epoch"] for entry in seen] == [2, 3]
    assert [e["loss"] for e in resumed.history] == [e["loss"] for e in whole.history]
    assert_same_weights(whole.out, tmp_path / "again")
    assert_same_weights(whole.out, moved)


def test_the_seed_matters_and_the_callers_generator_is_left_alone(digits, tmp_path):
    state = torch.get_rng_state()
    runs = [train(digits, tmp_path / str(seed), seed=seed).out for seed in (0, 1)]
    twofold.load(runs[0])
    assert not torch.equal(*(weights(run)["head.1.weight"] for run in runs))
    assert torch.equal(torch.get_rng_state(), state)


def test_test_data_changes_nothing_and_validation_is_tracked(digits, tmp_path):
    shutil.copytree(digits / "train", tmp_path / "data" / "train")
    write_digits(tmp_path / "data" / "val", range(40, 44))
    other = train(tmp_path / "data", tmp_path / "other")
    assert_same_weights(train(digits, tmp_path / "usual").out, other.out)
    assert (other.test, other.validation.count) == (None, 12)
    assert other.history[-1]["validation_accuracy"] == other.validation.accuracy


def test_a_run_is_replaced_only_when_asked_and_only_by_one_that_starts(digits, tmp_path):
    first = train(digits, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with refused("already holds a run"):
        train(digits, tmp_path)
    with refused("unknown model"):
        train(digits, tmp_path, overwrite=True, model="lenet6")
    assert train(digits, tmp_path, resume=True) == first
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert len(train(digits, tmp_path, overwrite=True, epochs=2).history) == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folder_in_use_is_refused(digits, tmp_path):
    def intrude(_):
        with refused("another process"):
            train(digits, tmp_path, overwrite=True)

    assert len(train(digits, tmp_path, on_epoch=intrude).history) == 3


def test_resuming_with_other_settings_or_data_is_refused_by_name(digits, tmp_path):
    data, run = shutil.copytree(digits, tmp_path / "data"), tmp_path / "run"
    with stopped_after(1) as on_epoch:
        train(data, run, on_epoch=on_epoch)
    with refused("unfinished run"):
        twofold.load(run)
    with refused("seed was 0 and is now 4; dpl.alpha was 1.0 and is now 2.0"):
        train(data, run, resume=True, seed=4, settings={"dpl.alpha": 2})
    (data / "test" / "0" / "020.png").unlink()
    with refused("test samples have changed"):
        train(data, run, resume=True)
    (data / "train" / "0" / "000.png").unlink()
    with refused("training images have changed"):
        train(data, run, resume=True)
    (run / "checkpoint.safetensors").write_bytes(b"half")
    with refused("cannot read .*checkpoint.safetensors"):
        train(digits, run, resume=True)


def test_nan_stops_the_run_and_leaves_no_model(digits, tmp_path):
    settings = {"optimizer.learning_rate": 1e30, "optimizer.name": "sgd", "batch_size": 8}
    with refused("loss became (NaN|infinite) in epoch 1.*learning_rate"):
        train(digits, tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


def test_a_class_that_only_the_test_has_stops_the_run_before_training(digits, tmp_path):
    data = shutil.copytree(digits, tmp_path / "data")
    (data / "test" / "1").rename(data / "test" / "one")
    with refused("not in the training data: one"):
        train(data, tmp_path / "run", on_epoch=pytest.fail)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"recipe": "dpl-minst"}, "did you mean 'dpl-mnist'"),
        ({"recipe": "dpl-speech"}, "takes sound"),
        ({"per_class": 0}, "data.per_class must be above 0"),
        ({"settings": {"input.size": [64, 64]}}, "fails on an input of shape"),
    ],
)
def test_bad_options_are_named(options, message, digits, tmp_path):
    with refused(message):
        train(digits, tmp_path, **options)


@pytest.mark.parametrize("method", ["plain", "dpm"])
def test_nin_learns_at_its_papers_rate(method, digits, tmp_path):
    """The schedule's drops are kept, so that the last epoch does not depend on rounding."""
    settings = {"input.size": [12, 12], "batch_size": 20, "augment.pad": 0, "augment.flip": False}
    run = train(digits, tmp_path, model="cifar-nin", method=method, epochs=30, settings=settings)
    assert run.test.accuracy >= 0.7
    assert run.history[-1]["classification"] < 0.3


@pytest.mark.parametrize(("count", "batch_size"), [(2, 128), (3, 3), (5, 7)])
def test_tiny_sets_train_even_if_the_last_batch_is_of_one(count, batch_size, tmp_path):
    data = write_digits(tmp_path / "data", range(count), ["a", "b"])
    options = {"model": "cifar-vgg13", "epochs": 1, "settings": {"batch_size": batch_size}}
    assert train(data, tmp_path / "run", **options).test.count == 2


def test_the_fi8_recipe_splits_80_5_15_and_scores_ten_crops(tmp_path):
    data = write_digits(tmp_path / "data", range(20), ["awe", "fear"])
    for number, file in enumerate(data.glob("*/*")):
        Image.open(file).resize((60 + number, 80)).save(file)
    small = {"input.size": [32, 32], "input.short_side": 40}
    run = train(data, tmp_path / "run", recipe="dpl-fi8", pretrained=False, settings=small)
    assert (run.validation.count, run.test.count) == (2, 6)
    assert twofold.evaluate(run.out, data, device="cpu") == replace(run.test, trained_on=32)
