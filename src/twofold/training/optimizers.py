"""Optimizers, and their state as named tensors."""

import torch
from torch import Tensor, nn

from twofold.recipes.recipe import Optimizer


def create_optimizer(model: nn.Module, settings: Optimizer) -> torch.optim.Optimizer:
    """A fused optimizer over the model's named weights, which must be on their device already."""
    weights, rate, decay = model.named_parameters(), settings.learning_rate, settings.weight_decay
    if settings.name == "adam":
        betas = settings.momentum, 0.999
        on_cuda = next(model.parameters()).is_cuda
        return torch.optim.Adam(
            weights, rate, betas, weight_decay=decay, fused=True, capturable=on_cuda
        )
    sgd = torch.optim.SGD(weights, rate, settings.momentum, weight_decay=decay, fused=True)
    # Left to itself it sets these in its first step, which loss scaling often skips.
    for weight in model.parameters() if settings.momentum else ():
        sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return sgd


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """The state, under keys such as `stem.conv.weight/momentum_buffer`."""
    return {
        f"{name}/{key}": tensor
        for name, weight in _named_weights(optimizer).items()
        for key, tensor in optimizer.state.get(weight, {}).items()
    }


def load_optimizer_(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    weights = _named_weights(optimizer)
    for path, tensor in tensors.items():
        name, _, key = path.rpartition("/")
        weight = weights[name]
        # Fused kernels walk memory in order, so the state must take its weight's layout.
        blank = torch.empty_like(weight) if tensor.shape == weight.shape else weight.new_empty(())
        optimizer.state[weight][key] = blank.copy_(tensor)


def _named_weights(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    return {
        name: weight
        for group in optimizer.param_groups
        for name, weight in zip(group["param_names"], group["params"], strict=True)
    }
