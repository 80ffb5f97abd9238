"""Whole networks against the papers' own way, in float64."""

import copy
import math

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

import twofold
from twofold.models.googlenet import Inception

import literal
from helpers import small_batch

LAYOUTS = pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])


def as_literal(model, of=lambda weight: weight):
    """Our ResNet's weights, or their gradients, in the order of `literal.ResNet`'s."""
    tensors = list(map(of, model.stem.parameters()))
    for unit in (unit for stage in list(model)[1:-1] for unit in stage):
        branch = unit.branch
        for conv, norm in [(branch.conv1, branch.norm1), (branch.conv2, branch.norm)]:
            weight = of(conv.weight)
            if hasattr(conv, "decision_weight"):
                weight = literal.with_plane_weights(weight, of(conv.decision_weight))
            tensors += [weight, of(norm.weight), of(norm.bias)]
        tensors += map(of, unit.shortcut.parameters())
        for head in branch.conv1.children():
            tensors += map(of, head.parameters())
    return [*tensors, *map(of, model.head.parameters())]


def twins(name, widths, depth, layout, categories=0, dpl=False):
    model = twofold.create_model(name).double()
    dpm = twofold.DPM(categories=categories) if categories else False
    objective = twofold.attach_(model, small_batch()[0], dpl=dpl, dpm=dpm, init="paper")
    model.to(memory_format=layout)
    twin = literal.ResNet(widths, depth, categories).double()
    for target, source in zip(twin.parameters(), as_literal(model), strict=True):
        target.data.copy_(source.data)
    return objective, twin


def assert_same_step(objective, loss, twin, twin_loss):
    assert_close(loss, twin_loss, rtol=0, atol=1e-8)
    (loss + twin_loss).backward()
    found = as_literal(objective.model, lambda weight: weight.grad)
    assert_close(found, [weight.grad for weight in twin.parameters()], rtol=1e-8, atol=1e-9)


@LAYOUTS
@pytest.mark.parametrize("size", [(16, 16), (13, 19)])
def test_dpl_equals_running_the_front_twice(size, layout):
    objective, twin = twins("cifar-resnet18", (64, 128, 256, 512), 2, layout, dpl=True)
    (images, labels), pairing = small_batch(4, size), torch.tensor([2, 0, 1, 3])
    loss = objective(images, labels, twofold.Mix(0.3, pairing)).loss
    assert_same_step(objective, loss, twin, literal.dpl_loss(twin, images, labels, 0.3, pairing))
    assert objective.model.stem.norm.num_batches_tracked == 1


@LAYOUTS
@pytest.mark.parametrize(("size", "categories"), [((16, 16), 2), ((9, 15), 5)])
def test_dpm_equals_concatenation(size, categories, layout):
    objective, twin = twins("cifar-resnet20", (16, 32, 64), 3, layout, categories)
    images, labels = small_batch(6, size)
    outcome = objective(images, labels)
    logits, decisions = twin(images)
    assert_close((outcome.logits, outcome.decisions), (logits, torch.stack(decisions)))
    constant = 0.1 * 6 * math.log(6 / categories)
    assert_same_step(
        objective, outcome.loss, twin, literal.dpn_loss(twin, images, labels) - constant
    )
    assert sum(unit.decide[2].weight.grad.abs().sum() > 0 for unit in twin.units) >= 3


@LAYOUTS
def test_both_methods_give_mixed_labels_only_to_modules_behind_the_cut(layout):
    objective, twin = twins("cifar-resnet20", (16, 32, 64), 3, layout, 2, dpl=True)
    (images, labels), lam, pairing = small_batch(6, (11, 8)), 0.6, torch.tensor([1, 5, 3, 2, 4, 0])
    logits, decisions = twin(images, images[pairing], lam)
    hard = one_hot(labels, 10).double()
    mixed = lam * hard + (1 - lam) * hard[pairing]
    extra = sum(
        literal.explicit_by_loops(d)
        + literal.consistent_by_loops(d, hard if number < 3 else mixed)
        + (literal.balance_by_loops(d) - 6 * math.log(3))
        for number, d in enumerate(decisions)
    )
    loss = objective(images, labels, twofold.Mix(lam, pairing)).loss
    assert_same_step(objective, loss, twin, cross_entropy(logits, mixed) + 0.1 * extra / 9)


def test_both_test_modes_of_the_paper_equal_our_evaluation():
    objective, twin = twins("cifar-resnet20", (16, 32, 64), 3, torch.contiguous_format, dpl=True)
    images, labels = small_batch()
    ours = objective.eval()(images, labels).logits
    assert_close(twin.eval()(images, images, 0.5)[0], ours)
    assert_close(twin(images, torch.randn_like(images), 1.0)[0], ours)


def test_googlenet_equals_concatenating_once_before_the_branches():
    model = twofold.create_model("cifar-googlenet").double().eval()
    plain = copy.deepcopy(model.stage3.a)
    twofold.attach_(model, small_batch(2)[0], dpm=True, init="paper")
    module, x = model.stage3.a, torch.randn(2, 192, 5, 7, dtype=torch.float64)
    assert isinstance(module, Inception)
    head = module.one.first.conv.decision_head
    d = ((x.mean((2, 3)) @ head.hidden.weight.T).relu() @ head.output.weight.T).softmax(1)
    for name, branch in plain.named_children():
        fed = module.get_submodule(name).first.conv
        branch.first.conv.weight.data = literal.with_plane_weights(fed.weight, fed.decision_weight)
    assert_close(module(x), plain(literal.concatenate(x, d)))
