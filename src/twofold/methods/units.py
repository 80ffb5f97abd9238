"""Checking the units that a user or a model names."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from twofold.errors import InputError, listing
from twofold.methods.blocks import Blocks, is_feedable
from twofold.methods.dpm import Units
from twofold.methods.probe import Call, Trace


@dataclass(frozen=True)
class UnitSite:
    """A unit that can take a DPM, and the layers to feed, in the order they run."""

    call: Call
    layers: list[Call]

    @property
    def layer_names(self) -> tuple[str, ...]:
        """Within the unit."""
        return tuple(layer.name.removeprefix(self.call.name).lstrip(".") for layer in self.layers)


def unit_sites(trace: Trace, units: Units | None) -> list[UnitSite]:
    """Expand the names and patterns of `units`, or find units if None. In running order."""
    blocks = Blocks(trace)
    if units is None:
        sites = [UnitSite(*found) for found in blocks.find()]
        if not sites:
            raise InputError(
                "DPM has no place in this model: past its first layer it has no ungrouped 2-D "
                "convolution, nor a linear layer in a block that takes a (batch, channels, "
                "height, width) map. DPL may still work"
            )
        return sites
    try:
        return _named_sites(trace, blocks, units)
    except InputError as error:
        found = listing((unit.name for unit, _ in blocks.find()), 60) or "none"
        raise InputError(f"{error}. Units that would work: {found}") from None


def _named_sites(trace: Trace, blocks: Blocks, units: Units) -> list[UnitSite]:
    sites = [
        _site(trace, blocks, name, list(units[pattern]) if isinstance(units, Mapping) else None)
        for pattern in units
        for name in _matches(pattern, list(trace.modules), "module")
    ]
    if not sites:
        raise InputError("units is empty")
    if len({site.call.name for site in sites}) < len(sites):
        raise InputError("two patterns in units name the same module")
    owners: dict[str, str] = {}
    for site in sites:
        for layer in site.layers:
            if (owner := owners.setdefault(layer.name, site.call.name)) != site.call.name:
                raise InputError(f"units {owner!r} and {site.call.name!r} share a layer")
    return sorted(sites, key=lambda site: site.call.start)


def _site(trace: Trace, blocks: Blocks, name: str, patterns: list[str] | None) -> UnitSite:
    unit = trace.once(name)
    if not blocks.takes_map(unit):
        raise InputError(f"the unit {name!r} does not take a (batch, channels, height, width) map")
    if patterns is None:
        layers = blocks.layers_to_feed(unit)
    else:
        inside = [inner for inner, _ in unit.module.named_modules()]
        named = {n for pattern in patterns for n in _matches(pattern, inside, f"layer of {name!r}")}
        layers = [trace.once(f"{name}.{inner}".strip(".")) for inner in named]
        layers.sort(key=lambda layer: layer.start)
    if not layers:
        raise InputError(f"the unit {name!r} has no layer to feed")
    for layer in layers:
        if not is_feedable(layer):
            raise InputError(
                f"cannot feed {layer.name!r}: a DPM feeds ungrouped 2-D convolutions, and linear "
                "layers over the positions of a map"
            )
        if not unit.contains(layer):
            raise InputError(f"{layer.name!r} runs outside its unit {name!r}")
    return UnitSite(unit, layers)


def _matches(pattern: str, names: list[str], kind: str) -> list[str]:
    if pattern in names:
        return [pattern]
    peers = [name for name in names if name and name.count(".") == pattern.count(".")]
    if found := [name for name in peers if fnmatchcase(name, pattern)]:
        return found
    raise InputError(f"{pattern!r} matches no {kind} (there are {listing(peers or names[1:])})")
