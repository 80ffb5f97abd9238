"""DenseNet-BC for 32x32 input: growth 32, bottleneck 128, compression 0.5."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from twofold.methods.placement import Placement
from twofold.models.layers import chain, conv, pooled_classifier

PLACEMENT = Placement(cut="block1", units={"block*.*": ("*.conv",)})
GROWTH = 32


def _norm_relu(width: int, **then: nn.Module) -> nn.Sequential:
    return chain(norm=nn.BatchNorm2d(width), relu=nn.ReLU(inplace=True), **then)


class DenseLayer(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.reduce = _norm_relu(inputs, conv=conv(inputs, 4 * GROWTH, 1))
        self.grow = _norm_relu(4 * GROWTH, conv=conv(4 * GROWTH, GROWTH, 3))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.grow(self.reduce(features))], dim=1)


def densenet(channels: int, classes: int, *, depths: Sequence[int]) -> nn.Sequential:
    width = 2 * GROWTH
    layers: dict[str, nn.Module] = {"stem": conv(channels, width, 3)}
    for number, depth in enumerate(depths, 1):
        block = [DenseLayer(width + index * GROWTH) for index in range(depth)]
        layers[f"block{number}"] = nn.Sequential(*block)
        width += depth * GROWTH
        if number < len(depths):
            halve = conv(width, width // 2, 1)
            layers[f"transition{number}"] = _norm_relu(width, conv=halve, pool=nn.AvgPool2d(2))
            width //= 2
    return chain(**layers, final=_norm_relu(width), head=pooled_classifier(width, classes))
