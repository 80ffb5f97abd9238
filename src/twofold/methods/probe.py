"""One forward pass that shows how data moves through a model, and changes nothing in it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from twofold.errors import InputError


@dataclass
class Call:
    """One call of a module. `start` and `end` order it among all others."""

    start: int
    input_shape: torch.Size | None
    end: int = -1
    output_shape: torch.Size | None = None
    output_node: Node | None = None

    def contains(self, other: "Call") -> bool:
        return self.start <= other.start and other.end <= self.end


@dataclass
class Trace:
    """What the probe saw."""

    modules: dict[str, nn.Module]
    batch_size: int
    calls: dict[str, list[Call]] = field(default_factory=dict)
    """By module name, in the order of first call."""
    narrows: set[Node] = field(default_factory=set)
    """The operations that every path from input to output goes through."""

    def once(self, name: str) -> Call:
        """The module's call; it is an error if there was none, or several."""
        calls = self.calls.get(name, [])
        if len(calls) != 1:
            raise InputError(f"{name!r} runs {len(calls)} times in a forward pass, not once")
        return calls[0]


def probe(model: nn.Module, example: Tensor) -> Trace:
    """Run two samples of the batch `example` through the model, in evaluation mode."""
    trace = Trace(dict(model.named_modules()), batch_size=2)
    clock = count()

    def before(name: str, _: nn.Module, args: tuple[Any, ...]) -> None:
        call = Call(next(clock), _shape(args[0]) if args else None)
        trace.calls.setdefault(name, []).append(call)

    def after(name: str, _: nn.Module, __: tuple[Any, ...], output: Any) -> None:
        call = trace.calls[name][-1]
        call.end, call.output_shape = next(clock), _shape(output)
        call.output_node = getattr(output, "grad_fn", None)

    with ExitStack() as stack, _evaluating(model), torch.inference_mode(False), torch.enable_grad():
        for name, module in trace.modules.items():
            stack.enter_context(module.register_forward_pre_hook(partial(before, name)))
            stack.enter_context(module.register_forward_hook(partial(after, name)))
        inputs = example.detach()[[0, -1]].requires_grad_().clone()
        source = inputs.grad_fn
        try:
            logits = model(inputs)
        except (RuntimeError, ValueError, AssertionError) as error:
            shape = tuple(example.shape)
            raise InputError(f"the model fails on an input of shape {shape}: {error}") from error
    if _shape(logits) is None or logits.ndim != 2:
        raise InputError("the model must return logits of shape (batch, classes)")
    trace.narrows = _narrows(source, logits.grad_fn)
    return trace


def _shape(value: object) -> torch.Size | None:
    return value.shape if isinstance(value, Tensor) else None


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    flags = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in flags.items():
            module.training = training


def _narrows(source: Node | None, sink: Node | None) -> set[Node]:
    """The nodes of the autograd graph that lie on every path from `source` to `sink`."""
    parents: dict[Node, list[Node]] = {}
    pending = [sink] if sink else []
    while pending:
        node = pending.pop()
        if node not in parents:
            parents[node] = [parent for parent, _ in node.next_functions if parent is not None]
            pending += parents[node]
    # Number the nodes that depend on the input in the order they ran, then walk back from the
    # output: a node is a narrow if no later one reads anything from before it.
    rank: dict[Node, int] = {}
    for node in sorted(parents, key=lambda node: node._sequence_nr()):
        if node is source or any(parent in rank for parent in parents[node]):
            rank[node] = len(rank)
    narrows, earliest_read = set(), len(rank)
    for node in reversed(rank):
        if earliest_read >= rank[node]:
            narrows.add(node)
        earliest_read = min([earliest_read, *(rank[p] for p in parents[node] if p in rank)])
    return narrows
