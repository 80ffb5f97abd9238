"""`TwofoldClassifier` among scikit-learn's tools, and `Classifier.embed`."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import estimator_checks

import twofold
from twofold.sklearn import TwofoldClassifier

from helpers import refused, sample_digits, tone, train

PIXELS, NUMBERS = sample_digits()[:3, :15].reshape(-1, 28, 28), np.repeat([10, 2, -1], 15)


def estimator():
    settings = {"input.size": [64, 64]}
    return TwofoldClassifier(
        effort="quick", model="timm/test_resnet", settings=settings, device="cpu"
    )


@pytest.mark.parametrize(
    "check",
    [
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
    ],
)
def test_it_passes_the_checks_that_need_no_table_of_numbers(check):
    getattr(estimator_checks, check)("TwofoldClassifier", TwofoldClassifier())


@pytest.mark.usefixtures("random_weights")
def test_it_is_cross_validated_on_paths_and_writes_nothing(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = sorted(map(str, digits.glob("train/*/*.png")))
    labels = [path.split("/")[-2] for path in paths]
    assert is_classifier(estimator())
    assert cross_val_score(estimator(), paths, labels, cv=3).mean() >= 0.8
    search = GridSearchCV(estimator(), {"seed": [0, 1]}, cv=2).fit(np.array(paths)[:, None], labels)
    assert search.predict(paths[:1]).tolist() == ["0"]
    assert not list(tmp_path.iterdir())
    with refused("cannot read nowhere.png"):
        search.predict(["nowhere.png"])
    with refused("not a folder"):
        search.predict([digits / "test"])
    with refused("cannot read nowhere.png"):
        estimator().fit([*paths, "nowhere.png"], [*labels, "0"])


@pytest.mark.usefixtures("random_weights")
def test_labels_keep_their_type_and_a_fitted_one_pickles():
    fitted = estimator().fit(PIXELS, NUMBERS)
    found = fitted.predict_proba(PIXELS)
    assert fitted.classes_.tolist() == [-1, 2, 10]
    assert found.sum(1) == pytest.approx(1, abs=1e-5)
    assert fitted.score(PIXELS, NUMBERS) >= 0.95
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(PIXELS), found)
    with pytest.raises(NotFittedError):
        clone(fitted).predict(PIXELS)
    with pytest.raises(ValueError, match="continuous"):
        estimator().fit(PIXELS, NUMBERS / 7)


def test_it_trains_on_waveforms_by_steps():
    waves = np.stack([tone(hertz + n, 0.4) for hertz in (300, 1500) for n in range(0, 80, 8)])
    labels = np.repeat(["low", "high"], 10)
    fitted = TwofoldClassifier(rate=16e3, epochs=20, device="cpu").fit(waves, labels)
    assert fitted.predict(waves[[0, -1]]).tolist() == ["low", "high"]


def test_an_embedding_is_what_the_last_layer_is_given(trained, digits):
    classifier, files = twofold.load(trained, precision="float32"), digits / "test"
    found = classifier.embed(files)
    expected = [list(each.probabilities.values()) for each in classifier.predict(files)]
    assert (found.shape, found.dtype) == ((30, 84), np.float32)
    logits = classifier.model.head[-1](torch.tensor(found)).detach()
    assert logits.softmax(1).numpy() == pytest.approx(np.array(expected), abs=1e-5)
    with refused("cannot read nowhere.png"):
        classifier.embed([files, "nowhere.png"])


@pytest.mark.parametrize(("model", "width"), [("compact-x2", 512), ("cifar-nin", 192)])
def test_ensembles_and_convolutional_classifiers_embed_too(model, width, digits, tmp_path):
    run = train(
        digits, tmp_path, model=model, epochs=1, per_class=3, settings={"input.size": [16, 16]}
    )
    assert twofold.load(run).embed(PIXELS[:5]).shape == (5, width)
