"""Mixup, CutMix and squeeze-and-excitation, against their definitions."""

import copy

import pytest
import timm
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import twofold
from twofold.methods.controls import SE, add_gates_, cutmix
from twofold.models.cost import count_parameters

from helpers import completed, network_of, small_batch, train


def build(model, method):
    return network_of(completed("dpn-cifar", model=model, method=method), 10)[0].objective


@pytest.mark.parametrize(("depth", "count"), [(56, 861_818), (110, 1_742_810)])
def test_se_resnets_have_the_papers_parameters(depth, count):
    assert count_parameters(build(f"cifar-resnet{depth}", "se").model) == count


def test_the_gate_follows_the_second_norm_and_precedes_the_addition():
    gated, plain = (build("cifar-resnet20", name).model.stage2[0] for name in ("se", "plain"))
    x, gate = torch.randn(3, 16, 8, 8), gated.branch.norm.gate
    branch = plain.branch(x)
    weights = (
        (branch.mean((2, 3)) @ gate.squeeze.weight.T).relu() @ gate.excite.weight.T
    ).sigmoid()
    assert_close(gated(x), (branch * weights[:, :, None, None] + plain.shortcut(x)).relu())


@pytest.mark.parametrize("name", ["convnext_atto", "test_efficientnet", "densenet121"])
def test_gates_leave_a_pretrained_models_outputs_and_learn(name):
    model, images = timm.create_model(name, num_classes=3).eval(), torch.randn(2, 3, 64, 64)
    before = model(images)
    add_gates_(model, images, SE(preserve=True))
    assert_close(copy.deepcopy(model)(images), before)
    model(images).square().sum().backward()
    assert any(w.grad.any() for key, w in model.named_parameters() if "gate.excite" in key)


def test_mixup_blends_the_inputs_and_both_labels():
    objective, (x, y) = build("cifar-resnet20", "mixup").double(), small_batch()
    pairing = torch.randperm(len(y))
    logits = objective.model(0.3 * x + 0.7 * x[pairing])
    expected = 0.3 * cross_entropy(logits, y) + 0.7 * cross_entropy(logits, y[pairing])
    assert_close(objective(x, y, twofold.Mix(0.3, pairing)).loss, expected)
    assert_close(objective.eval()(x, y).logits, objective.model(x))


def test_cutmix_pastes_one_box_and_weighs_the_labels_by_its_area():
    images, areas = torch.arange(2.0)[:, None, None, None].expand(2, 3, 20, 30), []
    for _ in range(200):
        mixed, (lam, _) = cutmix(images, twofold.Mix(torch.tensor(0.75), torch.tensor([1, 0])))
        box = mixed[0, 0].bool()
        assert torch.equal(box, box.any(1)[:, None] & box.any(0))
        assert lam.item() == pytest.approx(mixed[1].mean().item())
        areas.append(box.sum().item())
    assert max(areas) == 150  # a quarter, where no edge cuts it
    assert min(areas) < 75


@pytest.mark.parametrize("method", ["mixup", "cutmix", "se"])
def test_a_control_trains_and_its_run_opens(method, digits, tmp_path):
    run = train(digits, tmp_path, method=method, epochs=60)
    assert run.test.accuracy >= 0.8
    assert twofold.evaluate(tmp_path, digits, device="cpu") == run.test
