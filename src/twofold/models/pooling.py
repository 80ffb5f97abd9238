"""2x2 max-pooling for maps with too few channels to fill a CPU's vectors.

There torch's kernel works a value at a time, and takes a third of LeNet-5's step.
"""

from typing import Any

import torch
from torch import Tensor, nn

from twofold.methods.planes import is_traced


class NarrowPool(nn.MaxPool2d):
    def __init__(self) -> None:
        super().__init__(2)

    def forward(self, features: Tensor) -> Tensor:
        if not is_traced() and features.is_cpu and features.dtype == torch.bfloat16:
            count, channels, height, width = features.shape
            if count and channels < 16 and height % 2 == width % 2 == 0:
                return _ByRows.apply(features)
        return super().forward(features)


class _ByRows(torch.autograd.Function):
    """Compares whole rows, and then neighbours, which a product with the identity parts faster
    than a strided copy does."""

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        count, channels, height, width = ctx.shape = features.shape
        upper, lower = features.permute(0, 2, 3, 1).reshape(-1, 2, width * channels).unbind(1)
        pairs = torch.maximum(upper, lower).view(-1, 2 * channels)
        sides = torch.eye(2 * channels, dtype=features.dtype).split(channels)
        left, right = (pairs @ side.T for side in sides)
        if ctx.needs_input_grad[0]:  # 1 where the second of the two won
            wins = ((b - a).sign_().relu_() for a, b in ((upper, lower), (left, right)))
            ctx.save_for_backward(*wins, *sides)
        pooled = torch.maximum(left, right).view(count, height // 2, width // 2, channels)
        return pooled.permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        lower_won, right_won, left_side, right_side = ctx.saved_tensors
        count, channels, height, width = ctx.shape
        whole = gradient.permute(0, 2, 3, 1).reshape(-1, channels)
        right = whole * right_won
        rows = ((whole - right) @ left_side + right @ right_side).view(-1, width * channels)
        lower = rows * lower_won
        both = torch.stack([rows - lower, lower], 1)
        return both.view(count, height, width, channels).permute(0, 3, 1, 2)
