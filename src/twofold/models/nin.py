"""Network in Network, without BatchNorm.

The original has a ReLU after its last convolution too. At the DPN paper's learning rate that
switches every class off for good within an epoch, so the logits here have none.
"""

from torch import nn

from twofold.methods.placement import Placement
from twofold.models.layers import GlobalAverage, chain, conv

# Every convolution but the first is a unit of its own.
PLACEMENT = Placement(cut="stage1", units={"stage1.conv[23]": ("",), "stage[23].conv*": ("",)})


def _stage(inputs: int, kernel: int, widths: tuple[int, int, int]) -> nn.Sequential:
    layers: dict[str, nn.Module] = {}
    for number, width in enumerate(widths, 1):
        layers[f"conv{number}"] = conv(inputs, width, kernel if number == 1 else 1, bias=True)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        inputs = width
    return chain(**layers)


def nin(channels: int, classes: int) -> nn.Sequential:
    model = chain(
        stage1=_stage(channels, 5, (192, 160, 96)),
        pool1=nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Dropout(0.5)),
        stage2=_stage(96, 5, (192, 192, 192)),
        pool2=nn.Sequential(nn.AvgPool2d(3, 2, 1), nn.Dropout(0.5)),
        stage3=_stage(192, 3, (192, 192, classes)),
        head=GlobalAverage(),
    )
    del model.stage3.relu3  # type: ignore[union-attr]
    return model
