"""`--effort quick`: frozen features, their cache, the closed-form head and its cross-validation."""

import csv
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from torch.testing import assert_close

import twofold
from twofold.data.sources.any_source import read_table
from twofold.device.hardware import Hardware
from twofold.features import cache as feature_cache
from twofold.features.encoder import Encoder, find_layers
from twofold.features.ridge import ridge
from twofold.methods.probe import probe
from twofold.recipes.request import Request
from twofold.recipes.resolve import resolve

from helpers import Stop, assert_same_weights, refused, sample_digits, write_digits, write_tones

pytestmark = pytest.mark.usefixtures("random_weights")
SMALL = {"input.size": [64, 64], "precision": "float32"}


def quick(data, out, settings=None, **options):
    usual = {"model": "timm/test_resnet", "device": "cpu", "quiet": True, "report": False}
    options = {"effort": "quick", **usual, **options}
    return twofold.train(data, out, settings=SMALL | (settings or {}), **options)


@pytest.fixture
def encoded(monkeypatch):
    """Gives a list that grows by the size of each batch that an encoder runs on."""
    sizes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda s, x: sizes.append(len(x)) or forward(s, x))
    return sizes


@given(st.integers(0, 99), st.sampled_from([3, 50]), st.sampled_from([2, 7, None]))
def test_the_fit_and_its_answers_for_each_fold_are_scikit_learns(seed, width, count):
    rng = np.random.default_rng(seed)
    x, y, weights = (
        rng.normal(2, 1, (24, width)),
        rng.normal(1, 1, (24, 2)),
        rng.uniform(0.5, 2, 24),
    )
    folds = rng.permutation(24) % (count or 24)
    found = ridge(*map(torch.tensor, (x, y, weights)), 0.3, count and torch.tensor(folds))
    length = np.linalg.norm(x - np.average(x, 0, weights), axis=1).mean()
    reference = Ridge(0.3 * length**2).fit(x, y, weights)
    assert found.weight.numpy() == pytest.approx(reference.coef_, abs=1e-8)
    assert found.bias.numpy() == pytest.approx(reference.intercept_, abs=1e-8)
    options = {"groups": folds, "cv": LeaveOneGroupOut(), "params": {"sample_weight": weights}}
    expected = cross_val_predict(reference, x, y, **options)
    assert found.left_out.numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "shape", "axes"),
    [
        ("test_resnet", {}, (3, 64, 96), (2, 3)),
        ("test_vit", {}, (3, 160, 160), (1,)),
        (
            "swin_tiny_patch4_window7_224",
            {"depths": (2, 2, 2, 2), "embed_dim": 24},
            (3, 224, 224),
            (1, 2),
        ),
    ],
)
def test_features_are_means_over_positions_in_any_layout(name, options, shape, axes):
    model, images, seen = timm.create_model(name, **options).eval(), torch.randn(2, *shape), []
    first, *_ = layers = find_layers(probe(model, images), None)
    model.get_submodule(first).register_forward_hook(lambda *a: seen.append(a[2].mean(axes)))
    last = model.forward_head(model.forward_features(images), pre_logits=True)
    found = Encoder(model, layers, shape)(images)
    assert_close(found[:, : seen[0].shape[1]], seen[0])
    assert_close(found[:, -last.shape[1] :], last)


def test_all_of_a_small_folder_trains_and_is_scored(digits, tmp_path):
    run = quick(data := digits / "train", tmp_path / "run", report=True)
    score = run.cross_validation
    assert (run.test, score.count, score.split) == (None, 60, "cross_validation")
    assert score.accuracy >= 0.8
    assert "60 training samples, by cross-validation" in str(run)
    assert "by cross-validation" in (run.out / "report.html").read_text()
    assert json.loads((run.out / "metrics.json").read_text())["cross_validation"]["count"] == 60
    assert twofold.evaluate(run, data) == score
    assert twofold.evaluate(run, digits).accuracy >= 0.8
    with refused("trained on every image"):
        twofold.evaluate(run, write_digits(tmp_path / "part", range(5)))
    assert_same_weights(
        run.out, quick(data, tmp_path / "again", recipe=run.out / "recipe.toml", effort=None).out
    )


def test_the_exported_file_and_the_embedding_agree_with_predict(digits, tmp_path):
    run, pixels = quick(digits, tmp_path / "run"), sample_digits()[:3, 99, :, :, None].repeat(3, 3)
    classifier = twofold.load(run, precision="float32")
    expected = np.array([list(p.probabilities.values()) for p in classifier.predict(pixels)])
    twofold.export(run, tmp_path / "a.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"pixels": pixels})
    assert found == pytest.approx(expected, abs=0.02)
    logits = classifier.model.head(torch.tensor(classifier.embed(pixels))).detach()
    found = (logits / classifier.description.temperature.value).softmax(1)
    assert found.numpy() == pytest.approx(expected, abs=1e-4)


def test_neither_copies_nor_groups_flatter_the_score(tmp_path):
    """Labels are arbitrary, so only a leak can beat chance."""
    rng = np.random.default_rng(0)
    pictures, labels = rng.integers(256, size=(40, 8, 8, 3), dtype=np.uint8), np.arange(40) % 2
    copies = quick((pictures.repeat(3, 0), labels.repeat(3)), tmp_path / "copies")
    assert copies.cross_validation.accuracy < 0.75
    alike = [(picture ^ bit, k) for k, picture in enumerate(pictures) for bit in (0, 1, 2)]
    tied = [{"image": picture, "label": k % 2, "group": f"g{k}"} for picture, k in alike]
    loose = [{"image": picture, "label": k % 2} for picture, k in alike]
    grouped, leaky = (
        quick(data, tmp_path / f"{n}", {"data.near_copies": False}).cross_validation.accuracy
        for n, data in enumerate((tied, loose))
    )
    assert grouped < 0.75 < 0.85 < leaky


def test_folds_are_even_and_a_lone_sample_is_learned_but_not_scored(tmp_path):
    pixels, labels = sample_digits()[:3, :6].reshape(-1, 28, 28)[:13], [0] * 6 + [1] * 6 + [2]
    request = Request.of("auto", SMALL, "quick", model="timm/test_resnet")
    folds = resolve(request, read_table((pixels, labels)), Hardware.choose("cpu")).dataset.folds(
        "train"
    )
    assert [sorted(folds[n : n + 6].tolist()) for n in (0, 6)] == [list(range(6))] * 2
    run = quick((pixels, labels), tmp_path / "run")
    assert (run.cross_validation.count, run.cross_validation.untested) == (12, ["2"])
    assert twofold.predict(run, pixels[12])[0].label == "2"
    assert quick((pixels[5:7], [0, 1]), tmp_path / "two", report=True).cross_validation is None


def test_a_wrong_label_is_found_and_mending_it_runs_no_network(encoded, tmp_path):
    data = write_digits(tmp_path / "data", range(30), ["a", "b"])
    (data / "a" / "001.png").rename(data / "b" / "wrong.png")
    quick(data, tmp_path / "run", report=True)
    with (tmp_path / "run" / "likely_wrong_labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if float(row["margin"]) < 0]
    assert [(row["path"], row["suggested"]) for row in rows] == [("b/wrong.png", "a")]
    (data / "b" / "wrong.png").rename(data / "a" / "mended.png")
    (data / "c").mkdir()
    for number in range(4):
        Image.fromarray(sample_digits()[2, number]).save(data / "c" / f"{number}.png")
    encoded.clear()
    run = quick(data, tmp_path / "run", overwrite=True, seed=1)
    assert encoded == [4]
    assert twofold.load(run).classes == ["a", "b", "c"]
    assert not (run.out / "likely_wrong_labels.csv").exists()


@pytest.mark.parametrize(
    "change",
    [{"input.size": [32, 128]}, {"precision": "bfloat16"}, {"features.layers": ["layer3"]}, {}],
)
def test_other_views_layers_or_weights_are_never_taken_from_the_cache(
    change, encoded, digits, tmp_path, monkeypatch
):
    quick(digits / "test", tmp_path / "first")
    if not change:
        create = timm.create_model
        monkeypatch.setattr(timm, "create_model", lambda *a, **k: torch.rand(1) and create(*a, **k))
    quick(digits / "test", tmp_path / "second", change)
    assert sum(encoded) == 60


def test_the_cache_keeps_what_was_used_last_within_its_bound(cache, monkeypatch):
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 250)
    for key in (b"a", b"b", b"c"):
        feature_cache.keep({key: 100 * key})
    feature_cache.recall([b"a"])
    feature_cache.trim()
    assert feature_cache.recall([b"a", b"b", b"c"]) == {b"a": 100 * b"a", b"c": 100 * b"c"}
    with sqlite3.connect(cache / "features.sqlite") as database:
        assert database.execute("SELECT SUM(LENGTH(value)) FROM features").fetchone() == (200,)


def test_a_damaged_cache_only_costs_time(cache, digits, tmp_path):
    first = quick(digits / "test", tmp_path / "first")
    (cache / "features.sqlite").write_bytes(b"not a database" * 100)
    assert_same_weights(first.out, quick(digits / "test", tmp_path / "second").out)


def test_a_run_that_stops_in_its_report_keeps_the_old_model_and_resumes(
    digits, tmp_path, monkeypatch
):
    def stop(*_):
        raise Stop

    old = quick(digits, tmp_path / "run", per_class=5)
    monkeypatch.setattr("twofold.report.run_report.write_report", stop)
    with pytest.raises(Stop):
        quick(digits, old.out, overwrite=True, report=True)
    assert twofold.load(old).description.temperature.count == 15
    assert quick(digits, old.out, resume=True).cross_validation.count == 60
    assert_same_weights(old.out, quick(digits, tmp_path / "whole").out)


def test_a_refit_learns_the_validation_split_and_keeps_its_score(digits, tmp_path):
    data = shutil.copytree(digits, tmp_path / "data")
    write_digits(data / "val", range(40, 45))
    plain, refitted = (quick(data, tmp_path / f"{r}", refit=r) for r in (False, True))
    assert plain.validation == refitted.validation
    assert (plain.cross_validation.count, refitted.cross_validation.count) == (60, 75)


def test_sound_is_learned_and_exported(tmp_path):
    options = {"model": "timm/test_resnet", "effort": "quick", "quiet": True}
    run = twofold.train(write_tones(tmp_path / "data", range(30)), tmp_path / "run", **options)
    assert run.cross_validation.accuracy >= 0.9
    assert twofold.export(run, tmp_path / "a.onnx").difference < 0.02


def test_what_needs_gradient_steps_is_still_fine_tuned(digits):
    def is_frozen(effort="quick", **settings):
        request = Request.of("auto", SMALL | {"model": "timm/test_resnet"} | settings, effort)
        return resolve(request, table, Hardware.choose("cpu")).unplaced.features is not None

    table = read_table(digits)
    asked = [{}, {"method": "plain"}, {"method": "dpl"}, {"epochs": 2}, {"augment.flip": True}]
    assert [is_frozen(**each) for each in asked] == [True, True, False, False, False]
    assert not is_frozen("normal")
    assert not is_frozen(pretrained=False)
    with refused("method must be plain with frozen features"):
        is_frozen(method="dpl", **{"features.ridge": 0.1})


def in_groups(groups):
    """Digits 0 and 1, where `groups` gives each class's groups."""
    return [
        {"image": sample_digits()[digit, 5 * place + n], "label": digit, "group": group}
        for digit, names in enumerate(groups)
        for place, group in enumerate(names)
        for n in range(5)
    ]


def test_one_class_alone_is_not_scored_or_calibrated_on(tmp_path):
    run = quick(in_groups(["ab", "c"]), tmp_path / "run", report=True)
    assert (run.cross_validation, twofold.load(run).description.temperature) == (None, None)


def test_a_subset_of_grouped_data_is_still_tested_on_other_groups(tmp_path):
    assert quick(in_groups(["abcde"] * 2), tmp_path / "run", per_class=1).test.count == 10


def test_a_setting_of_the_features_asks_for_them_at_any_effort(digits, tmp_path):
    run = quick(digits, tmp_path / "run", {"features.ridge": 0.1}, effort=None)
    assert (run.recipe.features.ridge, run.cross_validation.count) == (0.1, 60)
    with refused("needs pretrained weights, and compact-small would start from scratch"):
        quick(digits, tmp_path / "other", {"features.ridge": 0.1}, model=None)


def test_features_that_overflow_are_refused_and_not_kept(digits, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "forward", lambda _, inputs: inputs.flatten(1) / 0)
        with refused("features overflow"):
            quick(digits, tmp_path / "run")
    assert quick(digits, tmp_path / "run").test.accuracy >= 0.8


def test_threads_that_share_a_classifier_get_their_own_answers(digits, tmp_path):
    classifier, files = (
        twofold.load(quick(digits, tmp_path / "run")),
        sorted(digits.glob("test/*/*")),
    )
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(classifier.predict, files)) == list(map(classifier.predict, files))
