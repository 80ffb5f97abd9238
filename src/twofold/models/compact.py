"""twofold's own networks for training from scratch on little data.

The whitening stem, the identity initialisation and the order within a stage follow Keller Jordan's
cifar10-airbench (arXiv:2404.00498).
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, unfold

from twofold.methods.placement import Placement
from twofold.models.layers import chain, conv

PLACEMENT = Placement(cut="stem", units={"stage*": ("conv*",)})
ENSEMBLE_PLACEMENT = Placement(cut="stem", units={"members.*.stage*": ("conv*",)})


class Whitening(nn.Conv2d):
    """A fixed convolution whose outputs are the data's uncorrelated 2x2 patterns, in both signs."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 8 * channels, 2, bias=False)
        self.requires_grad_(False)

    def fit_(self, images: Tensor) -> None:
        patches = unfold(images.cpu().double(), 2).mT.flatten(0, 1)
        variances, patterns = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (patterns / (variances + 5e-4).sqrt()).T.unflatten(1, (-1, 2, 2))
        self.weight.copy_(torch.cat([filters, -filters]))


class Stage(nn.Module):
    """Halves the map. Pooling before the first BatchNorm leaves that a quarter of the work.

    With `overlap`, the pooling keeps the last row and column of an odd map, and cares less where a
    pattern falls on its grid.
    """

    def __init__(self, inputs: int, width: int, deep: bool, overlap: bool) -> None:
        super().__init__()
        pool = nn.MaxPool2d(3, 2, 1) if overlap else nn.MaxPool2d(2)
        self.conv1, self.pool, self.norm1 = _identity(inputs, width), pool, _norm(width)
        self.conv2, self.norm2 = _identity(width, width), _norm(width)
        self.deep = deep
        if deep:
            self.conv3, self.norm3 = _identity(width, width), _norm(width)

    def forward(self, features: Tensor) -> Tensor:
        first = gelu(self.norm1(self.pool(self.conv1(features))))
        second = gelu(self.norm2(self.conv2(first)))
        return first + gelu(self.norm3(self.conv3(second))) if self.deep else second


class Peak(nn.Module):
    """Each channel's greatest value, scaled down so that one rate suits the classifier too."""

    def forward(self, features: Tensor) -> Tensor:
        return features.amax((2, 3)) / 8


class Ensemble(nn.ModuleList):
    """Networks that each learn by their own loss, and answer by the mean of their logits."""

    def forward(self, features: Tensor) -> Tensor | tuple[Tensor, ...]:
        logits = tuple(member(features) for member in self)
        return logits if self.training else torch.stack(logits).float().mean(0)


def _identity(inputs: int, outputs: int) -> nn.Conv2d:
    """A convolution whose first filters hand their input on, which speeds early training."""
    layer = conv(inputs, outputs, 3)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def _norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, momentum=0.2)


def compact(
    channels: int,
    classes: int,
    *,
    widths: Sequence[int],
    deep: bool = False,
    overlap: bool = False,
    sound: bool = False,
    members: int = 1,
) -> nn.Sequential:
    """One stage a width. A spectrogram is smooth, so its stem halves it and is learned."""
    if sound:
        first = conv(channels, 32, 5, stride=2)
        stem = chain(conv=first, norm=_norm(32), gelu=nn.GELU())
    else:
        first = Whitening(channels)
        stem = chain(conv=first, gelu=nn.GELU())

    def body() -> dict[str, nn.Module]:
        sizes = enumerate(pairwise([first.out_channels, *widths]), 1)
        stages = {f"stage{number}": Stage(*ends, deep, overlap) for number, ends in sizes}
        return {**stages, "head": chain(pool=Peak(), linear=nn.Linear(widths[-1], classes))}

    if members == 1:
        return chain(stem=stem, **body())
    return chain(stem=stem, members=Ensemble(chain(**body()) for _ in range(members)))
