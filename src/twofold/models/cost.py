"""A model's size and work."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from twofold.methods.dpm import Fed


class Cost(NamedTuple):
    parameters: int
    macs: int
    """Multiply-accumulates a sample in convolutions and linear layers.

    A DPM's planes count as input channels, as in the paper, though they take less work here.
    """
    activation_bytes: int
    """About what training keeps of a sample for the backward pass: three maps a layer."""


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def measure_cost(model: nn.Module, example: Tensor) -> Cost:
    """Count by running the batch `example` through the model, in evaluation mode."""
    macs = values = 0

    def count(layer: Any, _: object, output: Tensor) -> None:
        nonlocal macs, values
        values += output[0].numel()
        weights = layer.weight.numel()
        weights += layer.decision_weight.numel() if isinstance(layer, Fed) else 0
        macs += weights * output[0].numel() // len(layer.weight)

    with ExitStack() as hooks, torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                hooks.enter_context(module.register_forward_hook(count))
        model.eval()(example)
    return Cost(count_parameters(model), macs, 3 * 4 * values)
