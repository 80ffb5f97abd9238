"""The parts of `auto`'s training: the frozen front, the head's fit, Muon, averaging, balance."""

import copy
import weakref

import numpy as np
import pytest
import timm
import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import nn
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from torchvision.transforms import functional as reference

import twofold
from twofold.features.ridge import ridge
from twofold.media.image import preprocessor
from twofold.methods.attach import find_sites, insert_
from twofold.methods.criterion import BalancedCrossEntropy
from twofold.methods.front import Back, Front, find_front
from twofold.methods.probe import probe
from twofold.models.compact import Whitening
from twofold.recipes.recipe import Optimizer
from twofold.tasks.classes import Classes
from twofold.training import fit
from twofold.training.loop import Trainer
from twofold.training.optimizers import Average, create_optimizer

from helpers import assert_same_weights, gradients, refused, stopped_after, weights


@pytest.mark.parametrize(
    "name", ["resnet18", "convnext_atto", "efficientnet_b0", "test_vit", "densenet121"]
)
def test_the_back_on_stored_outputs_has_the_whole_models_gradients(name):
    images, labels = torch.randn(4, 3, 160, 160), torch.tensor([0, 1, 2, 1])
    model = timm.create_model(name, num_classes=3)
    trace = probe(model, images)
    cut = find_front(trace, 0.2)
    attached = insert_(trace, find_sites(trace, twofold.DPL(cut=cut), None), "preserve")
    front, back = Front(trace, cut), Back(trace, cut)
    assert back.matches_model()
    model.train()
    front.eval()
    before, found = copy.deepcopy(model.state_dict()), []
    for inputs, module in [(images, model), (back.run_front(images), back)]:
        model.zero_grad()
        objective = twofold.Objective(module, attached, cross_entropy)
        objective(inputs, labels, twofold.Mix(0.3, torch.tensor([1, 2, 3, 0]))).loss.backward()
        found.append({k: v for k, v in gradients(model).items() if v is not None})
    assert_close(*found)
    assert list(found[0]) == [key for key, w in model.named_parameters() if w.requires_grad]
    assert 0 < len(found[0]) < len(list(model.parameters()))
    first = list(before)[:5]  # with its BatchNorm's statistics
    assert all(torch.equal(before[key], model.state_dict()[key]) for key in first)


@pytest.mark.parametrize("name", ["resnet18", "test_vit"])
def test_each_part_does_only_its_own_arithmetic(name):
    images, model = torch.randn(2, 3, 160, 160), timm.create_model(name).eval()
    trace = probe(model, images)
    back = Back(trace, find_front(trace, 0.2))

    def work(function, inputs):
        with FlopCounterMode(display=False) as counter:
            function(inputs)
        return counter.get_total_flops()

    in_front, behind = work(back.run_front, images), work(back, back.run_front(images))
    assert in_front + behind == work(model, images)
    assert 0 < behind < in_front / 2


def test_a_forward_that_was_set_on_a_module_outlasts_the_skipping():
    images, model = torch.randn(2, 3, 64, 64), timm.create_model("resnet10t").eval()
    model.act1.forward = torch.tanh
    before, trace = model(images), probe(model, images)
    assert Back(trace, "layer3").matches_model()
    assert torch.equal(model(images), before)


def test_scoring_between_epochs_moves_no_weight(fine_tune, tmp_path, monkeypatch):
    """A CUDA graph would go on with the old memory. NFNet's gains have a shape that moves."""
    places, step = set(), Trainer.step

    def watched(trainer, *arguments):
        places.add(tuple(weight.data_ptr() for weight in trainer.model.parameters()))
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", watched)
    fine_tune(tmp_path, {"data.validation": 0.2, "validate_every": 1}, model="timm/test_nfnet")
    assert len(places) == 1


def test_a_refit_frees_the_first_trainer_before_it_starts(fine_tune, tmp_path, monkeypatch):
    trainers, start = [], fit.start_trainer

    def watched(*arguments):
        assert [earlier() for earlier in trainers] in ([], [None])
        trainers.append(weakref.ref(trainer := start(*arguments)))
        return trainer

    monkeypatch.setattr(fit, "start_trainer", watched)
    fine_tune(tmp_path, {"data.validation": 0.2}, refit=True, epochs=1)
    assert len(trainers) == 2


STILL = {f"augment.{key}": 0 for key in ("shift", "rotate", "zoom", "colour")}
STILL |= {"precision": "float32", "optimizer.name": "sgd"}


def test_a_vision_transformer_trains_on_stored_outputs(fine_tune, tmp_path):
    run = fine_tune(tmp_path, {"input.size": [160, 160]}, model="timm/test_vit")
    assert (run.recipe.tune.frozen, run.recipe.tune.views) == ("blocks.4", 4)
    assert run.history[-1]["loss"] < run.history[0]["loss"]


class Masked(nn.Module):
    """Its back reads the input again, through a mask that has no gradient."""

    def __init__(self, classes):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1)
        self.head = nn.Linear(8, classes)

    def forward(self, images):
        return self.head((self.second(self.first(images)).relu() * (images > 0)).mean((2, 3)))


def test_a_front_that_cannot_be_skipped_runs_at_every_step(fine_tune, tmp_path):
    settings, options = STILL | {"tune.frozen": "first"}, {"model": Masked, "pretrained": True}
    runs = [fine_tune(tmp_path / f"{n}", settings | {"tune.views": n}, **options) for n in (0, 1)]
    assert_close(*(weights(run.out) for run in runs), rtol=0, atol=1e-4)


def test_the_front_ends_where_the_share_says():
    trace = probe(timm.create_model("resnet18"), torch.zeros(2, 3, 64, 64))
    assert [find_front(trace, share) for share in (0.2, 0.45, 1)] == ["layer3", "layer2", None]


@pytest.fixture
def fine_tune(digits, random_weights):
    """`auto`'s fine-tuning."""

    def run(out, settings=None, **options):
        settings = {"input.size": [64, 64], "tune.share": 0.18, **(settings or {})}
        options = {"model": "timm/resnet10t", "epochs": 3, "device": "cpu", **options}
        return twofold.train(digits, out, settings=settings, quiet=True, report=False, **options)

    return run


def test_fine_tuning_learns_resumes_and_spills_to_disk_alike(fine_tune, digits, tmp_path):
    whole = fine_tune(tmp_path / "whole", method="dpl+dpm")
    assert whole.test.accuracy >= 0.8
    assert whole.recipe.tune.frozen == whole.recipe.dpl.cut == "layer3"
    assert list(whole.recipe.dpm.units) == ["layer4.0"]
    assert twofold.evaluate(whole.out, digits, device="cpu") == whole.test
    with stopped_after(1) as on_epoch:
        fine_tune(tmp_path / "broken", method="dpl+dpm", on_epoch=on_epoch)
    assert_same_weights(whole.out, fine_tune(tmp_path / "broken", resume=True, memory=0).out)


def test_a_stored_front_trains_as_one_that_runs_at_every_step(fine_tune, tmp_path):
    runs = [fine_tune(tmp_path / f"{n}", STILL | {"tune.views": n}).out for n in (0, 1)]
    assert_close(*map(weights, runs), rtol=0, atol=1e-3)


def test_methods_before_a_stored_front_are_refused(fine_tune, tmp_path):
    with refused("dpl.cut must be 'layer3' or later"):
        fine_tune(tmp_path, {"dpl.cut": "layer1"}, method="dpl")
    with refused("dpm.units must be behind the frozen 'layer3'"):
        fine_tune(tmp_path, {"dpm.units": ["layer1.*", "layer4.*"]}, method="dpm")


def test_weights_that_cannot_be_downloaded_name_the_way_out(digits, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with refused("no network.*--no-pretrained"):
        twofold.train(digits, tmp_path, model="timm/resnet10t", quiet=True)


def test_the_head_is_a_ridge_fit_in_which_classes_weigh_the_same():
    labels = torch.tensor([0] * 30 + [1] * 5 + [2] * 10)
    features = (torch.randn(45, 6) + one_hot(labels, 6)).double()
    weight, bias, _ = ridge(features, *Classes.of("abc").regression_goals(labels, True), 0.5)
    root = np.sqrt(15 / labels.bincount()[labels].numpy())[:, None]
    x = features.double().numpy()
    x = x - np.average(x, 0, root[:, 0] ** 2)
    penalty = np.sqrt(0.5) * np.linalg.norm(x, axis=1).mean() * np.eye(6)
    targets = np.vstack([root * one_hot(labels).numpy(), np.zeros((6, 3))])
    solution = np.linalg.lstsq(np.vstack([root * x, penalty]), targets, rcond=None)[0]
    assert (features @ weight.T + bias).numpy() == pytest.approx(
        x @ solution * (1 + np.log(27)), abs=1e-4
    )


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (64, 32, 1, 1)])
def test_muon_steps_along_timms_orthogonalisation_and_keeps_the_weights_size(shape):
    layer = nn.Conv2d(shape[1], shape[0], shape[2]).to(memory_format=torch.channels_last)
    settings = Optimizer(name="muon", learning_rate=0.01, muon_rate=0.1)
    optimizer, before = create_optimizer(layer, settings, torch.float32), copy.deepcopy(layer)
    gradient, layer.bias.grad = torch.randn_like(layer.weight), torch.ones(shape[0])
    layer.weight.grad = gradient.clone()
    for group in optimizer.param_groups:
        group["lr"] = group["initial_lr"]
    optimizer.step()
    direction = zeropower_via_newtonschulz(
        gradient.flatten(1), 3, [(3.4445, -4.775, 2.0315)], dtype=torch.float32
    )
    size = before.weight.norm()
    moved = before.weight - 0.1 * size / min(direction.shape) ** 0.5 * direction.view(shape)
    assert_close(layer.weight, moved * size / moved.norm(), rtol=0, atol=1e-5)
    assert_close(layer.bias, before.bias - 0.01)


def test_a_relative_rate_follows_the_size_of_the_weights():
    layer = nn.Linear(4, 5)
    nn.init.constant_(layer.weight, -3)
    settings = Optimizer(name="adamw", learning_rate=0.01, relative=True)
    groups = create_optimizer(layer, settings, torch.float32).param_groups
    assert [group["initial_lr"] for group in groups] == pytest.approx([0.03, 0.03])


def test_the_average_is_torchs():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    ema = torch.optim.swa_utils.get_ema_multi_avg_fn(0.8)
    ours = Average(model, steps=5)
    theirs = torch.optim.swa_utils.AveragedModel(model, multi_avg_fn=ema, use_buffers=True)
    theirs.update_parameters(model)
    for _ in range(7):
        model(torch.randn(6, 3))
        nn.init.normal_(model[0].weight)
        ours.update_()
        theirs.update_parameters(model)
    ours.adopt_()
    inputs = torch.randn(2, 3)
    assert_close(model.eval()(inputs), theirs.eval()(inputs))


def test_whitening_leaves_patches_uncorrelated():
    images, layer = torch.randn(200, 3, 9, 9).cumsum(1).cumsum(2), Whitening(3)
    layer.fit_(images)
    outputs = layer(images).transpose(0, 1).flatten(1)
    assert_close(outputs[:12] @ outputs[:12].T / outputs.shape[1], torch.eye(12), rtol=0, atol=0.02)
    assert_close(outputs[12:], -outputs[:12])


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_balance_is_cross_entropy_on_even_classes_and_undoes_uneven_ones(smoothing):
    logits, labels = torch.randn(9, 3), torch.arange(9) % 3
    even = BalancedCrossEntropy(smoothing, torch.full((3,), 1 / 3))
    assert_close(even(logits, labels), cross_entropy(logits, labels, label_smoothing=smoothing))
    # Where the input says nothing, the best answer is that all classes are equally likely.
    labels, blind = torch.tensor([0] * 17 + [1] * 2 + [2]), torch.zeros(3, requires_grad=True)
    BalancedCrossEntropy(smoothing, labels.bincount() / 20)(blind.expand(20, 3), labels).backward()
    assert_close(blind.grad, torch.zeros(3))


def test_a_shift_is_by_whole_pixels_and_a_turn_is_torchvisions_on_an_oblong(monkeypatch):
    images = torch.rand(50, 1, 12, 20)
    shifted = preprocessor.move(images, 0.1, 0, 0, 0)[..., 1:-1, 2:-2]
    options = images.unfold(2, 10, 1).unfold(3, 16, 1).flatten(2, 3)
    assert ((options - shifted[:, :, None]).abs().amax((3, 4)).amin(2) < 1e-4).all()
    draws = iter([torch.ones(50, 1), *[torch.zeros(50, 1)] * 3])
    monkeypatch.setattr(preprocessor, "sometimes", lambda *_: next(draws))
    expected = reference.rotate(images, 20, reference.InterpolationMode.BILINEAR)
    inner = ..., slice(3, -3), slice(5, -5)
    assert_close(preprocessor.move(images, 0, 20, 0, 0)[inner], expected[inner], rtol=0, atol=1e-4)


def test_dpl_mixes_its_share_of_steps():
    lams = torch.stack([twofold.DPL(share=0.3).draw(2).lam for _ in range(1000)])
    assert (lams < 1).float().mean() == pytest.approx(0.3, abs=0.05)
