"""The Decision Propagation Module: its settings, the unit that decides, the layers it feeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from twofold.errors import InputError, require, require_not_negative, require_positive
from twofold.methods import compiled_kernels, cpu_kernels
from twofold.methods.mixin import Mixin, extend_
from twofold.methods.planes import add_planes, geometry_of, pointwise
from twofold.methods.step import Slot, Step
from twofold.precision import without_autocast

Units = Mapping[str, Sequence[str]] | Sequence[str]
"""The units' names, alone or each with the layers in it to feed ("" is the unit itself).

In both, `*` stands for any text within one part of a dotted name.
"""


@dataclass(frozen=True, kw_only=True)
class DPM:
    """Settings of the Decision Propagation Modules. The defaults are the paper's."""

    units: Units | None = None
    """Where the modules go, such as `["layer4.*"]`. By default, on every block."""
    categories: int = 2
    """The number of auxiliary categories, n."""
    layers: int = 2
    """Linear layers in the decision network, 1 or 2."""
    reduction: int = 16
    """The hidden layer has `channels // reduction` units."""
    min_hidden: int = 1
    """A floor on that width. One or two hidden units often die, and then decide nothing."""
    standardize: bool = False
    """Standardise the pooled features, by a BatchNorm without scale or shift. After a ReLU they
    are all positive and alike, and a decision network can hardly tell them apart."""
    constant: bool = False
    """Feed an even decision whatever the sample: a control for what the extra planes alone do."""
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
        require(not isinstance(self.units, str), "units", self.units, "a list of names")
        require(self.categories >= 2, "categories", self.categories, "2 or more")
        require(self.layers in (1, 2), "layers", self.layers, "1 or 2")
        require_positive(self, "reduction", "min_hidden")
        require_not_negative(self, "weight")

    def hidden_width(self, channels: int) -> int:
        return max(channels // self.reduction, self.min_hidden)


class Standardization(nn.Module):
    """Of `(batch, channels)` rows. It is no `nn.BatchNorm1d`, so that it takes a batch of one, and
    so that code which freezes a pretrained model's BatchNorm statistics leaves these to learn."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def forward(self, rows: Tensor) -> Tensor:
        by_batch = self.training and rows.shape[0] > 1
        return batch_norm(rows, self.running_mean, self.running_var, training=by_batch)


class DecisionHead(nn.Module):
    """From a `(batch, channels, height, width)` map to `(batch, n)` decision logits."""

    def __init__(self, channels: int, settings: DPM) -> None:
        super().__init__()
        self.norm = Standardization(channels) if settings.standardize else None
        self.is_constant = settings.constant
        self.hidden: nn.Linear | None = None
        if settings.layers == 2:
            width = settings.hidden_width(channels)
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
            if self.norm is not None:
                pooled = self.norm(pooled)
            if self.hidden is not None:
                pooled = compiled_kernels.linear(self.hidden, pooled).relu()
            logits = compiled_kernels.linear(self.output, pooled)
        return 0 * logits if self.is_constant else logits


class Unit(Mixin):
    """Decides from its module's input, for the `Fed` layers inside and for the objective."""

    depth = 2
    head_name: str
    decision_slot: Slot[Tensor]
    step_slot: Slot[Step]

    def forward(self, features: Tensor, *args: Any, **kwargs: Any) -> Any:
        head: Any = self.get_submodule(self.head_name)
        logits = head(features)
        decision = logits.softmax(-1)
        if (step := self.step_slot.value) is not None:
            step.decision_logits.append(logits)
            if not torch.compiler.is_compiling():
                step.decisions.append((self.decision_slot, decision))
                step.lost_gradient |= head.output.weight.requires_grad and not logits.requires_grad
        self.decision_slot.value = decision
        try:
            return super().forward(features, *args, **kwargs)
        finally:
            self.decision_slot.value = None


class Fed(Mixin):
    """A layer that also sees its unit's decision, as if concatenated to its input."""

    depth = 3
    decision_slot: Slot[Tensor]
    decision_weight: nn.Parameter
    """`(n, kernel height * kernel width, output channels)`: the extra planes' weights."""

    def forward(self, features: Tensor) -> Tensor:
        decision = self.decision_slot.get()
        if decision is None:
            raise InputError("a layer that a DPM feeds was called from outside its unit")
        if isinstance(self, nn.Linear):
            return self._linear(features, decision)
        output = super().forward(features)
        add: Callable[..., Tensor] = add_planes
        if compiled_kernels.suits():
            add = compiled_kernels.AddPlanes.apply
        elif cpu_kernels.suits(output):
            add = cpu_kernels.AddPlanes.apply
        return add(output, decision, self.decision_weight, geometry_of(self, features, output))

    def _linear(self, features: Tensor, decision: Tensor) -> Tensor:
        """`features` is `(batch, height, width, channels)`."""
        if not cpu_kernels.suits(features, any_layout=True):
            bias = decision @ self.decision_weight[:, 0]
            return super().forward(features) + bias[:, None, None]
        # As rows: the 4-D output would be a view, which autograd is slow to change in place.
        rows = super().forward(features.flatten(0, 2))
        geometry = pointwise(*features.shape[1:3])
        rows = cpu_kernels.AddPlanes.apply(rows, decision, self.decision_weight, geometry)
        return rows.unflatten(0, features.shape[:3])


def add_unit_(
    module: nn.Module,
    fed_names: Sequence[str],
    channels: int,
    settings: DPM,
    step_slot: Slot[Step],
    init: str,
) -> None:
    """Give `module`, whose input has `channels`, a DPM that feeds the named layers."""
    unit = extend_(module, Unit)
    unit.decision_slot, unit.step_slot = Slot(), step_slot
    layers: list[Any] = [extend_(unit.get_submodule(name), Fed) for name in fed_names]
    for layer in layers:
        taps, width = layer.weight[0, 0].numel(), len(layer.weight)
        weight = layer.weight.new_zeros(settings.categories, taps, width)
        if init == "paper":
            nn.init.normal_(weight, std=(2 / (taps * width)) ** 0.5)  # He, by fan-out
        layer.decision_weight = nn.Parameter(weight)
        layer.decision_slot = unit.decision_slot
    # Under a layer, since an nn.Sequential unit would run a new child as one more layer.
    head = DecisionHead(channels, settings).to(layers[0].weight)
    layers[0].add_module("decision_head", head.train(unit.training))
    unit.head_name = f"{fed_names[0]}.decision_head".lstrip(".")
