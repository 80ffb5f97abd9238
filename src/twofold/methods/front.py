"""A frozen front whose outputs are computed once, so that training runs only the back."""

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from twofold.errors import InputError
from twofold.methods.cuts import check_cut, innermost, valid_cuts
from twofold.methods.mixin import Mixin, extend_
from twofold.methods.probe import Call, Trace
from twofold.methods.step import Slot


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


class _Reached(Exception):
    """Carries the front's output out of the model, whose back need not run."""


class _Seam(Mixin):
    """The front's last module. It stops the model, or gives stored outputs in place of its own."""

    depth = 1
    stored: Slot[Tensor]
    stops = False

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        if self.stored.value is not None:
            return self.stored.value
        features = super().forward(*args, **kwargs)
        if self.stops:
            raise _Reached(features)
        return features


class Front:
    """Freezes `model` up to and including the module `name`. `trace` is of the bare model.

    BatchNorm keeps its statistics behind the front too: a few small batches would only spoil them.
    """

    def __init__(self, model: nn.Module, trace: Trace, name: str) -> None:
        check_cut(trace, name, ())
        self.model, self.name, self.end = model, name, trace.once(name).end
        self.input_shape = trace.once("").input_shape[1:]
        self._innermost = innermost(trace, name)
        before = (c for c in trace.calls.values() if c[-1].end <= self.end)
        self.modules = [calls[0].module for calls in before]

    def freeze_(self) -> None:
        """Call this after attaching."""
        for module in self.modules:
            module.requires_grad_(False)
        if not any(weight.requires_grad for weight in self.model.parameters()):
            raise InputError(f"nothing is left to train behind {self.name!r}")
        self._seam = extend_(self._innermost, _Seam)
        self._seam.stored = Slot()

    def eval(self) -> None:
        norms = (layer for layer in self.model.modules() if isinstance(layer, nn.BatchNorm2d))
        for module in (*self.modules, *norms):
            module.training = False

    def outputs(self, inputs: Tensor, model: Any = None) -> Tensor:
        """Run the front alone. `model` may stand in for calling the model itself."""
        self._seam.stops = True
        try:
            (model or self.model)(inputs)
        except _Reached as reached:
            return reached.args[0]
        finally:
            self._seam.stops = False
        raise AssertionError("the front's last module did not run")

    def resume(self, outputs: Tensor) -> Any:
        """Run the back alone. The front is given a batch of no samples, which costs nothing."""
        self._seam.stored.value = outputs
        try:
            return self.model(outputs.new_zeros(0, *self.input_shape, dtype=torch.float32))
        finally:
            self._seam.stored.value = None

    @torch.no_grad()
    def can_be_skipped(self) -> bool:
        """Not every model takes an empty batch, or gives the same result after one."""
        inputs = torch.linspace(-2, 2, 2 * math.prod(self.input_shape)).view(2, *self.input_shape)
        whole = self.model.eval()(inputs)
        with suppress(RuntimeError, IndexError, ValueError, ZeroDivisionError, AssertionError):
            return torch.allclose(self.resume(self.outputs(inputs)), whole, atol=1e-4)
        return False
