"""Scores against their definitions and scikit-learn, and calibration."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

import twofold
from twofold.recipes.recipe import Calibration, Recipe, Schedule
from twofold.tasks.classes import Classes
from twofold.tasks.score import Answers, accuracy_by_coverage
from twofold.training import fit
from twofold.training.loop import Plan, Trainer

from helpers import assert_same_weights, stopped_after, train, write_digits


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 1000), st.integers(2, 12), st.integers(1, 80))
def test_every_figure_is_its_definition_or_scikit_learns(seed, classes, count):
    rng, numbers = np.random.default_rng(seed), list(range(classes))
    labels = rng.integers(classes, size=count)
    scores = softmax(2 * rng.normal(size=(count, classes)) + 2 * np.eye(classes)[labels], 1)
    task, guesses = Classes.of(list(map(str, numbers))), scores.argmax(1)
    answers = Answers.of(map(task.answer, scores, labels))
    found = task.score(answers, split="test", trained_on=0)

    assert found.accuracy == reference.accuracy_score(labels, guesses)
    for end in found.interval:  # where the score test just rejects
        assert count * (found.accuracy - end) ** 2 == pytest.approx(3.841459 * end * (1 - end))
    assert found.interval[0] < found.interval[1]
    assert found.balanced_accuracy == pytest.approx(
        reference.balanced_accuracy_score(labels, guesses)
    )
    top5 = classes > 5 and reference.top_k_accuracy_score(labels, scores, k=5, labels=numbers)
    assert found.top5_accuracy == (top5 if classes > 5 else None)
    for number, each in enumerate(found.classes.values()):
        true, said = (labels == number).sum(), (guesses == number).sum()
        hits = ((labels == number) & (guesses == number)).sum()
        ratios = [(hits, said), (hits, true), (2 * hits, true + said)]
        expected = [part / whole if whole else None for part, whole in ratios]
        assert [each.precision, each.recall, each.f1, each.count] == pytest.approx(
            [*expected, true]
        )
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
    labels = torch.multinomial((logits / truth).softmax(1), 1)[:, 0]
    found = Classes.of("abcdef").fit_temperature(logits.softmax(1).numpy(), labels, 0.5, 0.12)
    assert found == pytest.approx(truth, rel=0.04)


def test_a_low_temperature_over_thousands_of_classes_does_not_underflow():
    logits = np.random.default_rng(0).normal(0, 0.1, (2, 20_000))
    found = Classes.of("ab").tempered(softmax(logits, 1).astype(np.float32), 0.08)
    assert found == pytest.approx(softmax(logits / 0.08, 1), rel=1e-3)


def test_a_few_right_answers_do_not_make_a_model_certain():
    scores = np.tile(np.float32([0.8, 0.1, 0.1]), (10, 1))
    prior = fit.usual_temperature(0.1), fit.TEMPERATURE_SPREAD
    found = Classes.of("abc").fit_temperature(scores, torch.tensor([0] * 10), *prior)
    assert found == pytest.approx(0.5, rel=0.1)


@given(st.integers(1, 30), st.floats(0.01, 0.9), st.booleans())
def test_samples_set_aside_join_only_after_the_calibration(epochs, rejoin, restart):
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
        assert counts == [1, 1, 1, *[epoch >= plan.calibration_epoch] * 2, *[1] * 35]
        assert (scales[-1] < 0.021) == (epoch + 1 in (epochs, restart * plan.calibration_epoch))
    assert 1 <= plan.calibration_epoch <= max(epochs - 1, 1)


CALIBRATED = {"calibration.share": 0.2, "label_smoothing": 0.2, "batch_size": 16}


def test_calibration_uses_samples_not_yet_learned_and_never_the_test(digits, tmp_path, monkeypatch):
    learned, used, step, calibrate = set(), [], Trainer.step, fit._calibrate

    def watched(trainer, dataset):
        used.append((set(dataset.calibration_rows), set(learned)))
        return calibrate(trainer, dataset)

    monkeypatch.setattr(Trainer, "step", lambda *a: learned.update(a[2].tolist()) or step(*a))
    monkeypatch.setattr(fit, "_calibrate", watched)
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
