"""A `torch.compile` backend: Inductor, set up for convolutional networks on a CPU.

With its defaults, Inductor makes a narrow ResNet's step slower than eager mode.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.partitioners import default_partition
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch.fx import GraphModule
from torch.nn.functional import batch_norm


class _SaveAsEagerDoes(CustomPartitionerFn):
    """Inductor's own choice saves boolean masks, which its CPU loops are slow to write and read."""

    def __call__(self, gm: GraphModule, joint_inputs: Sequence[object], **kwargs: Any) -> Any:
        kwargs.pop("compiler", None)
        return default_partition(gm, joint_inputs, **kwargs)

    def uuid(self) -> str:
        return "twofold-save-as-eager-does"


def compile_for_cpu(
    graph: GraphModule, inputs: list[Any], narrowest: int, fixed_shapes: bool
) -> Any:
    """`narrowest` is the least number of channels in the model's maps."""
    faster_forms: dict[object, Any] = {torch.nn.functional.batch_norm: fusable_batch_norm}
    if fixed_shapes:  # as a spatial axis, each batch size would be compiled anew
        faster_forms[torch.conv2d] = batch_last_conv2d
    for node in graph.graph.nodes:
        node.target = faster_forms.get(node.target, node.target)
    graph.recompile()
    patches: dict[str, Any] = {"custom_partitioner_fn": _SaveAsEagerDoes()}
    if narrowest < 32 and torch.backends.cpu.get_cpu_capability() == "AVX512":
        patches["cpp.simdlen"] = 256  # 16 channels would leave wider registers half empty
    return compile_fx(graph, inputs, config_patches=patches)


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
    """The same function as `torch.nn.functional.batch_norm`.

    The compiler's own form shares its sums among threads by channel, which for channels-last maps
    is slower than not compiling at all. This one sums each sample first, and then the batch.
    """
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


LARGEST_MAP = 64
"""Output positions. On larger maps the two transpositions cost more than they save."""


def batch_last_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """The same function as `torch.conv2d`.

    oneDNN works along one row of one sample at a time, which on a 4x4 map is too short to fill its
    registers. As a 3-D convolution with the batch for its last axis, the rows are long, and taps
    that fall on padding are skipped. A 512-channel layer then takes 40% less time.
    """
    pairs = all(isinstance(v, tuple) and len(v) == 2 for v in (stride, padding, dilation))
    dense = pairs and groups == 1 and x.ndim == 4 and weight.shape[2:] != (1, 1)
    if not dense or x.shape[2] * x.shape[3] > LARGEST_MAP * stride[0] * stride[1]:
        return torch.conv2d(x, weight, bias, stride, padding, dilation, groups)
    volume = x.permute(2, 3, 0, 1).contiguous()[None].permute(0, 4, 1, 2, 3)
    kernel = weight.permute(0, 2, 3, 1).contiguous()[:, :, :, None].permute(0, 4, 1, 2, 3)
    output = torch.conv3d(volume, kernel, bias, (*stride, 1), (*padding, 0), (*dilation, 1))
    return output.squeeze(0).permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)
