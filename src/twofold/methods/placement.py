"""Checking a cut and a set of units against what the probe saw."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch import nn

from twofold.errors import InputError, listing
from twofold.methods.dpm import Units
from twofold.methods.probe import Call, Trace


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where the methods go in one architecture. `attach_` reads a model's `twofold_placement`."""

    cut: str
    units: Units


@dataclass(frozen=True)
class UnitSite:
    """A unit that can take a DPM."""

    name: str
    channels: int
    fed: dict[str, Call]
    """The layers to feed, by name within the unit, in the order they run."""
    call: Call


def check_cut(trace: Trace, name: str) -> None:
    """Refuse a module whose output is not a point that all data passes through once."""
    if fault := _cut_fault(trace, name):
        valid = [other for other in trace.calls if not _cut_fault(trace, other)]
        raise InputError(f"cannot cut at {name!r}: {fault}. Valid cuts: {listing(valid, 60)}")


def _cut_fault(trace: Trace, name: str) -> str | None:
    if not name or name not in trace.modules:
        return "the model has no such module"
    calls = trace.calls.get(name, [])
    if len(calls) != 1:
        return f"it runs {len(calls)} times in a forward pass, not once"
    shape = calls[0].output_shape
    if shape is None or shape[:1] != (trace.batch_size,):
        return "its output is not one tensor with the batch first"
    if calls[0].output_node not in trace.narrows:
        return "some data goes round it, as beside a residual branch, and would stay unmixed"
    return None


def find_units(trace: Trace, units: Units) -> list[UnitSite]:
    """Expand the names and patterns of `units`, in running order, or refuse them."""
    if not units:
        raise InputError("units is empty, so there is no place for a DPM")
    sites = [
        _unit_site(trace, name, list(layers))
        for pattern, layers in units.items()
        for name in _matches(pattern, list(trace.modules), "module")
    ]
    sites.sort(key=lambda site: site.call.start)
    owners: dict[int, str] = {}
    for site in sites:
        for call in site.fed.values():
            if call.start in owners:
                raise InputError(f"units {owners[call.start]!r} and {site.name!r} share a layer")
            owners[call.start] = site.name
    if len({site.name for site in sites}) < len(sites):
        raise InputError("two patterns in units name the same module")
    return sites


def count_in_front(trace: Trace, cut: str, sites: list[UnitSite]) -> int:
    """How many of the units decide before the cut. No decision may be used across it."""
    mixed_at = trace.once(cut).end
    front = [site for site in sites if site.call.start < mixed_at]
    for site in front:
        if any(call.start > mixed_at for call in site.fed.values()):
            raise InputError(f"the cut {cut!r} is inside the unit {site.name!r}; cut between units")
    return len(front)


def _unit_site(trace: Trace, name: str, patterns: list[str]) -> UnitSite:
    call = trace.once(name)
    if call.input_shape is None or len(call.input_shape) != 4:
        raise InputError(f"the unit {name!r} does not take a (batch, channels, height, width) map")
    inside = dict(trace.modules[name].named_modules())
    fed = {}
    for pattern in patterns:
        for layer in _matches(pattern, list(inside), f"layer of {name!r}"):
            path = f"{name}.{layer}".strip(".")
            if not _is_feedable(inside[layer]):
                raise InputError(f"a DPM feeds ungrouped nn.Conv2d layers, and {path!r} is not one")
            fed[layer] = trace.once(path)
            if not call.contains(fed[layer]):
                raise InputError(f"{path!r} runs outside its unit {name!r}")
    if not fed:
        raise InputError(f"the unit {name!r} names no layer to feed")
    ordered = dict(sorted(fed.items(), key=lambda item: item[1].start))
    return UnitSite(name, call.input_shape[1], ordered, call)


def _is_feedable(layer: nn.Module) -> bool:
    # A subclass with a forward of its own may pad or scale in ways that the planes would miss.
    plain = type(layer).forward is nn.Conv2d.forward
    return plain and isinstance(layer, nn.Conv2d) and layer.groups == 1


def _matches(pattern: str, names: list[str], kind: str) -> list[str]:
    depth = pattern.count(".")
    found = [
        name
        for name in names
        if name == pattern or (name and name.count(".") == depth and fnmatchcase(name, pattern))
    ]
    if not found:
        choices = [name for name in names if name and name.count(".") == depth] or names
        raise InputError(f"{pattern!r} matches no {kind}; there are {listing(choices, 40)}")
    return found
