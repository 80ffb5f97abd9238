"""Training the models of timm and torchvision."""

import numpy as np
import pytest
import timm
import torchvision
from PIL import Image
from torch.testing import assert_close

import twofold

from helpers import refused, sample_digits

# A recipe that leaves the modality to the weights, at a rate that leaves the weights as they are.
STILL = {"optimizer.learning_rate": 1e-12, "precision": "float32"}


def write_photo(path, short_side):
    """An oblong colour picture that scales and crops by whole pixels."""
    picture = Image.fromarray(np.dstack(sample_digits()[3:6, 0]))
    picture.resize((2 * short_side + 80, 2 * short_side), Image.Resampling.NEAREST).save(path)
    return path


def network_input(run, path):
    classifier, seen = twofold.load(run, device="cpu", precision="float32"), []
    classifier.model.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    classifier.predict(path)
    return seen[0][0], classifier.model


def test_timm_weights_fine_tune_with_their_own_preprocessing(digits, tmp_path):
    try:
        published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    except Exception as error:
        pytest.skip(f"needs the weights: {error}")
    options = {"model": "timm/resnet18", "method": "dpl+dpm", "epochs": 1, "per_class": 2}
    result = twofold.train(digits, tmp_path / "run", recipe="dpl-mnist", settings=STILL, **options)
    photo = write_photo(tmp_path / "photo.png", 235)
    found, model = network_input(result.out, photo)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(published))
    assert result.recipe.model == "timm/resnet18.a1_in1k"
    assert (found - transform(Image.open(photo))).abs().max() < 0.02
    assert_close(model.layer4[1].conv2.weight, published.layer4[1].conv2.weight)
    assert model.layer4[1].conv2.decision_weight.abs().max() < 1e-9


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["squeezenet1_1", "googlenet"])
def test_torchvision_weights_come_with_their_own_preprocessing(name, digits, tmp_path, monkeypatch):
    weights = torchvision.models.get_model_weights(name).DEFAULT
    state = torchvision.models.get_model(name).state_dict()
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *_, **__: state)
    published = torchvision.models.get_model(name, weights=weights)
    options = {"model": f"torchvision/{name}", "epochs": 1, "per_class": 1}
    result = twofold.train(digits, tmp_path / "run", recipe="dpl-mnist", settings=STILL, **options)
    photo = write_photo(tmp_path / "photo.png", 256)
    found, model = network_input(result.out, photo)
    expected = weights.transforms()(Image.open(photo))
    if name == "googlenet":
        expected = published._transform_input(expected[None])[0]
    assert (found - expected).abs().max() < 0.02
    assert_close(next(model.parameters()), next(published.parameters()))


@pytest.mark.parametrize("recipe", ["dpl-fi8", "dpn-imagenet"])
def test_the_papers_large_image_recipes_run(recipe, digits, tmp_path):
    settings = {"input.size": [32, 32], "input.short_side": 40}
    options = {"recipe": recipe, "epochs": 2, "pretrained": False, "settings": settings}
    result = twofold.train(digits, tmp_path, **options)
    assert twofold.evaluate(tmp_path, digits) == result.test


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("timm/resnet19", "did you mean 'resnet1"),
        ("timm/resnet18.best", "resnet18.a1_in1k"),
        ("timm/hf-hub:someone/model", "unknown timm model"),
        ("torchvision/resnet18.V9", "IMAGENET1K_V1"),
        ("cifar-resnet20", "no pretrained weights"),
    ],
)
def test_unknown_models_and_weights_are_named(name, message):
    with refused(message):
        twofold.create_model(name, pretrained=True)


def test_a_failed_download_names_the_way_out(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", offline)
    with refused("no route.*--no-pretrained"):
        twofold.create_model("torchvision/squeezenet1_1", 3, pretrained=True)
