"""Models by name."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from twofold.errors import InputError, require, require_choice
from twofold.models import compact, densenet, googlenet, lenet, nin, resnet, vgg
from twofold.models.architecture import Architecture
from twofold.models.libraries import timm_architecture, torchvision_architecture
from twofold.models.own import OwnModel, is_own_name
from twofold.seeds import seeded_globally

Found = TypeVar("Found")

_RESNETS = {
    18: partial(resnet.resnet, branch=resnet.basic, depths=(2, 2, 2, 2)),
    34: partial(resnet.resnet, branch=resnet.basic, depths=(3, 4, 6, 3)),
    50: partial(resnet.resnet, branch=resnet.bottleneck, depths=(3, 4, 6, 3)),
    101: partial(resnet.resnet, branch=resnet.bottleneck, depths=(3, 4, 23, 3)),
    152: partial(resnet.resnet, branch=resnet.bottleneck, depths=(3, 8, 36, 3)),
}


def _narrow_resnet(units: int) -> Architecture:
    build = partial(resnet.resnet, branch=resnet.basic, depths=(units,) * 3, width=16)
    return Architecture(build, resnet.PLACEMENT, "dpn-cifar")


def _resnext(cardinality: int) -> Architecture:
    branch = partial(resnet.bottleneck, cardinality=cardinality)
    build = partial(resnet.resnet, branch=branch, depths=(3, 3, 3))
    return Architecture(build, resnet.RESNEXT_PLACEMENT, "dpl-cifar")


def _densenet(*depths: int) -> Architecture:
    return Architecture(partial(densenet.densenet, depths=depths), densenet.PLACEMENT, "dpl-cifar")


def _compact(*widths: int, size: int = 32, members: int = 1, **options: bool) -> Architecture:
    build = partial(compact.compact, widths=widths, members=members, **options)
    placement = compact.PLACEMENT if members == 1 else compact.ENSEMBLE_PLACEMENT
    if options.get("sound"):
        return Architecture(build, placement, channels=1, size=(40, 101), kind="sound")
    return Architecture(build, placement, size=(size, size), members=members)


ARCHITECTURES = {
    "compact-small": _compact(32, 64, 128),
    "compact": _compact(64, 128, 256),
    "compact-x2": _compact(64, 128, 256, members=2),
    "compact-x4": _compact(64, 128, 256, members=4),
    "compact-deep": _compact(64, 128, 256, deep=True),
    "compact-fine": _compact(64, 128, 256, deep=True, overlap=True),
    "compact-fine-x2": _compact(64, 128, 256, members=2, deep=True, overlap=True),
    "compact-fine-x4": _compact(64, 128, 256, members=4, deep=True, overlap=True),
    "compact-photo": _compact(32, 64, 128, 256, size=64),
    "compact-sound": _compact(48, 96, 128, sound=True),
    "lenet5": Architecture(lenet.lenet5, lenet.PLACEMENT, "dpl-mnist", 1, (28, 28)),
    "speech-lenet": Architecture(
        lenet.speech_lenet, lenet.PLACEMENT, "dpl-speech", 1, (161, 101), 30, kind="sound"
    ),
    **{
        f"cifar-resnet{depth}": Architecture(build, resnet.PLACEMENT, "dpl-cifar")
        for depth, build in _RESNETS.items()
    },
    **{
        f"cifar-preact{depth}": Architecture(
            partial(build, preactivated=True),
            resnet.PLACEMENT,
            "dpl-cifar",
            clip_norm=5.0,
            stable_init="uniform-scales",
        )
        for depth, build in _RESNETS.items()
    },
    "cifar-densenet121": _densenet(6, 12, 24, 16),
    "cifar-densenet169": _densenet(6, 12, 32, 32),
    "cifar-resnext29-8x64d": _resnext(8),
    "cifar-resnext29-16x64d": _resnext(16),
    "cifar-resnet20": _narrow_resnet(3),
    "cifar-resnet56": _narrow_resnet(9),
    "cifar-resnet110": _narrow_resnet(18),
    "cifar-nin": Architecture(nin.nin, nin.PLACEMENT, "dpn-cifar", clip_norm=1.0),
    "cifar-vgg13": Architecture(vgg.vgg13, vgg.PLACEMENT, "dpn-cifar"),
    "cifar-googlenet": Architecture(googlenet.googlenet, googlenet.PLACEMENT, "dpn-cifar"),
}


def find_architecture(name: str) -> Architecture:
    """A model of the papers' or ours, `timm/NAME`, `torchvision/NAME`, or the user's own."""
    if isinstance(name, OwnModel):
        return name.architecture
    library, _, inner = name.partition("/")
    if is_own_name(name):
        raise InputError(
            f"{inner} is a model of your own, and a run folder holds no code. In Python, give the "
            "function that builds it again, as model=; export then makes a file that stands alone"
        )
    if library == "timm":
        return timm_architecture(inner)
    if library == "torchvision":
        return torchvision_architecture(inner)
    if name not in ARCHITECTURES:
        import timm

        if timm.is_model(name):
            raise InputError(f"unknown model {name!r}; timm's model of that name is timm/{name}")
    require_choice("model", name, [*ARCHITECTURES, "timm/NAME", "torchvision/NAME"])
    return ARCHITECTURES[name]


def create_model(
    name: str,
    num_classes: int | None = None,
    *,
    channels: int | None = None,
    pretrained: bool = False,
) -> nn.Module:
    """A plain model, by a name from `twofold models`, or as `timm/NAME` or `torchvision/NAME`.

    Classes and input channels default to those of its paper or its weights.

    >>> sum(p.numel() for p in create_model("cifar-resnet56", num_classes=10).parameters())
    855770
    """
    architecture = find_architecture(name)
    classes = architecture.classes if num_classes is None else num_classes
    require(classes > 0, "num_classes", classes, "above 0")
    build = architecture.build
    if pretrained:
        if architecture.weights is None:
            raise InputError(f"{name} has no pretrained weights; use --no-pretrained")
        build = architecture.weights.build
    model = build(channels or architecture.channels, classes)
    model.twofold_placement = architecture.placement  # type: ignore[assignment]
    return model


def build_for(
    name: str, classes: int, shape: tuple[int, ...], pretrained: bool = False
) -> nn.Module:
    """`create_model`, for inputs of this shape, which also gives any lazy layers their weights."""
    model = create_model(name, classes, channels=shape[0], pretrained=pretrained)
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        with torch.no_grad():
            model.eval()(torch.zeros(2, *shape))
        model.train()
    return model


def examine_model(
    name: str, classes: int, shape: tuple[int, ...], examine: Callable[[nn.Module, Tensor], Found]
) -> Found:
    """What `examine` finds in a model whose weights do not matter, given a batch of that shape."""

    def run() -> Found:
        return examine(build_for(name, classes, shape), torch.zeros(2, *shape))

    # The meta device costs nothing, but some models read a tensor's values as they are built or
    # run, and a user's function may keep what it builds.
    if not isinstance(name, OwnModel):
        with suppress(Exception), torch.device("meta"):
            return run()
    with seeded_globally(0, "weights to be measured"):
        return run()


def initialise_(model: nn.Module, init: str) -> None:
    """Redraw weights as a recipe's `init` says: `he` for the DPN paper, and `uniform-scales` for
    the DPL paper, whose PyTorch started BatchNorm that way (pytorch/pytorch#12259)."""
    for module in model.modules():
        if init == "he" and isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        elif init == "uniform-scales" and isinstance(module, nn.BatchNorm2d) and module.affine:
            nn.init.uniform_(module.weight)
