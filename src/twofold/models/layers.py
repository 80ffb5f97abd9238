"""Pieces that several backbones share."""

import re
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from twofold.errors import InputError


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


def last_features(model: nn.Module, classes: int, run: Callable[[], object]) -> Tensor:
    """Call `run`, which passes a batch through the model, and return what the layer that gave the
    logits was given, averaged over any positions. An ensemble's members' are joined."""
    seen: list[tuple[str, Tensor]] = []

    def keep(name: str, layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        features = given[0].float().movedim(-1 if isinstance(layer, nn.Linear) else 1, -1)
        pooled = features.reshape(len(features), -1, features.shape[-1]).mean(1)
        seen.append((re.sub(r"^members\.\d+", "members", name), pooled))

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == classes:
                hooks.enter_context(layer.register_forward_pre_hook(partial(keep, name)))
        run()
    if not seen:
        raise InputError("this model's logits do not come from a linear or convolutional layer")
    return torch.cat([features for name, features in seen if name == seen[-1][0]], 1)
