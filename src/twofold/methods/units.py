"""Finding a model's units, and checking those that a user or a model names.

They are found by the rules that the DPN paper's networks follow:
- A residual block decides from its input, and feeds its branch but not its shortcut.
- A block whose branches are concatenated feeds the first layer of each.
- In a plain chain, every convolution but the first is a unit of its own.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch import nn

from twofold.errors import InputError, listing
from twofold.methods.dpm import Units
from twofold.methods.probe import BATCH_SIZE, Call, Trace

# These change the weights or pad as TensorFlow does, and neither disturbs the planes. Any other
# subclass with a forward of its own might, so it is left alone.
_TIMM_CONVOLUTIONS = "timm.layers.conv2d_same", "timm.layers.std_conv"


def is_feedable(call: Call) -> bool:
    """Whether this layer could take a decision as extra input channels."""
    layer = call.module
    if len(call.input_shape) != 4 or call.input_shape[0] != BATCH_SIZE:
        return False
    forward = type(layer).forward
    if isinstance(layer, nn.Conv2d):
        known = forward is nn.Conv2d.forward or forward.__module__ in _TIMM_CONVOLUTIONS
        return known and layer.groups == 1
    return forward is nn.Linear.forward


class Blocks:
    def __init__(self, trace: Trace) -> None:
        self.flow = trace.main_flow
        self.calls = [
            call for call in trace.single_calls() if call.output_node in self.flow.parents
        ]
        self.layers = [c for c in self.calls if isinstance(c.module, nn.Conv2d | nn.Linear)]
        convolutions = [call for call in self.layers if isinstance(call.module, nn.Conv2d)]
        self.map_sizes = {s[2:] for c in convolutions for s in (c.input_shape, c.output_shape)}

    def takes_map(self, call: Call) -> bool:
        """Whether its input is (batch, channels, height, width), and not channels last."""
        return call.input_shape[:1] == (BATCH_SIZE,) and call.input_shape[2:] in self.map_sizes

    def find(self) -> list[tuple[Call, list[Call]]]:
        """Each unit with the layers that it feeds, in running order."""
        feedable = [layer for layer in self.layers[1:] if is_feedable(layer)]
        units = [(block, self._choose(block, layers)) for block, layers in self._blocks()]
        units = [(block, fed) for block, fed in units if fed]
        in_blocks = sum(any(block.contains(layer) for block, _ in units) for layer in feedable)
        if 2 * in_blocks >= len(feedable):
            return units
        # Mostly a plain chain, so its convolutions decide for themselves.
        for layer in feedable:
            is_map = isinstance(layer.module, nn.Conv2d) and layer.input_shape[2:] != (1, 1)
            if is_map and not any(block.contains(layer) for block, _ in units):
                units.append((layer, [layer]))
        return sorted(units, key=lambda unit: unit[0].start)

    def layers_to_feed(self, unit: Call) -> list[Call]:
        return self._choose(unit, [layer for layer in self.layers if _holds(unit, layer)])

    def _blocks(self) -> list[tuple[Call, list[Call]]]:
        """The smallest branching modules that all data enters and leaves, with their layers."""
        narrows = self.flow.narrows
        links = [c for c in self.calls if c.input_node in narrows and c.output_node in narrows]
        enclosing = {c.name: [link for link in links if _holds(link, c)] for c in self.layers}
        branching = [enclosing[c.name][-1] for c in self.layers if enclosing[c.name]]
        # A block that changes the size may lack the shortcut of its siblings, and is still a block.
        kinds = {type(link.module) for link in branching if not _is_gate(link, self.layers)}
        kinds -= {type(layer.module) for layer in self.layers}
        members = defaultdict(list)
        for layer in self.layers:
            if blocks := [link for link in enclosing[layer.name] if type(link.module) in kinds]:
                members[blocks[-1].name].append(layer)
        return [
            (link, members[link.name])
            for link in links
            if link.name in members and self.takes_map(link) and not link.contains(self.layers[0])
        ]

    def _choose(self, unit: Call, layers: list[Call]) -> list[Call]:
        """Of a unit's layers, those that its decision goes to."""
        feedable = [layer for layer in layers if is_feedable(layer) and not _is_gate(unit, [layer])]
        span = unit.input_node, unit.output_node
        walls = {layer.output_node for layer in layers}
        near_input, near_output = (
            self.flow.reached_from(*span, walls),
            self.flow.reaching(*span, walls),
        )
        first = [layer for layer in feedable if layer.input_node in near_input]
        merges = [node for node in self.flow.between(*span) if len(self.flow.parents[node]) > 1]
        if merges and merges[-1].name().startswith("CatBackward"):
            return first or feedable
        shortcuts = {layer.name for layer in first if layer.output_node in near_output}
        return [layer for layer in feedable if layer.name not in shortcuts] or feedable


def _holds(unit: Call, layer: Call) -> bool:
    """Whether the layer runs during the unit and is one of its modules."""
    return unit.contains(layer) and f"{layer.name}.".startswith(f"{unit.name}.".lstrip("."))


def _is_gate(unit: Call, layers: list[Call]) -> bool:
    """Whether those of the layers that are in the unit only see pooled features, as in SE."""
    sizes = {layer.input_shape[2:] for layer in layers if unit.contains(layer)}
    return sizes <= {(), (1, 1)} and unit.output_shape[2:] != (1, 1)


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
