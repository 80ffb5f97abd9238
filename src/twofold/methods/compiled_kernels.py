"""`planes.add_planes` as element-wise work and sums, which `torch.compile` can fuse.

A matrix product would be a call of its own, with its own pass over the map. These expressions
ride on the passes that the next BatchNorm makes anyway.
"""

from typing import Any

import torch
from torch import Tensor, nn

from twofold.methods.planes import Geometry, responses
from twofold.private_torch import is_exporting


def suits() -> bool:
    """Whether to use these kernels. An exporter fuses nothing, so it gets the product."""
    return torch.compiler.is_compiling() and not is_exporting()


def linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    """`layer(rows)`. On a GPU a tiny matrix product is a launch of its own, and a sum fuses."""
    if not (suits() and rows.is_cuda and layer.weight.numel() <= 4096):
        return layer(rows)
    output = (rows[:, None] * layer.weight).sum(2)
    return output if layer.bias is None else output + layer.bias


class AddPlanes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, d: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        ctx.geometry = geometry
        ctx.save_for_backward(d, weight)
        r = responses(weight, geometry).mT.unflatten(2, output.shape[2:])
        planes = sum(d[:, j, None, None, None] * r[j] for j in range(len(r)))
        return (output + planes).to(output.dtype, copy=True)  # a copy, as in `functional._Mix`

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        d, weight = ctx.saved_tensors
        down, across = ctx.geometry
        # Sum the gradient over each tap's live positions: whole columns, less the few dead rows,
        # and then along what is left.
        rows = gradient.permute(0, 2, 3, 1).to(d.dtype)
        columns = rows.sum(1)
        live_columns = [
            columns - sum(rows[:, h] for h in range(down.outputs) if not down.is_live(h, tap))
            for tap in range(down.kernel)
        ]
        live_across = across.live_taps(d.device).T[:, :, None]
        per_tap = (torch.stack(live_columns, 1)[:, :, None] * live_across).sum(3).flatten(1)
        d_gradient = (per_tap[:, None] * weight.flatten(1)).sum(2)
        weight_gradient = (d[:, :, None] * per_tap[:, None]).sum(0).view_as(weight)
        return gradient, d_gradient, weight_gradient, None
