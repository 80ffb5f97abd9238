"""Optimizers, and their state as named tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from twofold.recipes.recipe import Optimizer
from twofold.training.muon import Muon


def create_optimizer(
    model: nn.Module, settings: Optimizer, dtype: torch.dtype
) -> torch.optim.Optimizer:
    """A fused optimizer over the named weights that train, which must be on their device already.

    Each group's `initial_lr` is the rate that the schedule scales.
    """
    weights = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.relative:
        matrices = [weight.detach() for _, weight in weights if weight.ndim > 1]
        rate *= (
            torch.nn.utils.get_total_norm(matrices).item() / sum(map(torch.numel, matrices)) ** 0.5
        )
    groups: list[dict[str, Any]] = [{"params": weights, "initial_lr": rate}]
    options: dict[str, Any] = {"lr": rate, "weight_decay": decay, "fused": True}
    if settings.name == "sgd":
        sgd = torch.optim.SGD(groups, momentum=settings.momentum, **options)
        # Left to itself it sets these in its first step, which loss scaling often skips.
        for _, weight in weights if settings.momentum else ():
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return sgd
    options["capturable"] = weights[0][1].is_cuda
    if settings.name == "adam":
        return torch.optim.Adam(groups, betas=(settings.momentum, 0.999), **options)

    def kind(weight: Tensor) -> str:
        is_filters = weight.ndim == 4 and weight[0].numel() > 25  # not a stem's, nor depthwise
        if is_filters and settings.name == "muon":
            return "muon"
        return "decayed" if weight.ndim > 1 else "undecayed"

    kinds = {
        "muon": {"initial_lr": settings.muon_rate, "muon": True},
        "decayed": {"initial_lr": rate},
        "undecayed": {"initial_lr": rate, "weight_decay": 0.0},
    }
    members = {name: [pair for pair in weights if kind(pair[1]) == name] for name in kinds}
    groups = [{"params": members[name], **kinds[name]} for name in kinds if members[name]]
    options["betas"] = settings.momentum, 0.99
    if settings.name == "muon":
        return Muon(groups, dtype, **options)
    return torch.optim.AdamW(groups, **options)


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
