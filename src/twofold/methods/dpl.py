"""Dual Pattern Learning: its settings, one step's draw, and the cut that mixes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from twofold import functional
from twofold.errors import require_positive
from twofold.methods.mixin import Mixin, Slot, extend_


class Mix(NamedTuple):
    """One step's mixing: sample `i` weighs `lam`, and sample `pairing[i]` weighs `1 - lam`."""

    lam: Tensor | float
    pairing: Tensor


@dataclass(frozen=True, kw_only=True)
class DPL:
    """Settings of Dual Pattern Learning. The defaults are the paper's."""

    cut: str | None = None
    """The module whose output is mixed. By default, the end of the first stage."""
    alpha: float = 1.0
    """`lam` follows Beta(alpha, alpha): uniform at 1, nearer to 0 and 1 below that."""

    def __post_init__(self) -> None:
        require_positive(self, "alpha")

    def draw(self, batch_size: int, generator: torch.Generator | None = None) -> Mix:
        """Draw one step's mix on the CPU, from `generator` or else torch's global one."""
        concentration = torch.full((2,), float(self.alpha), dtype=torch.float32, device="cpu")
        # torch.distributions.Beta calls this too, but cannot be given a generator.
        lam = torch._sample_dirichlet(concentration, generator=generator)[0]
        return Mix(lam, torch.randperm(batch_size, generator=generator, device="cpu"))


class Cut(Mixin):
    """Mixes its module's output while the objective holds a mix in the slot."""

    depth = 0
    mix_slot: Slot[Mix]

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        features = super().forward(*args, **kwargs)
        mix = self.mix_slot.value
        return features if mix is None else functional.mix(features, *mix)


def add_cut_(module: nn.Module) -> Slot[Mix]:
    """Make `module` the cut, and return the slot that it reads."""
    cut = extend_(module, Cut)
    cut.mix_slot = Slot()
    return cut.mix_slot
