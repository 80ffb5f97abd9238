"""One forward pass that shows how data moves through a model, and changes nothing in it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from twofold.errors import InputError
from twofold.private_torch import order_of, own_buffers
from twofold.seeds import seeded_globally


def all_logits(output: Any) -> list[Tensor]:
    """The main logits, then those of any auxiliary classifiers, such as GoogLeNet's."""
    # Not `tuple | list`, which torch 2.9 cannot compile.
    parts = output if isinstance(output, (tuple, list)) else [getattr(output, "logits", output)]
    logits = [part for part in parts if part is not None]
    if not logits or not all(
        isinstance(part, Tensor) and part.ndim == 2 and part.shape == logits[0].shape
        for part in logits
    ):
        raise InputError(
            "the model must return logits of shape (batch, classes), or a tuple of such logits"
        )
    return logits


def ancestors(sinks: Sequence[Node | None]) -> dict[Node, list[Node]]:
    """The sinks and every operation that leads to one, each with the operations that it reads."""
    reads: dict[Node, list[Node]] = {}
    pending = [sink for sink in sinks if sink]
    while pending:
        node = pending.pop()
        if node not in reads:
            reads[node] = [parent for parent, _ in node.next_functions if parent is not None]
            pending += reads[node]
    return reads


class Flow:
    """The autograd graph's operations that lie between `source` and any of the `sinks`."""

    def __init__(self, source: Node | None, sinks: Sequence[Node | None]) -> None:
        reads = ancestors(sinks)
        self.parents: dict[Node, list[Node]] = {}
        """What each operation reads, in the order they ran."""
        for node in sorted(reads, key=order_of):
            parents = [parent for parent in reads[node] if parent in self.parents]
            if parents or node is source:
                self.parents[node] = parents
        self._order = list(self.parents)
        self._rank = {node: rank for rank, node in enumerate(self._order)}

        self.narrows: set[Node] = set()
        """The operations that every path goes through: nothing later reads from before them."""
        earliest_read = min((self._rank[sink] for sink in sinks if sink in self._rank), default=0)
        for node in reversed(self._order):
            if earliest_read >= self._rank[node]:
                self.narrows.add(node)
            earliest_read = min([earliest_read, *map(self._rank.__getitem__, self.parents[node])])

    def between(self, first: Node | None, last: Node | None) -> list[Node]:
        """The operations after `first`, up to and with `last`."""
        if first not in self._rank or last not in self._rank:
            return []
        return self._order[self._rank[first] + 1 : self._rank[last] + 1]

    def reached_from(
        self, first: Node | None, last: Node | None, walls: Collection[Node | None]
    ) -> set[Node | None]:
        """Up to `last`, what `first` reaches without going into a wall."""
        reached = {first}
        for node in self.between(first, last):
            if node not in walls and not reached.isdisjoint(self.parents[node]):
                reached.add(node)
        return reached

    def reaching(
        self, first: Node | None, last: Node | None, walls: Collection[Node | None]
    ) -> set[Node | None]:
        """After `first`, what reaches `last` with no wall in between."""
        reaching = {last}
        for node in reversed(self.between(first, last)):
            if node in reaching and node not in walls:
                reaching.update(self.parents[node])
        return reaching


BATCH_SIZE = 2


@dataclass
class Call:
    """One call of a module. `start` and `end` order it among all others.

    A shape is empty, and a node None, where the first argument or the output is not a tensor.
    """

    name: str
    module: nn.Module
    start: int
    input_shape: tuple[int, ...]
    input_node: Node | None
    end: int = -1
    output_shape: tuple[int, ...] = ()
    output_node: Node | None = None

    def contains(self, other: "Call") -> bool:
        return self.start <= other.start and other.end <= self.end


@dataclass
class Trace:
    """What the probe saw."""

    modules: dict[str, nn.Module]
    calls: dict[str, list[Call]]
    """By module name, in the order of first call."""
    flow: Flow
    """Towards all outputs."""
    main_flow: Flow
    """Towards the first output, leaving out auxiliary classifiers."""

    def once(self, name: str) -> Call:
        """The module's call; it is an error if there was none, or several."""
        calls = self.calls.get(name, [])
        if len(calls) != 1:
            raise InputError(f"{name!r} runs {len(calls)} times in a forward pass, not once")
        return calls[0]

    def single_calls(self) -> list[Call]:
        """Those of the modules that run once, in the order they start."""
        return [calls[0] for calls in self.calls.values() if len(calls) == 1]


def probe(model: nn.Module, example: Tensor) -> Trace:
    """Run two samples of the batch `example` through the model, as in training."""
    if not isinstance(example, Tensor) or not example.is_floating_point() or not example.ndim:
        raise InputError("example must be a batch of inputs: a tensor of floating-point numbers")
    modules, clock = dict(model.named_modules()), count()
    calls: dict[str, list[Call]] = {}

    def before(name: str, module: nn.Module, args: tuple[Any, ...]) -> None:
        first = args[0] if args else None
        calls.setdefault(name, []).append(Call(name, module, next(clock), *_describe(first)))

    def after(name: str, _: nn.Module, __: tuple[Any, ...], output: Any) -> Any:
        # A new tensor, as a mix would give. Without it, a module that hands on its input could
        # not be told from a path that goes round the module.
        output = output.clone() if isinstance(output, Tensor) else output
        call = calls[name][-1]
        call.end = next(clock)
        call.output_shape, call.output_node = _describe(output)
        return output

    with ExitStack() as stack, _rehearsing(model, example.device):
        for name, module in modules.items():
            stack.enter_context(module.register_forward_pre_hook(partial(before, name)))
            stack.enter_context(module.register_forward_hook(partial(after, name)))
        inputs = example.detach()[[0, -1]].requires_grad_().clone()
        source = inputs.grad_fn
        try:
            output = model(inputs)
        except (RuntimeError, ValueError, AssertionError) as error:
            shape = tuple(example.shape)
            raise InputError(f"the model fails on an input of shape {shape}: {error}") from error
    sinks = [logits.grad_fn for logits in all_logits(output)]
    return Trace(modules, calls, Flow(source, sinks), Flow(source, sinks[:1]))


def _describe(value: object) -> tuple[tuple[int, ...], Node | None]:
    return (tuple(value.shape), value.grad_fn) if isinstance(value, Tensor) else ((), None)


@contextmanager
def _rehearsing(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Training mode, since auxiliary outputs exist only there, on copies of all that it changes."""
    saved = [(module, module.training, dict(own_buffers(module))) for module in model.modules()]
    generator_device = None if device.type == "meta" else device
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            seeded_globally(0, "probe", device=generator_device),
        ):
            for module, _, buffers in saved:
                module.training = True
                for name, buffer in buffers.items():
                    own_buffers(module)[name] = None if buffer is None else buffer.clone()
            yield
    finally:
        for module, training, buffers in saved:
            module.training = training
            own_buffers(module).update(buffers)
