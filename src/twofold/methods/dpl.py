"""Dual Pattern Learning: its settings, one step's draw, and the cut that mixes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from twofold import functional
from twofold.errors import require, require_positive
from twofold.methods.mixin import Mixin, extend_
from twofold.methods.step import Mix, Slot, Step
from twofold.private_torch import sample_dirichlet


@dataclass(frozen=True, kw_only=True)
class DPL:
    """Settings of Dual Pattern Learning. The defaults are the paper's."""

    cut: str | None = None
    """The module whose output is mixed. By default, the end of the first stage."""
    alpha: float = 1.0
    """`lam` follows Beta(alpha, alpha): uniform at 1, nearer to 0 and 1 below that."""
    share: float = 1.0
    """The chance that a step mixes. The others have `lam` = 1."""

    def __post_init__(self) -> None:
        require_positive(self, "alpha")
        require(0 <= self.share <= 1, "share", self.share, "from 0 to 1")

    def draw(self, batch_size: int, generator: torch.Generator | None = None) -> Mix:
        """Draw one step's mix on the CPU, from `generator` or else torch's global one."""
        concentration = torch.full((2,), float(self.alpha), dtype=torch.float32, device="cpu")
        lam = sample_dirichlet(concentration, generator=generator)[0]
        if self.share < 1:
            lam = lam.where(torch.rand((), generator=generator, device="cpu") < self.share, 1)
        return Mix(lam, torch.randperm(batch_size, generator=generator, device="cpu"))


class Cut(Mixin):
    """Mixes its module's output during a step of the objective that asks for it."""

    depth = 0
    step_slot: Slot[Step]

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        features = super().forward(*args, **kwargs)
        step = self.step_slot.get()
        if step is None or step.mix is None:
            return features
        step.times_mixed += 1
        return functional.mix(features, *step.mix)


def add_cut_(module: nn.Module, step_slot: Slot[Step]) -> None:
    extend_(module, Cut).step_slot = step_slot
