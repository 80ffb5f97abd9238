"""How one step's values travel between the objective and the modules that it attached."""

from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from twofold.private_torch import backward_pass_id

Value = TypeVar("Value")


class Mix(NamedTuple):
    """One step's mixing: sample `i` weighs `lam`, and sample `pairing[i]` weighs `1 - lam`."""

    lam: Tensor | float
    pairing: Tensor


class Slot(Generic[Value]):
    """Holds a value during a forward pass. A copy or a pickle of it is empty.

    Activation checkpointing runs parts of the forward pass again during the backward pass.
    `replay` gives those the value that they saw the first time.
    """

    def __init__(self) -> None:
        self.value: Value | None = None
        self._replayed: tuple[int, Value] | None = None

    def get(self) -> Value | None:
        if self.value is not None or torch.compiler.is_compiling() or self._replayed is None:
            return self.value
        backward_pass, value = self._replayed
        return value if backward_pass == backward_pass_id() else None

    def replay(self, value: Value) -> None:
        """Hold `value` for the backward pass that is running now, and for nothing after it."""
        self._replayed = backward_pass_id(), value

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, ()


@dataclass
class Step:
    """What the objective asks of a forward pass, and what the modules report back."""

    mix: Mix | None
    times_mixed: int = 0
    lost_gradient: bool = False
    decision_logits: list[Tensor] = field(default_factory=list)
    decisions: list[tuple[Slot[Tensor], Tensor]] = field(default_factory=list)
