"""Checking DPL's cut, and finding one."""

import math
from collections.abc import Sequence

from torch import nn

from twofold.errors import InputError, listing
from twofold.methods.probe import BATCH_SIZE, Call, Trace
from twofold.methods.units import UnitSite
from twofold.private_torch import child_names

_CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
_STAGES_BEHIND = 3


def check_cut(trace: Trace, name: str, sites: Sequence[UnitSite]) -> None:
    """Refuse a module whose output is not a point that all data passes through once."""
    if fault := _fault(trace, name, sites):
        valid = [call.name for call in valid_cuts(trace, sites)]
        raise InputError(f"cannot cut at {name!r}: {fault}. Valid cuts: {listing(valid, 60)}")


def find_cut(trace: Trace, sites: Sequence[UnitSite]) -> str:
    """The paper's cut: the end of the stage that has three more behind it, or else the first.

    A stage is a run of layers at one resolution. A model without stages, such as a vision
    transformer, is cut a quarter of the way through its layers.
    """
    main = trace.main_flow.parents
    calls = [c for repeats in trace.calls.values() for c in repeats if c.output_node in main]
    layers = [call for call in calls if isinstance(call.module, (*_CONVOLUTIONS, nn.Linear))]
    layers.sort(key=lambda call: call.end)
    done = {cut.name: sum(c.end <= cut.end for c in layers) for cut in valid_cuts(trace, sites)}
    cuts = [trace.once(name) for name in done if 0 < done[name] < len(layers)]
    if not cuts:
        raise InputError(
            "DPL has no place in this model: between its first and last layer, no module that "
            "runs once gives one tensor that all data passes through"
        )

    halvings = _halvings(layers)
    stages = sorted(set(halvings))
    if len(stages) > 1:
        place = {cut.name: halvings[done[cut.name] - 1] for cut in cuts}
        wanted: float = stages[max(len(stages) - _STAGES_BEHIND - 1, 0)]
    else:
        place, wanted = {cut.name: done[cut.name] for cut in cuts}, len(layers) / 4
    nearest = min(sorted(place.values()), key=lambda value: abs(value - wanted))
    cuts = [cut for cut in cuts if place[cut.name] == nearest]
    # The end of the largest block, and not of a transition that follows it.
    return max(cuts, key=lambda cut: (max(sum(map(cut.contains, layers)), 1), cut.end)).name


def innermost(trace: Trace, name: str) -> nn.Module:
    """The module that does the mixing for this cut.

    A plain `nn.Sequential` hands that to its last child, since timm's activation checkpointing
    calls the children and not the container.
    """
    module = trace.modules[name]
    if type(module).forward is nn.Sequential.forward and (children := child_names(module)):
        last = f"{name}.{children[-1]}"
        if not _fault(trace, last, ()):
            return innermost(trace, last)
    return module


def _halvings(layers: list[Call]) -> list[int]:
    """After each layer, how often the side of the map has halved since the first convolution."""
    halvings: list[int] = []
    first_side = None
    for layer in layers:
        now = halvings[-1] if halvings else 0
        size = layer.output_shape[2:]
        # A convolution over one pixel belongs to a gate or a classifier.
        if isinstance(layer.module, _CONVOLUTIONS) and math.prod(layer.input_shape[2:]) > 1:
            first_side = first_side or max(size)
            now = round(math.log2(first_side / max(size)))
        halvings.append(now)
    return halvings


def valid_cuts(trace: Trace, sites: Sequence[UnitSite]) -> list[Call]:
    return [call for call in trace.single_calls() if not _fault(trace, call.name, sites)]


def _fault(trace: Trace, name: str, sites: Sequence[UnitSite]) -> str | None:
    if not name or name not in trace.modules:
        return "the model has no such module"
    calls = trace.calls.get(name, [])
    if len(calls) != 1:
        return f"it runs {len(calls)} times in a forward pass, not once"
    (cut,) = calls
    if cut.output_shape[:1] != (BATCH_SIZE,):
        return "its output is not one tensor with the batch first"
    if cut.output_node not in trace.flow.narrows:
        return "some data goes round it, by a shortcut or to an auxiliary output, and stays unmixed"
    for site in sites:
        if site.call.start < cut.end < site.layers[-1].start:
            return f"it is inside the unit {site.call.name!r}, whose decision would cross it"
    return None
