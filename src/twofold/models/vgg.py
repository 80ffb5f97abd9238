"""VGG13 with BatchNorm and one linear layer."""

from itertools import pairwise

from torch import nn

from twofold.methods.placement import Placement
from twofold.models.layers import chain, conv_norm_relu, pooled_classifier

PLACEMENT = Placement(cut="stage1", units={"stage[2-5]": ("*.conv",)})


def vgg13(channels: int, classes: int) -> nn.Sequential:
    stages = {
        f"stage{number}": nn.Sequential(
            conv_norm_relu(inputs, width, 3, bias=True),
            conv_norm_relu(width, width, 3, bias=True),
            nn.MaxPool2d(2),
        )
        for number, (inputs, width) in enumerate(pairwise([channels, 64, 128, 256, 512, 512]), 1)
    }
    return chain(**stages, head=pooled_classifier(512, classes))
