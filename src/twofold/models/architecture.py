"""What twofold needs to know of a model before building it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from twofold.methods.placement import Placement

Build = Callable[[int, int], nn.Module]
"""From input channels and classes to a new model."""


@dataclass(frozen=True)
class Weights:
    """Published weights, and the standardisation that they were trained with."""

    build: Build
    mean: tuple[float, ...]
    std: tuple[float, ...]
    require_available: Callable[[], None] = lambda: None
    """Fails at once where `build` would fail to download them only after many tries."""


@dataclass(frozen=True)
class Architecture:
    """A backbone, and the setting in which its paper or its weights use it."""

    build: Build
    placement: Placement = field(default_factory=Placement)
    recipe: str | None = None
    """The recipe of the paper that it comes from."""
    channels: int = 3
    size: tuple[int, int] = (32, 32)
    classes: int = 10
    any_size: bool = True
    """Whether it takes other sizes and shapes than `size`."""
    any_channels: bool = True
    members: int = 1
    """Networks side by side, which vote."""
    kind: str | None = None
    """The only kind of data that it takes, if there is one."""
    clip_norm: float | None = None
    """The gradient clipping without which it diverges, for recipes that set none."""
    stable_init: str | None = None
    """The recipe's `init` with which it needs no clipping."""
    short_side: int | None = None
    interpolation: Any = "bilinear"
    weights: Weights | None = None
    full_name: str | None = None
    """The name with its weights' tag, since a library may change which weights are the default."""
    is_own: bool = False
    """Whether it is the user's, so that its `size` is only a guess."""

    def channels_for(self, wanted: int) -> int:
        return wanted if self.any_channels else self.channels
