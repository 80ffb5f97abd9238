"""ResNet, pre-activation ResNet and ResNeXt for 32x32 input: a 3x3 stem and no max-pool."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from twofold.methods.placement import Placement
from twofold.models.layers import chain, conv, conv_norm_relu, pooled_classifier

# One DPM a unit, feeding the branch and not the shortcut.
PLACEMENT = Placement(cut="stage1", units={"stage*.*": ("branch.conv*",)})
# Extra channels would not divide into the groups of the middle convolution.
RESNEXT_PLACEMENT = Placement(cut="stage1", units={"stage*.*": ("branch.conv1", "branch.conv3")})

Branch = Callable[[int, int, int], list[nn.Conv2d]]
"""From input channels, the stage's width and the stride to a residual branch's convolutions."""


def basic(inputs: int, width: int, stride: int) -> list[nn.Conv2d]:
    return [conv(inputs, width, 3, stride), conv(width, width, 3)]


def bottleneck(inputs: int, width: int, stride: int, cardinality: int = 1) -> list[nn.Conv2d]:
    inner = cardinality * width
    middle = conv(inner, inner, 3, stride, groups=cardinality)
    return [conv(inputs, inner, 1), middle, conv(inner, 4 * width, 1)]


def _joined(convs: list[nn.Conv2d]) -> dict[str, nn.Module]:
    """The convolutions, with BatchNorm and ReLU between each and the next."""
    layers: dict[str, nn.Module] = {}
    for number, layer in enumerate(convs, 1):
        layers[f"conv{number}"] = layer
        if number < len(convs):
            layers[f"norm{number}"] = nn.BatchNorm2d(layer.out_channels)
            layers[f"relu{number}"] = nn.ReLU(inplace=True)
    return layers


class Residual(nn.Module):
    def __init__(self, convs: list[nn.Conv2d], projection: nn.Conv2d | None) -> None:
        super().__init__()
        width = convs[-1].out_channels
        self.branch = chain(**_joined(convs), norm=nn.BatchNorm2d(width))
        self.shortcut = (
            chain(conv=projection, norm=nn.BatchNorm2d(width)) if projection else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.branch(features).add_(self.shortcut(features)).relu_()


class PreActivated(nn.Module):
    def __init__(self, convs: list[nn.Conv2d], projection: nn.Conv2d | None) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(convs[0].in_channels)
        self.branch = chain(**_joined(convs))
        self.shortcut = projection

    def forward(self, features: Tensor) -> Tensor:
        activated = self.norm(features).relu_()
        return self.branch(activated).add_(self.shortcut(activated) if self.shortcut else features)


def resnet(
    channels: int,
    classes: int,
    *,
    branch: Branch,
    depths: Sequence[int],
    width: int = 64,
    preactivated: bool = False,
) -> nn.Sequential:
    """`depths` counts the units of each stage; each stage halves the map and doubles `width`."""
    stem = conv(channels, width, 3) if preactivated else conv_norm_relu(channels, width, 3)
    unit = PreActivated if preactivated else Residual
    stages, inputs = {}, width
    for stage, depth in enumerate(depths):
        units = []
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            convs = branch(inputs, width << stage, stride)
            outputs = convs[-1].out_channels
            same_shape = stride == 1 and inputs == outputs
            units.append(unit(convs, None if same_shape else conv(inputs, outputs, 1, stride)))
            inputs = outputs
        stages[f"stage{stage + 1}"] = nn.Sequential(*units)
    return chain(stem=stem, **stages, head=pooled_classifier(inputs, classes))
