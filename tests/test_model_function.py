"""`train` and `compare` on a user's own model, given as a function of the number of classes."""

import html
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from torch import nn

import twofold

from helpers import assert_same_weights, refused, sample_digits, stopped_after, train, write_tones


class Net(nn.Module):
    """It takes grey pictures of 28x28, and no others."""

    def __init__(self, classes, activation=torch.relu):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2))
        self.second = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.MaxPool2d(2))
        self.head, self.activation = nn.Linear(16 * 5 * 5, classes), activation

    def forward(self, images):
        features = self.second(self.activation(self.first(images)))
        return self.head(self.activation(features).flatten(1))


OPTIONS = {"model": lambda classes: Net(classes), "method": "dpl+dpm", "epochs": 12}


@pytest.fixture(scope="module")
def own(digits, tmp_path_factory):
    return train(digits, tmp_path_factory.mktemp("run"), report=True, **OPTIONS)


def test_it_learns_and_every_function_opens_the_run_again(own, digits, tmp_path):
    assert (own.recipe.model, own.recipe.pretrained) == ("own/Net", False)
    assert own.test.accuracy >= 0.9
    assert twofold.evaluate(own, digits, model=Net, device="cpu") == own.test
    assert isinstance(twofold.load(own, model=Net).model, Net)
    assert len(twofold.decisions(own, digits, tmp_path / "a.png", model=Net).scores) == 1
    twofold.export(own, tmp_path / "a.onnx", model=Net)
    pixels = sample_digits()[:3, 99, :, :, None].repeat(3, 3)
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"pixels": pixels})
    expected = [list(p.probabilities.values()) for p in twofold.predict(own, pixels, model=Net)]
    assert found == pytest.approx(np.array(expected), abs=0.02)


def test_it_resumes_to_the_same_bits(own, digits, tmp_path):
    with stopped_after(5) as on_epoch:
        train(digits, tmp_path, on_epoch=on_epoch, **OPTIONS)
    with refused("Net is a model of your own"):
        train(digits, tmp_path, resume=True, epochs=None)
    assert_same_weights(own.out, train(digits, tmp_path, resume=True, model=Net, epochs=None).out)


def test_a_run_without_its_function_or_with_another_is_refused(own, trained, command):
    assert "give the function that builds it" in command("predict", own.out, "a.png")[0]
    with refused("does not fit own/Net"):
        twofold.load(own, model=lambda classes: Net(classes + 1))
    with refused("holds lenet5, which is rebuilt without model="):
        twofold.load(trained, model=Net)


def test_a_papers_recipe_gives_it_the_papers_input(digits, tmp_path):
    recipe = train(digits, tmp_path, recipe="dpl-mnist", model=Net).recipe
    assert (recipe.input.size, recipe.input.channels, recipe.dpl.cut) == ((28, 28), 1, "first")


def test_it_takes_sound_as_a_spectrogram(tmp_path):
    def model(classes):
        layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveMaxPool2d((4, 1)), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(32, classes))

    run = train(write_tones(tmp_path / "data", range(20)), tmp_path / "run", model=model, epochs=15)
    assert (run.recipe.sound.channels, run.test.accuracy) == (3, 1)


def test_a_study_trains_again_when_the_models_code_has_changed(digits, tmp_path):
    def runs(model):
        options = {"methods": "dpl", "seeds": 1, "epochs": 1, "report": False, "device": "cpu"}
        return [row.runs for row in twofold.compare(digits, tmp_path, model=model, **options).rows]

    assert runs(Net) == runs(lambda classes: Net(classes))
    assert runs(lambda classes: Net(classes, torch.tanh))[0] != runs(Net)[0]
    assert len(list(tmp_path.glob("runs/*"))) == 4


SHARED = nn.Conv2d(1, 2, 28)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net(3), "a function from the number of classes"),
        (lambda: Net(3), "too many positional arguments"),
        (torchvision.models.resnet18, "too many positional arguments"),
        (lambda classes: "net", "it gave a str"),
        (lambda classes: nn.Sequential(SHARED, nn.Flatten(), nn.Linear(2, classes)), "same layers"),
        (lambda _: Net(10), "gives 10 logits, for 3 classes"),
        (lambda classes: nn.Linear(5, classes), "does not take this data, as 28x28"),
    ],
)
def test_a_function_that_cannot_serve_is_named(model, message, digits, tmp_path):
    with refused(message):
        train(digits, tmp_path / "run", model=model)
    assert not (tmp_path / "run").exists()


def tiny(classes, width=4):
    layers = nn.Conv2d(1, width, 5, 4), nn.ReLU(), nn.Conv2d(width, width, 3), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


class Wrapped(nn.Module):
    """As Hugging Face's models answer."""

    def __init__(self, classes):
        super().__init__()
        self.inner = tiny(classes)

    def forward(self, images):
        return SimpleNamespace(logits=self.inner(images))


def test_a_fine_tuned_run_is_resumed_and_repeated_as_one(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"model": Wrapped, "pretrained": True, "settings": {"input.size": [28, 28]}}
    whole = train(digits, "whole", report=True, **options)
    assert whole.recipe.tune.frozen
    with stopped_after(1) as on_epoch:
        train(digits, "broken", on_epoch=on_epoch, **options)
    with refused("cannot resume with other layers"):
        train(digits, "broken", resume=True, model=type("Wrapped", (Wider,), {}))
    assert_same_weights(whole.out, train(digits, "broken", resume=True, model=Wrapped).out)
    page = html.unescape((whole.out / "report.html").read_text())
    (call,) = re.findall(r"twofold\.train\(.*?\)", page)
    assert eval(call, {"twofold": twofold, "YOUR_FUNCTION": Wrapped}).recipe == whole.recipe


class Wider(Wrapped):
    def __init__(self, classes):
        super().__init__(classes)
        self.inner[-1] = nn.Linear(4, classes, bias=False)


def test_each_model_of_one_name_is_timed_for_itself(digits, tmp_path):
    options = {"methods": "plain", "seeds": 1, "minutes": 0.001, "device": "cpu"}
    for model in (tiny, partial(tiny, width=32)):
        twofold.compare(digits, tmp_path, model=model, **options)
    assert len(list(tmp_path.glob("timed-*.toml"))) == 2
    assert "model=YOUR_FUNCTION, methods=['plain']" in (tmp_path / "results.md").read_text()


RELU = nn.ReLU()


def test_lazy_layers_without_a_convolution_follow_the_data_and_the_seed(digits, tmp_path):
    def model(classes):
        layers = nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(8), RELU
        return nn.Sequential(*layers, nn.LazyLinear(classes))

    still = {"optimizer.learning_rate": 1e-12}
    runs = [train(digits, tmp_path / f"{n}", model=model, seed=n, settings=still) for n in (0, 1)]
    first, second = (twofold.load(run, model=model).model[2].weight for run in runs)
    assert first.shape == (8, 28 * 28)
    assert not torch.allclose(first, second)
