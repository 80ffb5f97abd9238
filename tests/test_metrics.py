"""Scores against scikit-learn and SciPy, and calibration."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

import twofold
from twofold.classifier.calibration import fit_temperature, usual_temperature
from twofold.classifier.metrics import Answers, accuracy_by_coverage, answer
from twofold.classifier.scoring import score
from twofold.commands.learner import Learner
from twofold.recipes.recipe import Calibration, Recipe, Schedule
from twofold.training.loop import Trainer
from twofold.training.plan import Plan

from helpers import assert_same_weights, stopped_after, train, write_digits


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 1000), st.integers(2, 12), st.integers(1, 80))
def test_every_figure_is_scikit_learns(seed, classes, count):
    luck, numbers = np.random.default_rng(seed), list(range(classes))
    labels = luck.integers(classes, size=count)
    scores = softmax(2 * luck.normal(size=(count, classes)) + 2 * np.eye(classes)[labels], 1)
    answers, guesses = Answers.of(map(answer, scores, labels)), scores.argmax(1)
    found = score(answers, list(map(str, numbers)), split="test", trained_on=0)

    assert found.accuracy == reference.accuracy_score(labels, guesses)
    wilson = binomtest(int((labels == guesses).sum()), count).proportion_ci(method="wilson")
    assert found.interval == pytest.approx(wilson)
    assert found.balanced_accuracy == pytest.approx(
        reference.balanced_accuracy_score(labels, guesses)
    )
    top5 = classes > 5 and reference.top_k_accuracy_score(labels, scores, k=5, labels=numbers)
    assert found.top5_accuracy == (top5 if classes > 5 else None)
    ours = [[c.precision, c.recall, c.f1, c.count] for c in found.classes.values()]
    theirs = reference.precision_recall_fscore_support(
        labels, guesses, labels=numbers, zero_division=np.nan
    )
    np.testing.assert_allclose(np.array(ours, float).T, theirs)
    matrix = [[row.get(name, 0) for name in found.classes] for row in found.confusion.values()]
    assert matrix == reference.confusion_matrix(labels, guesses, labels=numbers).tolist()
    right, sure = calibration_curve(labels == guesses, scores.max(1), n_bins=15)
    sizes = np.histogram(scores.max(1), 15, (0, 1))[0]
    assert found.calibration_error == pytest.approx(abs(right - sure) @ sizes[sizes > 0] / count)
    shares, accuracies = accuracy_by_coverage(answers)
    assert (shares[-1], accuracies[0]) == (1, (labels == guesses)[scores.max(1).argmax()])


@pytest.mark.parametrize("truth", [0.4, 1.0, 2.5])
def test_the_temperature_that_made_the_labels_is_found(truth):
    logits = 2 * torch.randn(20_000, 6)
    labels = torch.multinomial((logits / truth).softmax(1), 1)[:, 0].tolist()
    assert fit_temperature(logits.softmax(1).numpy(), labels, 0.1) == pytest.approx(truth, rel=0.04)


def test_a_few_right_answers_do_not_make_a_model_certain():
    scores = np.tile(np.float32([0.8, 0.1, 0.1]), (10, 1))
    assert fit_temperature(scores, [0] * 10, 0.1) == pytest.approx(usual_temperature(0.1), rel=0.1)


@given(st.integers(1, 30), st.floats(0.01, 0.9), st.booleans())
def test_held_back_samples_join_only_after_the_turn(epochs, rejoin, restart):
    calibration, schedule = (
        Calibration(share=0.1, rejoin=rejoin, restart=restart),
        Schedule(linear=True),
    )
    recipe = Recipe(
        model="", epochs=epochs, batch_size=8, calibration=calibration, schedule=schedule
    )
    plan = Plan(torch.arange(40) % 2, recipe, [3, 4])
    for epoch in range(epochs):
        batches, scales = plan.epoch(epoch)
        counts = torch.cat(batches).bincount().tolist()
        assert counts == [1, 1, 1, *[epoch >= plan.turn] * 2, *[1] * 35]
        assert (scales[-1] < 0.021) == (epoch + 1 in (epochs, restart * plan.turn))
    assert 1 <= plan.turn <= max(epochs - 1, 1)


CALIBRATED = {"calibration.share": 0.2, "label_smoothing": 0.2, "batch_size": 16}


def test_calibration_uses_samples_not_yet_learned_and_never_the_test(digits, tmp_path, monkeypatch):
    learned, used, step, calibrate = set(), [], Trainer.step, Learner.calibrate
    monkeypatch.setattr(Trainer, "step", lambda *a: learned.update(a[2].tolist()) or step(*a))
    monkeypatch.setattr(
        Learner,
        "calibrate",
        lambda s: used.append((set(s.held_back), set(learned))) or calibrate(s),
    )
    run = train(digits, tmp_path / "run", epochs=30, settings=CALIBRATED)
    ((held, before),) = used
    assert (len(held), held & before, len(learned)) == (12, set(), 60)

    other = shutil.copytree(digits / "train", tmp_path / "other" / "train").parent
    write_digits(other / "test", range(50, 55), ["2", "1", "0"])
    with stopped_after(28) as on_epoch:
        train(other, tmp_path / "again", epochs=30, settings=CALIBRATED, on_epoch=on_epoch)
    assert_same_weights(run.out, twofold.train(other, tmp_path / "again", resume=True).out)
    descriptions = [json.loads((tmp_path / n / "model.json").read_text()) for n in ("run", "again")]
    assert descriptions[0] == descriptions[1]

    temperature = descriptions[0].pop("temperature")["value"]
    (tmp_path / "again" / "model.json").write_text(json.dumps(descriptions[0]))
    calibrated, raw = (
        np.array(
            [
                list(p.probabilities.values())
                for p in twofold.predict(out, digits / "test", precision="float32")
            ]
        )
        for out in (run.out, tmp_path / "again")
    )
    assert calibrated == pytest.approx(softmax(np.log(raw) / temperature, 1), abs=1e-5)
    assert run.test.calibration_error < 0.12 < 1 - raw.max(1).mean()


def test_a_validation_split_that_calibrates_says_so_unless_the_subset_forbids_it(digits, tmp_path):
    data = shutil.copytree(digits / "train", tmp_path / "data" / "train").parent
    write_digits(data / "val", range(40, 60))
    run = train(data, tmp_path / "run", settings=CALIBRATED)
    assert twofold.evaluate(run.out, data, device="cpu") == run.validation
    assert "60 validation samples, which also chose the temperature" in str(run.validation)
    subset = train(data, tmp_path / "subset", settings=CALIBRATED, per_class=15)
    assert twofold.load(subset.out).description.temperature.split == "train"
    assert "no part in training or tuning" in twofold.evaluate(subset.out, data).details()
