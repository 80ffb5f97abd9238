"""GoogLeNet for 32x32 input, with two 3x3 convolutions in place of each 5x5."""

from functools import partial

import torch
from torch import Tensor, nn

from twofold.methods.placement import Placement
from twofold.models.layers import chain, conv_norm_relu, pooled_classifier

# The paper concatenates the decision once, before the branches. That reaches the first
# convolution of each, since max-pooling leaves a constant plane as it is.
PLACEMENT = Placement(cut="stage3", units={"stage*.*": ("*.first.conv",)})

_layer = partial(conv_norm_relu, bias=True)


class Inception(nn.Module):
    def __init__(
        self, inputs: int, one: int, to_three: int, three: int, to_five: int, five: int, pooled: int
    ) -> None:
        super().__init__()
        self.one = chain(first=_layer(inputs, one, 1))
        self.three = chain(first=_layer(inputs, to_three, 1), second=_layer(to_three, three, 3))
        self.five = chain(
            first=_layer(inputs, to_five, 1),
            second=_layer(to_five, five, 3),
            third=_layer(five, five, 3),
        )
        self.pooled = chain(pool=nn.MaxPool2d(3, 1, 1), first=_layer(inputs, pooled, 1))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.children()], dim=1)


def googlenet(channels: int, classes: int) -> nn.Sequential:
    """Stages and modules have their customary names, from 3a to 5b."""
    return chain(
        stem=_layer(channels, 192, 3),
        stage3=chain(
            a=Inception(192, 64, 96, 128, 16, 32, 32),
            b=Inception(256, 128, 128, 192, 32, 96, 64),
        ),
        pool3=nn.MaxPool2d(3, 2, 1),
        stage4=chain(
            a=Inception(480, 192, 96, 208, 16, 48, 64),
            b=Inception(512, 160, 112, 224, 24, 64, 64),
            c=Inception(512, 128, 128, 256, 24, 64, 64),
            d=Inception(512, 112, 144, 288, 32, 64, 64),
            e=Inception(528, 256, 160, 320, 32, 128, 128),
        ),
        pool4=nn.MaxPool2d(3, 2, 1),
        stage5=chain(
            a=Inception(832, 256, 160, 320, 32, 128, 128),
            b=Inception(832, 384, 192, 384, 48, 128, 128),
        ),
        head=pooled_classifier(1024, classes),
    )
