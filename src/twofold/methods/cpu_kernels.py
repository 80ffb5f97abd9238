"""The DPM's two passes over a whole feature map, tuned for eager channels-last CPU tensors.

They equal `planes.add_planes` and a mean, touch the map once in each direction, and take few
operator calls, which matters as much: a narrow ResNet's convolution lasts under a millisecond.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twofold.methods.planes import Geometry, is_traced, live_taps, pointwise
from twofold.private_torch import autocast_off


def suits(features: Tensor, *, any_layout: bool = False) -> bool:
    """Whether to use these kernels. Compilers and exporters need the plain expressions."""
    return (
        not is_traced()
        and features.is_cpu
        and features.dtype != torch.float16  # its sums over a map can overflow
        and (any_layout or features.is_contiguous(memory_format=torch.channels_last))
    )


class _Bags(NamedTuple):
    """Sums of chosen rows within each sample, through `embedding_bag`.

    That reads a bfloat16 map four times as fast as a matrix product with the same result does.
    """

    indices: Tensor
    offsets: Tensor

    @classmethod
    def of(cls, members: Tensor, batch: int) -> "_Bags":
        """`members` is `(bags, rows)`, and says which rows of a sample go into each bag."""
        starts = members.shape[1] * torch.arange(batch, device="cpu")
        indices = members.nonzero()[:, 1] + starts[:, None]
        sizes = members.sum(1).repeat(batch)
        return cls(indices.flatten().int(), (sizes.cumsum(0) - sizes).int())

    def first(self, batch: int, of: int) -> "_Bags":
        return _Bags(*(part[: len(part) // of * batch] for part in self))

    def sum(self, rows: Tensor) -> Tensor:
        return torch.embedding_bag(rows, self.indices, self.offsets)[0]


class _Plan(NamedTuple):
    """What one geometry and batch size need. A region is the positions with the same live taps."""

    taps: Tensor
    positions_to_regions: _Bags
    regions_to_taps: _Bags


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # the same plan serves training later
def _roomy_plan(geometry: Geometry, dtype: torch.dtype, batch: int) -> _Plan:
    taps = live_taps(geometry, torch.device("cpu"))
    regions, region_of_position = taps.unique(dim=0, return_inverse=True)
    members = region_of_position == torch.arange(len(regions), device="cpu")[:, None]
    return _Plan(
        taps.to(dtype).repeat(batch, 1, 1), _Bags.of(members, batch), _Bags.of(regions.T, batch)
    )


def _plan(geometry: Geometry, dtype: torch.dtype, batch: int) -> _Plan:
    # Load-shuffle-split brings many batch sizes, which share the memory of a few larger plans.
    room = 1 << (batch - 1).bit_length()
    taps, to_regions, to_taps = plan = _roomy_plan(geometry, dtype, room)
    if batch == room:
        return plan
    return _Plan(taps[:batch], to_regions.first(batch, room), to_taps.first(batch, room))


def _rows(maps: Tensor) -> Tensor:
    """`(batch * height * width, channels)`: a view, if the maps are channels-last."""
    return maps if maps.ndim == 2 else maps.permute(0, 2, 3, 1).flatten(0, 2)


class AddPlanes(torch.autograd.Function):
    """`planes.add_planes`, on channels-last maps or on their rows."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, d: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        batch, channels = len(d), output.shape[1]
        ctx.plan = _plan(geometry, output.dtype, batch)
        ctx.save_for_backward(d, weight)
        ctx.mark_dirty(output)
        with autocast_off():
            per_tap = d.mm(weight.flatten(1)).to(output.dtype).view(batch, -1, channels)
        _rows(output).view(batch, -1, channels).baddbmm_(ctx.plan.taps, per_tap)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        d, weight = ctx.saved_tensors
        per_tap = ctx.plan.regions_to_taps.sum(ctx.plan.positions_to_regions.sum(_rows(gradient)))
        per_tap = per_tap.view(len(d), -1).to(d.dtype)
        return gradient, per_tap.mm(weight.flatten(1).T), d.T.mm(per_tap).view_as(weight), None


class GlobalAverage(torch.autograd.Function):
    """`features.mean((2, 3)).to(dtype)`."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.shape, ctx.dtype = features.shape, features.dtype
        batch, _, height, width = features.shape
        bags = _plan(pointwise(height, width), features.dtype, batch).positions_to_regions
        return bags.sum(_rows(features.detach())).to(dtype).div_(height * width)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        _, channels, height, width = ctx.shape
        # Write out one row and broadcast it down the map. Broadcasting single pixels is up to
        # 15 times slower when the channels do not fill a vector register.
        row = torch.cat([(gradient / (height * width)).to(ctx.dtype)] * width, dim=1)
        return row.as_strided(ctx.shape, (width * channels, 1, 0, channels)), None
