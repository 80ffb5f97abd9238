"""Finding the cut and the units in models that declare neither."""

import json
import subprocess
import sys

import pytest
import timm
import torch
import torchvision
from timm.layers import Conv2dSame, pad_same
from torch import nn
from torch.nn.functional import conv2d, cross_entropy, linear
from torch.testing import assert_close

import twofold
from twofold import DPL, DPM, Mix
from twofold.models.cost import count_parameters

import literal
from families import check_attachment, make_repeatable_
from helpers import refused


def create(name):
    return twofold.create_model(name, 10)


def users_sequential():
    def stage(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(
        *stage(3, 8), *stage(8, 16), *stage(16, 16), nn.Flatten(), nn.Linear(256, 4)
    )


# The input's side, the cut, the number of units, and one unit with the layers that it feeds.
FAMILIES = {
    "timm/resnet18": (64, "layer1", 8, "layer2.0", ("conv1", "conv2")),
    "timm/seresnet18": (64, "layer1", 8, "layer1.0", ("conv1", "conv2")),
    "torchvision/resnet50": (64, "layer1", 16, "layer1.0", ("conv1", "conv2", "conv3")),
    "torchvision/resnext50_32x4d": (64, "layer1", 16, "layer3.0", ("conv1", "conv3")),
    "torchvision/densenet121": (
        *(64, "features.denseblock1", 4, "features.denseblock1"),
        tuple(f"denselayer{number}.conv1" for number in range(1, 7)),
    ),
    "torchvision/vgg11_bn": (64, "features.7", 7, "features.4", ("",)),
    "torchvision/alexnet": (96, "features.2", 4, "features.3", ("",)),
    "torchvision/googlenet": (
        *(64, "maxpool2", 9, "inception3a"),
        ("branch1.conv", "branch2.0.conv", "branch3.0.conv", "branch4.1.conv"),
    ),
    "timm/inception_resnet_v2": (
        *(139, "maxpool_5a", 43, "block8"),
        ("branch0.conv", "branch1.0.conv", "branch1.1.conv", "branch1.2.conv", "conv2d"),
    ),
    "timm/regnety_002": (64, "s1", 13, "s2.b1", ("conv1.conv", "conv3.conv")),
    "torchvision/mobilenet_v2": (64, "features.3", 17, "features.2", ("conv.0.0", "conv.2")),
    "timm/mobilenetv3_small_050": (64, "blocks.0", 10, "blocks.1.0", ("conv_pw", "conv_pwl")),
    "timm/tf_efficientnetv2_b0": (64, "blocks.1", 20, "blocks.1.0", ("conv_exp", "conv_pwl")),
    "torchvision/efficientnet_b0": (
        64,
        "features.2",
        16,
        "features.2.0",
        ("block.0.0", "block.3.0"),
    ),
    "timm/convnext_atto": (64, "stages.0", 12, "stages.0.blocks.0", ("mlp.fc1", "mlp.fc2")),
    "torchvision/convnext_tiny": (64, "features.1", 18, "features.1.0", ("block.3", "block.5")),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_families_attach_where_the_papers_would(name):
    side, cut, count, unit, layers = FAMILIES[name]
    objective = check_attachment(create(name), (3, side, side))
    assert (objective.dpl.cut, len(objective.units), objective.units[unit]) == (cut, count, layers)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
@pytest.mark.parametrize(
    ("depth", "count"), [(18, 11_786_208), (50, 26_659_984), (101, 46_890_256)]
)
def test_imagenet_dp_resnets_have_their_counts(library, depth, count):
    model = twofold.create_model(f"{library}/resnet{depth}", 1000)
    twofold.attach_(model, torch.zeros(1, 3, 32, 32), dpm=True)
    assert count_parameters(model) == count


@pytest.mark.parametrize(
    "name", ["cifar-resnet20", "cifar-preact18", "cifar-googlenet", "cifar-nin"]
)
def test_the_units_found_are_those_that_the_papers_models_declare(name):
    declared, bare, example = create(name), create(name), torch.zeros(2, 3, 16, 16)
    del bare.twofold_placement
    expected, found = (twofold.attach_(m, example, dpm=True).units for m in (declared, bare))
    assert found == expected


@pytest.mark.parametrize("side", [64, 224])
def test_the_cut_does_not_depend_on_the_examples_size(side):
    models = create("timm/resnet18"), torchvision.models.googlenet(init_weights=False)
    cuts = [twofold.attach_(m, torch.zeros(1, 3, side, side), dpl=True).dpl.cut for m in models]
    assert cuts == ["layer1", "maxpool2"]


def test_a_users_sequential_keeps_its_length_and_prints_what_was_chosen():
    objective = check_attachment(users_sequential(), (3, 32, 32))
    assert len(objective.model) == 11
    assert str(objective).splitlines()[1:] == [
        "  DPL mixes the output of 2",
        "  DPM on 3 feeds itself",
        "  DPM on 6 feeds itself",
    ]


def test_the_user_can_name_the_cut_and_the_units():
    methods = {"dpl": DPL(cut="layer2"), "dpm": DPM(units=["layer[24].0"])}
    objective = check_attachment(create("timm/resnet18"), (3, 64, 64), **methods)
    assert objective.units == {"layer2.0": ("conv1", "conv2"), "layer4.0": ("conv1", "conv2")}
    assert objective.units_in_front == 1


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"dpl": DPL(cut="layer1.0.relu")}, "runs 2 times.*Valid cuts: .*layer1.0, "),
        ({"dpm": DPM(units=["layer5.*"])}, "matches no module.*would work: layer1.0, "),
        ({"dpm": DPM(units=["fc"])}, "does not take a .* map"),
        ({"dpl": {"cutt": "layer1"}}, "did you mean 'cut'"),
        ({"dpl": "layer1"}, "must be True, False or a twofold.DPL"),
    ],
)
def test_refusals_give_the_reason_and_the_choices(methods, message):
    with refused(message):
        twofold.attach_(create("torchvision/resnet18"), torch.zeros(2, 3, 32, 32), **methods)


def one_dimensional():
    convs = [nn.Conv1d(inputs, 8, 5, stride=2) for inputs in (3, 8, 8)]
    layers = [layer for conv in convs for layer in (conv, nn.ReLU())]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 4))


@pytest.mark.parametrize(
    ("build", "shape", "cut"),
    [
        (lambda: timm.create_model("vit_tiny_patch16_224", img_size=32), (3, 32, 32), "blocks.2"),
        (one_dimensional, (3, 100), "1"),
    ],
)
def test_transformers_and_1d_networks_take_dpl_and_have_no_place_for_dpm(build, shape, cut):
    model = build()
    with refused("DPM has no place"):
        twofold.attach_(model, torch.zeros(2, *shape), dpl=True, dpm=True)
    assert check_attachment(model, shape, dpl=True).dpl.cut == cut


def test_auxiliary_outputs_are_mixed_and_count_in_the_loss():
    model = torchvision.models.googlenet(num_classes=5, init_weights=False)
    images, labels = torch.randn(3, 3, 64, 64), torch.tensor([0, 1, 4])
    with refused("auxiliary output"):
        twofold.attach_(model, images, dpl=DPL(cut="inception4c"))
    main, *auxiliary = (cross_entropy(logits, labels) for logits in make_repeatable_(model)(images))
    objective = twofold.attach_(model, images, dpl=True, dpm=DPM(weight=0))
    outcome = objective(images, labels, Mix(0.0, torch.tensor([2, 0, 1])))
    assert_close(outcome.loss, main + 0.3 * sum(auxiliary), rtol=1e-3, atol=0)
    assert objective.eval()(images, labels).decisions.shape == (9, 3, 2)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("size", "kernel"), [((8, 8), 3), ((7, 10), 3), ((9, 6), 5), ((8, 8), 1)])
def test_tensorflow_padding_equals_concatenation(size, kernel, layout):
    conv = Conv2dSame(3, 4, kernel, stride=2).double()
    x = torch.randn(2, 3, *size, dtype=torch.float64).contiguous(memory_format=layout)
    model = nn.Sequential(conv, nn.Flatten())
    twofold.attach_(model, x, dpm=DPM(units=["0"], layers=1), init="paper")
    wide = literal.concatenate(x, conv.decision_head(x).softmax(1))
    weight = literal.with_plane_weights(conv.weight, conv.decision_weight)
    assert_close(conv(x), conv2d(pad_same(wide, (kernel, kernel), (2, 2)), weight, conv.bias, 2))


def test_a_linear_layer_over_positions_equals_concatenation():
    block = torchvision.models.convnext.CNBlock(8, layer_scale=1, stochastic_depth_prob=0).double()
    model = nn.Sequential(nn.Conv2d(8, 8, 1).double(), block, nn.Flatten())
    x = torch.randn(3, 8, 5, 6, dtype=torch.float64)
    twofold.attach_(model, x, dpm=DPM(layers=1), init="paper")
    d = block.block[3].decision_head(x).softmax(1)[:, None, None].expand(-1, 5, 6, -1)
    y = x
    for layer in block.block:
        if isinstance(layer, nn.Linear):
            weight = torch.cat([layer.weight, layer.decision_weight[:, 0].T], dim=1)
            y = linear(torch.cat([y, d], dim=3), weight, layer.bias)
        else:
            y = layer(y)
    outputs, upstream = (block(x), x + y), torch.randn_like(x)
    assert_close(*outputs)
    weights = list(block.block.parameters())
    assert_close(*(torch.autograd.grad(output, weights, upstream) for output in outputs))


def test_a_saved_model_is_rebuilt_in_a_new_process_with_nothing_but_torch(tmp_path):
    model, images = users_sequential(), torch.randn(2, 3, 32, 32)
    plain = tmp_path / "plain.pickle"
    torch.save(model, plain)
    objective = twofold.attach_(model, images, dpl=True, dpm=DPM(categories=3), init="paper")
    (tmp_path / "settings.json").write_text(json.dumps(objective.settings))
    torch.save([model.state_dict(), images, model(images)], tmp_path / "saved.pt")
    code = """if True:
        import json, sys, torch
        before = set(sys.modules)
        import twofold
        model = torch.load("plain.pickle", weights_only=False)
        state, images, expected = torch.load("saved.pt")
        objective = twofold.attach_(model, images, **json.load(open("settings.json")))
        model.load_state_dict(state)
        assert torch.equal(model(images), expected)
        objective(images, torch.tensor([0, 1])).loss.backward()
        added = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*added - sys.stdlib_module_names - {"torch"})
    """
    added = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert added.split() == ["twofold"]
