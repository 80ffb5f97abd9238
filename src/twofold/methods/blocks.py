"""Finding a model's units from its structure, by the rules that the DPN paper's networks follow.

- A residual block decides from its input, and feeds its branch but not its shortcut.
- A block whose branches are concatenated feeds the first layer of each.
- In a plain chain, every convolution but the first is a unit of its own.
"""

from collections import defaultdict

from torch import nn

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
