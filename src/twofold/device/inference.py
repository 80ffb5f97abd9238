"""Stand-ins for a model's weights, for running many batches without gradients."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from twofold.private_torch import onednn_linear, onednn_reordered, subclass_dispatch_off


def inference_weights(model: nn.Module, dtype: torch.dtype) -> dict[str, Tensor]:
    """By name. They are cast once, where autocast would cast them for every batch."""
    weights: dict[str, Tensor] = {}
    suits_onednn = torch.backends.cpu.get_cpu_capability() == "AVX512" and dtype != torch.float16
    for name, weight in model.named_parameters():
        layer = model.get_submodule(name.rpartition(".")[0])
        is_plain = (
            type(layer).__module__.startswith(("torch", "twofold")) and "decision" not in name
        )
        # A block's scale, gamma, would widen all that follows it.
        if name.endswith(".gamma") or (is_plain and isinstance(layer, nn.Conv2d | nn.Linear)):
            weights[name] = weight.detach().to(dtype)
            if suits_onednn and weight.is_cpu and weight.ndim == 2 and weight.numel() >= 1 << 14:
                weights[name] = weights[name].as_subclass(_OneDnnWeight)
    return weights


class _OneDnnWeight(Tensor):
    """A linear layer's weight that multiplies through oneDNN.

    In float32 torch takes MKL, which on AMD's processors runs at less than half that speed. In
    bfloat16 it reorders the weight at every call, which adds a tenth.
    """

    _was_used = False

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with subclass_dispatch_off():
            if function is linear and not kwargs and isinstance(args[1], cls):
                return args[1]._multiply(args[0], *args[2:])
            return function(*args, **kwargs or {})

    def _multiply(self, rows: Tensor, bias: Tensor | None = None) -> Tensor:
        # One batch alone would not repay the reordering.
        weight = self._reordered if self._was_used and self.dtype == torch.bfloat16 else self
        self._was_used, bias = True, bias if bias is None else bias.contiguous()
        return onednn_linear(rows.to(self.dtype), weight, bias)

    @cached_property
    def _reordered(self) -> Tensor:
        return onednn_reordered(self)
