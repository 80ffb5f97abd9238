import copy
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import twofold
from twofold import DPL, DPM, Mix
from twofold.classifier.explain import Decisions
from twofold.methods.dpm import DecisionHead
from twofold.models.cost import count_parameters

from helpers import gradients, refused, sample_digits, small_batch


def attached(**methods):
    model = twofold.create_model("cifar-resnet20").double()
    return twofold.attach_(model, small_batch()[0], init="paper", **methods)


@pytest.mark.parametrize("cut", ["stem", "stage1", "stage2.1", "stage3", "head.pool"])
def test_lam_zero_gives_the_permuted_plain_logits_at_any_cut(cut):
    objective, (images, labels) = attached(dpl=DPL(cut=cut), dpm=True), small_batch()
    pairing = torch.tensor([3, 0, 1, 2, 5, 4])
    outcome = objective(images, labels, Mix(0.0, pairing))
    plain = objective.model(images)  # still in training mode, and unmixed
    assert_close(outcome.logits, plain[pairing])
    assert_close(outcome.terms["classification"], cross_entropy(plain, labels))


@pytest.mark.parametrize("alpha", [1.0, 0.2, 4.0])
def test_lam_follows_the_beta_distribution(alpha):
    generator = torch.Generator().manual_seed(0)
    draws = [DPL(alpha=alpha).draw(4, generator) for _ in range(3000)]
    lam = torch.stack([draw.lam for draw in draws])
    assert lam.mean() == pytest.approx(0.5, abs=0.025)  # not folded
    assert lam.var() == pytest.approx(1 / (8 * alpha + 4), rel=0.08)
    assert len({tuple(draw.pairing.tolist()) for draw in draws}) == 24  # fixed points too


def test_the_drawn_mix_is_reported_and_evaluation_does_not_mix():
    objective, batch = attached(dpl=True), small_batch()
    outcome = objective(*batch)
    assert_close(objective(*batch, outcome.mix).loss, outcome.loss)
    assert objective.eval()(*batch).mix is None
    with refused("training mode"):
        objective(*batch, outcome.mix)


@pytest.mark.parametrize("off", ["explicit", "consistent", "balance"])
def test_each_loss_can_be_switched_off(off):
    batch = small_batch()
    torch.manual_seed(1)
    full = attached(dpm=DPM(weight=0.3))(*batch)
    torch.manual_seed(1)
    less = attached(dpm=DPM(weight=0.3, **{off: False}))(*batch)
    assert full.terms.keys() - less.terms.keys() == {off}
    assert_close(full.loss - less.loss, 0.3 * full.terms[off])


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        (DPM(), 894_962),
        (DPM(bias=True), 895_076),
        (DPM(min_hidden=2), 895_142),
        (DPM(units={"stage*.*": ["branch.conv1"]}), 876_818),
        (
            DPM(layers=1),
            855_770 + 36 * 9 * (16 + 32 + 64) + 2 * (10 * 16 + 9 * 32 + 8 * 64),
        ),
    ],
)
def test_variants_of_dp_resnet56_have_their_counts(settings, parameters):
    model = twofold.create_model("cifar-resnet56")
    twofold.attach_(model, torch.zeros(1, 3, 8, 8), dpm=settings)
    assert count_parameters(model) == parameters


def test_attaching_leaves_statistics_flags_and_gradients_alone():
    model = twofold.create_model("cifar-resnet20")
    model.stage2.eval()
    state = copy.deepcopy(model.state_dict())
    flags = {name: module.training for name, module in model.named_modules()}
    with torch.no_grad():
        twofold.attach_(model, torch.randn(4, 3, 8, 8), dpl=True, dpm=True, init="paper")
    assert_close({key: model.state_dict()[key] for key in state}, dict(state), rtol=0, atol=0)
    assert all(model.get_submodule(name).training == flag for name, flag in flags.items())
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({}, "say what to attach"),
        ({"dpl": DPL(cut="stage9")}, "no such module.*Valid cuts: .*stage1"),
        ({"dpl": DPL(cut="stage1.0.branch.conv1")}, "goes round it"),
        ({"dpl": DPL(cut="stage2.0.shortcut")}, "goes round it"),
        ({"dpl": DPL(cut="stage1.0.shortcut")}, "goes round it"),  # an nn.Identity
        ({"dpm": DPM(units={"layer*": ["conv"]})}, "matches no module"),
        ({"dpm": DPM(units={"stage1.0": ["conv9"]})}, "matches no layer of 'stage1.0'"),
        ({"dpm": DPM(units={"stage1.0": ["branch.norm"]})}, "'stage1.0.branch.norm'"),
        ({"dpm": DPM(units={"stem": ["conv"], "stem.conv": [""]})}, "share a layer"),
        (
            {"dpl": DPL(cut="stage1.0"), "dpm": DPM(units={"stage1": ["*.branch.conv1"]})},
            "inside the unit 'stage1'",
        ),
    ],
)
def test_a_bad_placement_is_refused_and_leaves_the_model_untouched(methods, message):
    model = twofold.create_model("cifar-resnet20")
    before = repr(model), list(model.state_dict())
    with refused(message):
        twofold.attach_(model, torch.zeros(2, 3, 8, 8), **methods)
    assert (repr(model), list(model.state_dict())) == before


def test_a_second_attachment_and_a_module_that_runs_twice_are_refused():
    with refused("already attached"):
        twofold.attach_(attached(dpl=True).model, small_batch()[0], dpm=True)
    layer = nn.Linear(4, 4)
    with refused("runs 2 times"):
        twofold.attach_(nn.Sequential(layer, layer), torch.zeros(2, 4), dpl=DPL(cut="0"))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_made_after_a_step_trains_alone_and_alike(duplicate):
    objective, batch = attached(dpl=DPL(cut="stage1.2"), dpm=True), small_batch()
    mix = objective(*batch).mix
    twin = duplicate(objective)
    twin(*batch, mix).loss.backward()
    assert all(weight.grad is None for weight in objective.parameters())
    objective(*batch, mix).loss.backward()
    assert_close(gradients(twin), gradients(objective))


def test_standardised_every_module_decides_both_ways_and_as_printed_few_do():
    images = torch.from_numpy(
        sample_digits()[:, :16].reshape(-1, 1, 28, 28)[..., ::2, ::2] / 255
    ).float()
    labels, counts = torch.arange(160) // 16, []
    for settings in (
        DPM(standardize=True, min_hidden=32, normalized_balance=True, weight=1),
        DPM(),
    ):
        model = twofold.create_model("cifar-resnet20", channels=1)
        objective = twofold.attach_(model, images, dpm=settings, init="paper")
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(80):
            rows = torch.randperm(160)[:32]
            objective(images[rows], labels[rows]).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        scores = objective(images, labels).decisions.detach().numpy()
        counts.append(len(Decisions(scores, [], []).both_ways))
    assert counts[0] == 9
    assert counts[1] <= 2


def test_the_head_standardises_as_batch_norm_does_and_takes_a_batch_of_one():
    head, norm = DecisionHead(6, DPM(standardize=True)), torch.nn.BatchNorm1d(6, affine=False)
    for count, is_training in (5, True), (2, True), (1, True), (3, False):
        maps = torch.rand(count, 6, 3, 3)
        standardised = norm.train(is_training and count > 1)(maps.mean((2, 3)))
        assert_close(head.train(is_training)(maps), head.output(head.hidden(standardised).relu()))


def test_constant_planes_decide_evenly():
    decisions = attached(dpm=DPM(constant=True))(*small_batch()).decisions
    assert torch.equal(decisions, torch.full_like(decisions, 0.5))


def test_modules_that_would_die_are_named_unless_the_settings_are_chosen():
    def attach(**options):
        twofold.attach_(twofold.create_model("cifar-resnet20"), torch.zeros(2, 3, 8, 8), **options)

    with pytest.warns(UserWarning, match="and 3 more one or two hidden units"):
        attach(dpm=True)
    with warnings.catch_warnings(action="error"):
        attach(dpm=twofold.DPM(min_hidden=8))
        attach(dpm=True, init="paper")
