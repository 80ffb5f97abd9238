import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import twofold
from twofold.device.hardware import Hardware

from helpers import refused, sample_digits, train, write_digits


def test_predictions_equal_the_model_on_inputs_prepared_by_hand(trained, digits):
    classifier = twofold.load(trained.out, device="cpu", precision="float32")
    files = sorted(digits.glob("test/*/*.png"))
    seen = np.array([Image.open(file) for file in digits.glob("train/*/*.png")], float)
    inputs = (np.array([Image.open(file) for file in files]) - seen.mean()) / seen.std()
    expected = classifier.model(torch.tensor(inputs).float()[:, None]).softmax(1).tolist()
    predictions = classifier.predict(digits / "test")
    assert [p.path for p in predictions] == list(map(str, files))
    for prediction, scores in zip(predictions, expected, strict=True):
        by_name = dict(zip("012", scores, strict=True))
        assert prediction.probabilities == pytest.approx(by_name, abs=1e-5)
        assert prediction.confidence == prediction.probabilities[str(np.argmax(scores))]


def test_train_evaluate_and_predict_agree_after_the_folder_moves(trained, digits, tmp_path):
    run = shutil.copytree(trained.out, tmp_path / "elsewhere")
    assert twofold.evaluate(run, digits, device="cpu") == trained.test
    predictions = twofold.predict(run, [digits / "test"], device="cpu")
    right = [p.label == p.path.split("/")[-2] for p in predictions]
    assert sum(right) / len(right) == trained.test.accuracy


def test_the_folder_that_was_trained_on_scores_only_what_was_held_out(digits, tmp_path):
    result = train(digits / "train", tmp_path)
    score = twofold.evaluate(tmp_path, digits / "train")
    assert (score.accuracy, score.count, score.trained_on) == (result.test.accuracy, 12, 48)
    assert "12 test samples that the run held out; left out 48 that the run trained on" in str(
        score
    )


def test_copies_of_training_files_never_count(trained, digits, tmp_path):
    with refused("trained on every image"):
        twofold.evaluate(trained.out, digits / "train")
    write_digits(tmp_path / "test", range(18, 23))
    score = twofold.evaluate(trained.out, tmp_path)
    assert (score.count, score.trained_on) == (9, 6)


def test_classes_are_matched_by_name(trained, digits, tmp_path):
    shutil.copytree(digits / "test" / "2", tmp_path / "2")
    assert twofold.evaluate(trained.out, tmp_path).accuracy >= 0.8
    (tmp_path / "2").rename(tmp_path / "two")
    with refused("not in the training data: two"):
        twofold.evaluate(trained.out, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format version 99.*upgrade"),
        ({"classes": ["a", "b"]}, "does not fit"),
        ({"architecture": "os.system"}, "unknown model"),
    ],
)
def test_a_changed_description_is_refused(change, message, trained, tmp_path):
    path = shutil.copytree(trained.out, tmp_path / "run") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with refused(message):
        twofold.load(path.parent)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["convnext_atto", "test_vit"])
def test_the_fast_form_of_a_model_gives_its_outputs_at_every_call(name, precision):
    model = timm.create_model(name, num_classes=200).eval()
    with torch.no_grad():
        for key, weight in model.named_parameters():
            weight.add_(key.endswith("gamma") * 0.3 + 0.01 * torch.randn_like(weight))
    run = Hardware.choose("cpu", precision).for_inference(model)
    for count in (2, 3, 1):
        images = torch.randn(count, 3, 160, 160)
        expected, found = model(images), run(images)
        assert type(found) is torch.Tensor
        share = 1e-4 if precision == "float32" else 0.03
        assert (found - expected).norm() < share * expected.norm()


def test_unsure_samples_among_sure_ones_get_their_own_exact_answers(trained):
    digits = list(sample_digits()[:5, 100:160].reshape(-1, 28, 28))
    mixed, exact = (
        np.array([p.confidence for p in twofold.predict(trained.out, digits, **options)])
        for options in ({"precision": "bfloat16", "device": "cpu"}, {"precision": "float32"})
    )
    assert 20 < (unsure := exact < 0.9).sum() < 280
    assert mixed[unsure] == pytest.approx(exact[unsure], abs=1e-3)
    assert mixed == pytest.approx(exact, abs=0.02)


def test_a_tilde_means_home_in_every_path(digits, tmp_path, monkeypatch):
    home = shutil.copytree(digits, tmp_path / "home" / "data").parent
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    (home / "mine.toml").write_text('model = "lenet5"\nepochs = 1')
    result = train("~/data", "~/run", recipe="~/mine.toml", method="dpm")
    assert twofold.evaluate("~/run", "~/data").accuracy == result.test.accuracy
    assert twofold.predict(result, "~/data/test/0/020.png")[0].error is None
    twofold.decisions("~/run", "~/data", "~/seen.png")
    twofold.compare("~/data", "~/study", methods="plain", seeds=1, recipe="~/mine.toml")
    assert {p.name for p in home.iterdir()} == {"data", "mine.toml", "run", "seen.png", "study"}
    assert list(tmp_path.iterdir()) == [home]
    shutil.copy(digits / "test/0/020.png", "~draft.png")
    assert twofold.predict(result, "~draft.png")[0].error is None


def test_python_mistakes_name_their_remedy(digits, trained, tmp_path):
    with refused("must be a path, not a Classifier"):
        twofold.evaluate(twofold.load(trained), digits)
    with refused("model=lambda classes: MyNet"):
        train(digits, tmp_path, model=torch.nn.Linear(1, 1))
    with refused("is timm/resnet18"):
        train(digits, tmp_path, model="resnet18")
