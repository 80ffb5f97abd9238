"""Pieces that several backbones share."""

from collections import OrderedDict

from torch import Tensor, nn


def conv(
    inputs: int, outputs: int, kernel: int, stride: int = 1, *, groups: int = 1, bias: bool = False
) -> nn.Conv2d:
    """A convolution padded so that stride 1 keeps the size."""
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)


def chain(**layers: nn.Module) -> nn.Sequential:
    """A sequence of named layers."""
    return nn.Sequential(OrderedDict(layers))


def conv_norm_relu(inputs: int, outputs: int, kernel: int, *, bias: bool = False) -> nn.Sequential:
    return chain(
        conv=conv(inputs, outputs, kernel, bias=bias),
        norm=nn.BatchNorm2d(outputs),
        relu=nn.ReLU(inplace=True),
    )


class GlobalAverage(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.mean((2, 3))


def pooled_classifier(width: int, classes: int) -> nn.Sequential:
    return chain(pool=GlobalAverage(), linear=nn.Linear(width, classes))
