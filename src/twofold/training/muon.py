"""Muon (Jordan et al., 2024) for convolutions, with AdamW for all other weights."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from twofold.private_torch import leave_scaling_to_scaler_


class Muon(torch.optim.AdamW):
    """The group marked `muon` steps along its orthogonalised momentum, by the share `lr` of each
    weight's size, and keeps that size. That takes the place of weight decay.

    torch's own takes only matrices, and its rate cannot change within a CUDA graph.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], dtype: torch.dtype, **options: Any
    ) -> None:
        super().__init__(groups, **options)
        self.dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        leave_scaling_to_scaler_(self)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group.get("muon")):
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state, gradient = self.state[weight], weight.grad
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(gradient, 1 - group["betas"][0])
                ahead = gradient.lerp(momentum, group["betas"][0]).permute(0, 2, 3, 1)
                direction = orthogonalised(ahead.flatten(1).to(self.dtype)).view(ahead.shape)
                size = weight.norm()
                stride = group["lr"] * size / min(len(weight), weight[0].numel()) ** 0.5
                weight.addcmul_(direction.permute(0, 3, 1, 2), stride, value=-1)
                weight.mul_(size / weight.norm().clamp_min(1e-12))
                weight.grad = None  # so that AdamW passes it by
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz steps."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (x.norm() + 1e-20)
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if is_tall else x).contiguous()
