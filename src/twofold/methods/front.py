"""A frozen front whose outputs are computed once, so that training runs only the back."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from twofold.errors import InputError
from twofold.methods.cuts import innermost, valid_cuts
from twofold.methods.mixin import Mixin, extend_
from twofold.methods.probe import BATCH_SIZE, Call, Trace, all_logits, ancestors
from twofold.methods.step import Slot

Blank = Callable[..., Tensor]


def find_front(trace: Trace, trained_share: float) -> str | None:
    """The last module to freeze so that about this share of the arithmetic is trained."""
    layers = [call for calls in trace.calls.values() for call in calls if _work(call)]
    total = sum(map(_work, layers))
    shares = {
        cut.name: sum(_work(layer) for layer in layers if layer.end > cut.end) / total
        for cut in valid_cuts(trace, ())
    }
    inner = [name for name, share in shares.items() if 0 < share < 1]
    best = min(inner, key=lambda name: abs(shares[name] - trained_share), default=None)
    if best is None or 1 - trained_share < abs(shares[best] - trained_share):
        return None
    return max((n for n in inner if shares[n] == shares[best]), key=lambda n: _rank(trace.once(n)))


def _rank(cut: Call) -> tuple[int, int]:
    """Of cuts with the same layers behind them, the least to store, and then the latest."""
    return -math.prod(cut.output_shape), cut.end


def _work(call: Call) -> int:
    if not isinstance(call.module, nn.Conv2d | nn.Linear):
        return 0
    weight = call.module.weight
    return weight.numel() * math.prod(call.output_shape) // len(weight)


class Front:
    """Freezes a model up to and including the module `name`. The methods are attached first, and
    `trace` is of the model without them.

    BatchNorm keeps its statistics behind the front too: a few small batches would only spoil them.
    """

    def __init__(self, trace: Trace, name: str) -> None:
        model, end = trace.modules[""], trace.once(name).end
        frozen = [calls[0].module for calls in trace.calls.values() if calls[-1].end <= end]
        for module in frozen:
            module.requires_grad_(False)
        if not any(weight.requires_grad for weight in model.parameters()):
            raise InputError(f"nothing is left to train behind {name!r}")
        self._modules = frozen + [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]

    def eval(self) -> None:
        for module in self._modules:
            module.training = False


class _LastFrozen(Mixin):
    """The front's last module, which can give stored outputs in place of its own."""

    depth = 1
    stored: Slot[Tensor]

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        stored = self.stored.value
        return super().forward(*args, **kwargs) if stored is None else stored


class Back(nn.Module):
    """The part of a model behind the module `name`, which takes what `run_front` gives.

    A model's `forward` cannot be entered or left halfway. So the whole of it runs, while the
    modules of the other part do no work and return uninitialised tensors of the right shape.
    """

    def __init__(self, trace: Trace, name: str) -> None:
        super().__init__()
        self.model, self.input_shape = trace.modules[""], trace.once("").input_shape[1:]
        calls, last = trace.single_calls(), innermost(trace, name)
        ending = next(call for call in calls if call.module is last)
        self._in_front = _skippable(trace, [call for call in calls if call.end < ending.start])
        self._behind = _skippable(trace, [call for call in calls if call.start > ending.end])
        self._stored: Slot[Tensor] = Slot()
        extend_(last, _LastFrozen).stored = self._stored
        self._add_hook = last.register_forward_hook
        for node in ancestors([ending.output_node]):
            if hasattr(node, "variable"):  # a weight, such as a transformer's positions
                node.variable.requires_grad_(False)

    def forward(self, outputs: Tensor, blank: Blank = Tensor.new_empty) -> Any:
        """`blank` makes the tensors that stand in for the front's."""
        inputs = blank(outputs, (len(outputs), *self.input_shape), dtype=torch.float32)
        self._stored.value = outputs
        try:
            with _skipped(self._in_front, inputs, blank):
                return self.model(inputs)
        finally:
            self._stored.value = None

    def run_front(self, inputs: Tensor, model: Callable[[Tensor], Any] | None = None) -> Tensor:
        """`model` may stand in for calling the model itself."""
        kept: list[Tensor] = []
        with (
            self._add_hook(lambda _, __, output: kept.append(output.clone())),
            _skipped(self._behind, inputs, Tensor.new_empty),
        ):
            (model or self.model)(inputs)
        return kept[0]

    @torch.no_grad()
    def matches_model(self) -> bool:
        """Whether the two parts give what the whole does. They do not if the back also depends on
        the front through something that has no gradient, such as a mask."""
        inputs = torch.linspace(-2, 2, 2 * math.prod(self.input_shape)).view(2, *self.input_shape)
        whole = all_logits(self.model.eval()(inputs))[0]
        with suppress(RuntimeError, IndexError, ValueError, AssertionError):
            # Uninitialised memory may happen to hold the right values, and NaN never does.
            parts = self(self.run_front(inputs), partial(Tensor.new_full, fill_value=math.nan))
            return torch.allclose(all_logits(parts)[0], whole, atol=1e-4)
        return False


def _skippable(trace: Trace, calls: list[Call]) -> dict[nn.Module, tuple[int, ...]]:
    """The outermost of these modules that make one batch from the data, with a sample's shape."""
    outermost: list[Call] = []
    for call in calls:
        gives_batch = call.output_shape[:1] == (BATCH_SIZE,)
        is_inner = bool(outermost) and outermost[-1].contains(call)
        if gives_batch and call.output_node in trace.flow.parents and not is_inner:
            outermost.append(call)
    return {call.module: call.output_shape[1:] for call in outermost}


@contextmanager
def _skipped(
    shapes: dict[nn.Module, tuple[int, ...]], inputs: Tensor, blank: Blank
) -> Iterator[None]:
    def stand_in(shape: tuple[int, ...], *_: object, **__: object) -> Tensor:
        return blank(inputs, (len(inputs), *shape))

    own = {module: vars(module).get("forward") for module in shapes}
    for module, shape in shapes.items():
        module.forward = partial(stand_in, shape)
    try:
        yield
    finally:
        for module, forward in own.items():
            del module.forward
            if forward:
                module.forward = forward
