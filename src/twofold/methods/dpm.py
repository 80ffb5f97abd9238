"""The Decision Propagation Module: its settings, the unit that decides, the layers it feeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from twofold.errors import InputError, require, require_not_negative, require_positive
from twofold.methods import compiled_kernels, cpu_kernels
from twofold.methods.mixin import Mixin, Slot, extend_
from twofold.methods.planes import add_planes, geometry_of
from twofold.precision import without_autocast

Units = Mapping[str, Sequence[str]]
"""Each unit's name, with the layers in it that its decision feeds ("" is the unit itself).

In both, `*` stands for any text within one part of a dotted name.
"""


@dataclass(frozen=True, kw_only=True)
class DPM:
    """Settings of the Decision Propagation Modules. The defaults are the paper's."""

    units: Units | None = None
    """Where the modules go, such as `{"stage*.*": ["conv1", "conv2"]}`."""
    categories: int = 2
    """The number of auxiliary categories, n."""
    layers: int = 2
    """Linear layers in the decision network, 1 or 2."""
    reduction: int = 16
    """The hidden layer has `channels // reduction` units."""
    min_hidden: int = 1
    """A floor on that width. A lone hidden unit starts switched off about half the time."""
    bias: bool = False
    """Whether the decision network has biases."""
    weight: float = 0.1
    """The weight of the three losses beside cross-entropy."""
    explicit: bool = True
    consistent: bool = True
    balance: bool = True
    normalized_balance: bool = False
    """Divide the balance loss by the batch size."""

    def __post_init__(self) -> None:
        require(self.categories >= 2, "categories", self.categories, "2 or more")
        require(self.layers in (1, 2), "layers", self.layers, "1 or 2")
        require_positive(self, "reduction", "min_hidden")
        require_not_negative(self, "weight")


class DecisionHead(nn.Module):
    """From a `(batch, channels, height, width)` map to `(batch, n)` decision logits."""

    def __init__(self, channels: int, settings: DPM) -> None:
        super().__init__()
        self.hidden: nn.Linear | None = None
        if settings.layers == 2:
            width = max(channels // settings.reduction, settings.min_hidden)
            self.hidden = nn.Linear(channels, width, bias=settings.bias)
            channels = width
        self.output = nn.Linear(channels, settings.categories, bias=settings.bias)

    def forward(self, features: Tensor) -> Tensor:
        # Scores stay in a narrow band around 1/n, which half precision would not resolve.
        dtype = self.output.weight.dtype
        if cpu_kernels.suits(features):
            pooled = cpu_kernels.GlobalAverage.apply(features, dtype)
        else:
            pooled = features.mean((2, 3)).to(dtype)
        with without_autocast(features):
            return self.output(pooled if self.hidden is None else self.hidden(pooled).relu())


class Unit(Mixin):
    """Decides from its module's input, for the `Fed` layers inside and for the objective."""

    depth = 1
    head_name: str
    decision_slot: Slot[Tensor]
    logits_slot: Slot[list[Tensor]]

    def forward(self, features: Tensor, *args: Any, **kwargs: Any) -> Any:
        logits = self.get_submodule(self.head_name)(features)
        if self.logits_slot.value is not None:
            self.logits_slot.value.append(logits)
        self.decision_slot.value = logits.softmax(-1)
        output = super().forward(features, *args, **kwargs)
        self.decision_slot.value = None
        return output


class Fed(Mixin):
    """A convolution that also sees its unit's decision, as if concatenated to its input."""

    depth = 2
    decision_slot: Slot[Tensor]
    decision_weight: nn.Parameter
    """`(n, kernel height * kernel width, output channels)`: the extra planes' weights."""

    def forward(self, features: Tensor) -> Tensor:
        decision = self.decision_slot.value
        if decision is None:
            raise InputError("a layer that a DPM feeds was called from outside its unit")
        output = super().forward(features)
        add: Callable[..., Tensor] = add_planes
        if compiled_kernels.suits():
            add = compiled_kernels.AddPlanes.apply
        elif cpu_kernels.suits(output):
            add = cpu_kernels.AddPlanes.apply
        return add(output, decision, self.decision_weight, geometry_of(self, features, output))


def add_unit_(
    module: nn.Module,
    fed_names: Sequence[str],
    channels: int,
    settings: DPM,
    logits_slot: Slot[list[Tensor]],
    *,
    preserve: bool,
) -> None:
    """Give `module`, whose input has `channels`, a DPM that feeds the named convolutions."""
    unit = extend_(module, Unit)
    unit.decision_slot = Slot()
    unit.logits_slot = logits_slot
    for name in fed_names:
        layer = extend_(unit.get_submodule(name), Fed)
        host = layer.get_parameter("weight")
        taps, width = host[0, 0].numel(), len(host)
        weight = host.new_zeros(settings.categories, taps, width)
        if not preserve:
            nn.init.normal_(weight, std=(2 / (taps * width)) ** 0.5)  # He, by fan-out
        layer.decision_weight = nn.Parameter(weight)
        layer.decision_slot = unit.decision_slot
    # Under a convolution, since an nn.Sequential unit would run a new child as a layer.
    first = unit.get_submodule(fed_names[0])
    head = DecisionHead(channels, settings).to(first.get_parameter("weight").device, host.dtype)
    first.add_module("decision_head", head.train(unit.training))
    unit.head_name = f"{fed_names[0]}.decision_head".lstrip(".")
