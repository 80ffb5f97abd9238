"""Feeding a decision to a convolution without concatenating it.

The paper appends the decision D to a convolution's input as n constant planes. That copies the
map and turns 16 aligned channels into 18. Convolution is linear, so the planes' share is added to
the output instead: `conv([V, D]) = conv(V) + D @ R`. Row j of R is the response to a plane of
ones: at each position, the sum of the weights of those kernel taps that miss the zero padding.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twofold.precision import without_autocast
from twofold.private_torch import padding_of


class Axis(NamedTuple):
    """A convolution's geometry along height or width."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    dilation: int
    zeros_before: int | None
    """None where padding repeats the input, so that a constant plane stays constant."""

    def is_live(self, output: Any, tap: Any) -> Any:
        """Whether that tap of that output falls on the planes. Takes numbers or tensors."""
        position = output * self.stride + tap * self.dilation
        if self.zeros_before is None:
            return position >= 0
        return (position >= self.zeros_before) & (position < self.zeros_before + self.inputs)

    def live_taps(self, device: torch.device | None) -> Tensor:
        """`is_live` as a table of `(outputs, kernel)`."""
        outputs = torch.arange(self.outputs, device=device)
        return self.is_live(outputs[:, None], torch.arange(self.kernel, device=device))


Geometry = tuple[Axis, Axis]


def geometry_of(conv: Any, features: Tensor, output: Tensor) -> Geometry:
    """The geometry of `output = conv(features)`."""
    axes = []
    for axis in (0, 1):
        inputs, outputs = features.shape[2 + axis], output.shape[2 + axis]
        kernel, stride, dilation = conv.kernel_size[axis], conv.stride[axis], conv.dilation[axis]
        # The declared padding, resolved for "same" and "valid" too, with width first.
        before, after = padding_of(conv)[2 - 2 * axis : 4 - 2 * axis]
        # What a layer pads beyond that it splits as TensorFlow does, with the odd pixel last.
        more = (outputs - 1) * stride + (kernel - 1) * dilation + 1 - (before + inputs + after)
        zeros_before = before + max(more, 0) // 2 if conv.padding_mode == "zeros" else None
        axes.append(Axis(inputs, outputs, kernel, stride, dilation, zeros_before))
    return axes[0], axes[1]


def pointwise(height: int, width: int) -> Geometry:
    """The geometry of a layer that treats each position alone."""
    return Axis(height, height, 1, 1, 1, 0), Axis(width, width, 1, 1, 1, 0)


def live_taps(geometry: Geometry, device: torch.device | None = None) -> Tensor:
    """`(output positions, kernel taps)`: whether the tap falls on the planes, not on zeros."""
    rows, columns = (axis.live_taps(device) for axis in geometry)
    return (rows[:, None, :, None] & columns[None, :, None, :]).flatten(2).flatten(0, 1)


@lru_cache(maxsize=64)  # on a GPU, making them is a dozen launches
def _remembered_taps(geometry: Geometry, device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):  # training may be the next to ask
        return live_taps(geometry).to(device, dtype)


_recorded_taps: set[Tensor] = set()
"""Those that a CUDA graph reads, and that must therefore outlive the cache."""


def is_traced() -> bool:
    """Whether a compiler or an exporter is recording, in which case nothing may be cached."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def responses(weight: Tensor, geometry: Geometry) -> Tensor:
    """R, as `(n, output positions, channels)`, from a weight of `(n, taps, channels)`."""
    if is_traced():
        taps = live_taps(geometry, weight.device).to(weight.dtype)
    else:
        taps = _remembered_taps(geometry, weight.device, weight.dtype)
        if taps.is_cuda and torch.cuda.is_current_stream_capturing():
            _recorded_taps.add(taps)
    with without_autocast(weight):
        return taps @ weight


def add_planes(output: Tensor, d: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """`output + D @ R`, for `d` of `(batch, n)` and `weight` of `(n, taps, output channels)`.

    It adds in place.
    """
    if all(axis.kernel == 1 and not axis.zeros_before for axis in geometry):
        return output.add_((d @ weight[:, 0]).to(output.dtype)[:, :, None, None])
    r = responses(weight, geometry)
    channels, height, width = output.shape[1:]
    if output.stride(1) == 1:
        planes = (d @ r.flatten(1)).view(-1, height, width, channels).permute(0, 3, 1, 2)
    else:
        planes = (d @ r.mT.flatten(1)).view(-1, channels, height, width)
    return output.add_(planes)
