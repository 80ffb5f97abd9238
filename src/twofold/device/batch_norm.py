"""BatchNorm in the form that compiles to fast CPU loops.

The compiler's own form shares its sums among threads by channel, which for channels-last maps is
slower than not compiling at all. This one sums each sample first, and then the batch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import batch_norm


def fusable_batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """The same function as `torch.nn.functional.batch_norm`."""
    if not training or x.ndim != 4 or weight is None or bias is None:
        return batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    count = x.numel() // x.shape[1]
    wide = x.detach().to(weight.dtype)
    mean = _channel_sums(wide) / count
    variance = (_channel_sums(wide * wide) / count - mean * mean).clamp_min(0)
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * (count / (count - 1)), momentum)
    return _Normalise.apply(x, weight, bias, mean, (variance + eps).rsqrt())


class _Normalise(torch.autograd.Function):
    """Normalises by `x`'s own statistics, whose gradient it accounts for."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_std: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, inverse_std)
        scale, shift = _by_channel(weight * inverse_std, bias - mean * weight * inverse_std)
        return (x * scale + shift).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, weight, mean, inverse_std = ctx.saved_tensors
        count, wide = x.numel() // x.shape[1], gradient.to(weight.dtype)
        bias_gradient = _channel_sums(wide)
        weight_gradient = (_channel_sums(wide * x) - mean * bias_gradient) * inverse_std
        scale = weight * inverse_std
        slope = -scale * inverse_std * weight_gradient / count
        a, b, c = _by_channel(scale, slope, -scale * bias_gradient / count - slope * mean)
        return (x * b + wide * a + c).to(x.dtype), weight_gradient, bias_gradient, None, None


def _channel_sums(maps: Tensor) -> Tensor:
    return maps.sum((2, 3)).sum(0)


def _by_channel(*factors: Tensor) -> tuple[Tensor, ...]:
    # Stacking makes the compiler store the factors, and not work them out again at every pixel.
    return torch.stack(factors)[:, :, None, None].unbind()
