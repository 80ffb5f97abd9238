"""LeNet-5 for 28x28 digits, and the DPL paper's LeNet for 161x101 spectrograms."""

from torch import nn

from twofold.methods.placement import Placement
from twofold.models.layers import chain

PLACEMENT = Placement(cut="stage1", units={"stage2": ("conv",)})


def _stage(conv: nn.Conv2d, **between: nn.Module) -> nn.Sequential:
    # ReLU and max-pooling commute, and pooling first leaves ReLU a quarter of the work.
    return chain(conv=conv, **between, pool=nn.MaxPool2d(2), relu=nn.ReLU())


def lenet5(channels: int, classes: int) -> nn.Sequential:
    return chain(
        stage1=_stage(nn.Conv2d(channels, 6, 5, padding=2)),
        stage2=_stage(nn.Conv2d(6, 16, 5)),
        head=nn.Sequential(
            nn.Flatten(),
            nn.Linear(400, 120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Linear(84, classes),
        ),
    )


def speech_lenet(channels: int, classes: int) -> nn.Sequential:
    return chain(
        stage1=_stage(nn.Conv2d(channels, 20, 5)),
        stage2=_stage(nn.Conv2d(20, 20, 5), dropout=nn.Dropout2d(0.5)),
        head=nn.Sequential(
            nn.Flatten(),
            nn.Linear(16280, 1000),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(1000, classes),
        ),
    )
