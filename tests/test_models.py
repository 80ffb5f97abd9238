import pytest
import torch
from torch import nn
from torch.testing import assert_close

import twofold
from twofold.models.catalogue import ARCHITECTURES
from twofold.models.cost import count_parameters

from helpers import refused

# Parameters at 10 and 100 classes, and the map at the cut.
DPL_MODELS = {
    "cifar-resnet18": (11_173_962, 11_220_132, (64, 32, 32)),
    "cifar-resnet34": (21_282_122, 21_328_292, (64, 32, 32)),
    "cifar-resnet50": (23_520_842, 23_705_252, (256, 32, 32)),
    "cifar-resnet101": (42_512_970, 42_697_380, (256, 32, 32)),
    "cifar-resnet152": (58_156_618, 58_341_028, (256, 32, 32)),
    "cifar-preact18": (11_171_146, 11_217_316, (64, 32, 32)),
    "cifar-preact34": (21_279_306, 21_325_476, (64, 32, 32)),
    "cifar-preact50": (23_509_066, 23_693_476, (256, 32, 32)),
    "cifar-preact101": (42_501_194, 42_685_604, (256, 32, 32)),
    "cifar-preact152": (58_144_842, 58_329_252, (256, 32, 32)),
    "cifar-densenet121": (6_956_298, 7_048_548, (256, 32, 32)),
    "cifar-densenet169": (12_493_322, 12_643_172, (256, 32, 32)),
    "cifar-resnext29-8x64d": (34_426_698, 34_518_948, (256, 32, 32)),
    "cifar-resnext29-16x64d": (68_155_210, 68_247_460, (256, 32, 32)),
    "lenet5": (61_706, 61_706 + 90 * 85, (6, 14, 14)),
    "speech-lenet": (16_321_570 - 20 * 1001, 16_321_570 + 70 * 1001, (20, 78, 48)),
}
# Parameters and millions of MACs, without and with DPMs.
DPN_MODELS = {
    "cifar-nin": (966_986, 222.5, 997_902, 225.9),
    "cifar-resnet20": (272_474, 40.8, 285_374, 43.9),
    "cifar-resnet56": (855_770, 125.7, 894_962, 135.0),
    "cifar-resnet110": (1_730_714, 253.1, 1_809_344, 271.7),
    "cifar-googlenet": (6_166_250, 1521.8, 6_348_512, 1524.3),
    "cifar-vgg13": (9_416_010, 228.3, 9_488_578, 230.4),
}


@pytest.mark.parametrize("name", DPL_MODELS)
def test_dpl_backbones_have_their_counts_and_cuts(name):
    *counts, cut_shape = DPL_MODELS[name]
    architecture, shapes = ARCHITECTURES[name], []
    with torch.device("meta"):
        models = [twofold.create_model(name, classes) for classes in (10, 100)]
        cut = models[0].get_submodule(architecture.placement.cut)
        cut.register_forward_hook(lambda _, __, output: shapes.append(output.shape[1:]))
        models[0](torch.zeros(2, architecture.channels, *architecture.size))
    assert [count_parameters(model) for model in models] == counts
    assert shapes == [cut_shape]


def test_the_list_has_every_model_with_the_counts_of_table_4():
    rows = {row.name: row for row in twofold.list_models()}
    assert {name for name in rows if not name.startswith("compact")} == {*DPL_MODELS, *DPN_MODELS}
    found = {
        name: (r.parameters, round(r.macs / 1e6, 1), r.dpm_parameters, round(r.dpm_macs / 1e6, 1))
        for name, r in rows.items()
        if name in DPN_MODELS
    }
    assert found == DPN_MODELS


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_both_methods_attach_without_changing_the_model_and_train(name):
    architecture = ARCHITECTURES[name]
    size = (
        architecture.size
        if name.endswith(("lenet", "lenet5", "vgg13", "photo", "sound"))
        else (16, 16)
    )
    images, labels = torch.randn(3, architecture.channels, *size), torch.tensor([0, 1, 1])
    model = twofold.create_model(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.Dropout | nn.Dropout2d):
            module.eval()
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    with torch.no_grad():
        plain = model(images)

    objective = twofold.attach_(model, images, dpl=True, dpm=True)
    pairing = torch.tensor([1, 2, 0])
    outcome = objective(images, labels, twofold.Mix(0.0, pairing))
    outcome.loss.backward()

    assert shapes.items() <= {k: v.shape for k, v in model.state_dict().items()}.items()
    plain = plain[0] if isinstance(plain, tuple) else plain  # an ensemble's first member
    assert_close(outcome.logits, plain[pairing], rtol=1e-4, atol=1e-5 * plain.abs().max().item())
    assert all(w.grad.isfinite().all() for w in model.parameters() if w.requires_grad)


def test_an_unknown_model_is_named_with_a_guess():
    with refused("unknown model 'cifar-resnet57'.*did you mean 'cifar-resnet5"):
        twofold.create_model("cifar-resnet57")


def test_overlapping_pools_keep_the_last_row_of_an_odd_map():
    def last_map(name):
        return twofold.create_model(name)[:-1](torch.zeros(2, 3, 32, 32)).shape[2:]

    assert (last_map("compact-deep"), last_map("compact-fine")) == ((3, 3), (4, 4))


def test_a_ensemble_answers_by_the_mean_of_members_that_each_get_a_loss():
    model, images = twofold.create_model("compact-x2", 3), torch.randn(4, 3, 16, 16)
    objective = twofold.attach_(model, images, dpl=True, dpm=True)
    outcome = objective(images, torch.tensor([0, 1, 2, 0]))
    outcome.loss.backward()
    assert len(outcome.decisions) == 6
    assert all(member.head.linear.weight.grad.any() for member in model.members)
    first, second = (member(model.stem(images)) for member in model.eval().members)
    assert not torch.allclose(first, second)
    torch.testing.assert_close(model(images), (first + second) / 2)
