"""What the two methods are compared with: mixup, CutMix and squeeze-and-excitation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from twofold import functional
from twofold.methods.dpm import Units
from twofold.methods.mixin import Mixin, extend_
from twofold.methods.probe import Call, Trace, probe
from twofold.methods.step import Mix
from twofold.methods.units import UnitSite, unit_sites

_NORMS = nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm


def mixup(inputs: Tensor, mix: Mix) -> tuple[Tensor, Mix]:
    """Zhang et al., arXiv:1710.09412: DPL with its cut at the input."""
    return functional.mix(inputs, *mix), mix


def cutmix(inputs: Tensor, mix: Mix) -> tuple[Tensor, Mix]:
    """Yun et al., arXiv:1905.04899: a box of the partner's, and the `lam` that it leaves."""
    side = torch.as_tensor(1 - mix.lam, device=inputs.device).sqrt()
    rows, columns = (
        ((torch.arange(size, device=inputs.device) + 0.5) / size - centre).abs() < side / 2
        for size, centre in zip(inputs.shape[2:], torch.rand(2, device=inputs.device), strict=True)
    )
    box = rows[:, None] & columns
    return inputs[mix.pairing].where(box, inputs), Mix(1 - box.float().mean(), mix.pairing)


BLENDS = {"mixup": mixup, "cutmix": cutmix}


@dataclass(frozen=True, kw_only=True)
class SE:
    """Squeeze-and-excitation (Hu et al., arXiv:1709.01507), as the DPN paper's control has it:
    one gate without biases where each DPM's unit ends, before any shortcut is added."""

    units: Units | None = None
    reduction: int = 16
    preserve: bool = False
    """Double the gates and start them at one, so that pretrained outputs stay as they were."""


class _Gate(nn.Module):
    def __init__(self, channels: int, axis: int, settings: SE) -> None:
        super().__init__()
        width = max(channels // settings.reduction, 1)
        self.squeeze = nn.Linear(channels, width, bias=False)
        self.excite = nn.Linear(width, channels, bias=False)
        self.axis, self.scale = axis, 1 + settings.preserve
        if settings.preserve:
            nn.init.zeros_(self.excite.weight)

    def forward(self, features: Tensor) -> Tensor:
        pooled = features.movedim(self.axis, 3).mean((1, 2), keepdim=True)
        gate = self.scale * self.excite(self.squeeze(pooled).relu()).sigmoid()
        return features * gate.movedim(3, self.axis)


class Gated(Mixin):
    """Passes its module's output through a gate."""

    depth = 2
    gate_name: str

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.get_submodule(self.gate_name)(super().forward(*args, **kwargs))


def add_gates_(model: nn.Module, example: Tensor, settings: SE) -> None:
    trace = probe(model, example)
    for site in unit_sites(trace, settings.units):
        end, holder = _end_of_branch(trace, site), site.layers[-1]
        axis = 3 if end is holder and isinstance(end.module, nn.Linear) else 1
        # Under a layer if the unit itself is gated, which may be an nn.Sequential.
        holder = holder if end is site.call else end
        holder.module.add_module("gate", _Gate(end.output_shape[axis], axis, settings))
        name = f"{holder.name.removeprefix(end.name)}.gate".lstrip(".")
        extend_(end.module, Gated).gate_name = name


def _end_of_branch(trace: Trace, site: UnitSite) -> Call:
    """The unit's last layer or the norm that follows it; but a unit of several branches itself."""
    last = site.layers[-1]
    if len(last.module.weight) != site.call.output_shape[1]:  # type: ignore[arg-type]
        return site.call
    following: Sequence[Call] = [c for c in trace.single_calls() if c.start == last.end + 1]
    is_norm = following and isinstance(following[0].module, _NORMS)
    return following[0] if is_norm and isinstance(last.module, nn.Conv2d) else last
