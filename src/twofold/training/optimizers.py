"""What updates the weights: optimizers, their state as named tensors, and a moving average."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from twofold.private_torch import leave_scaling_to_scaler_, lerp_each_
from twofold.recipes.recipe import Optimizer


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


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for convolutions, with AdamW for all other weights.

    The group marked `muon` steps along its orthogonalised momentum, by the share `lr` of each
    weight's size, and keeps that size. That takes the place of weight decay.

    torch's own takes only matrices, and its rate cannot change within a CUDA graph.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], dtype: torch.dtype, **options: Any
    ) -> None:
        super().__init__(groups, **options)
        self.dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        leave_scaling_to_scaler_(self)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group.get("muon")):
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state, gradient = self.state[weight], weight.grad
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(gradient, 1 - group["betas"][0])
                ahead = gradient.lerp(momentum, group["betas"][0]).permute(0, 2, 3, 1)
                direction = orthogonalised(ahead.flatten(1).to(self.dtype)).view(ahead.shape)
                size = weight.norm()
                stride = group["lr"] * size / min(len(weight), weight[0].numel()) ** 0.5
                weight.addcmul_(direction.permute(0, 3, 1, 2), stride, value=-1)
                weight.mul_(size / weight.norm().clamp_min(1e-12))
                weight.grad = None  # so that AdamW passes it by
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by Newton-Schulz steps."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (x.norm() + 1e-20)
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if is_tall else x).contiguous()


class Average:
    """An exponential moving average of a model's weights and BatchNorm statistics, over about
    `steps` steps. With 2 or fewer, it does nothing."""

    def __init__(self, model: nn.Module, steps: float) -> None:
        state = model.state_dict(keep_vars=True) if steps > 2 else {}
        self.rate = 1 / max(steps, 1)
        self.live = {
            name: tensor
            for name, tensor in state.items()
            if tensor.requires_grad or name.endswith(("running_mean", "running_var"))
        }
        self.means = {name: tensor.detach().clone() for name, tensor in self.live.items()}

    @torch.no_grad()
    def update_(self) -> None:
        if self.means:
            lerp_each_(list(self.means.values()), list(self.live.values()), self.rate)

    @torch.no_grad()
    def adopt_(self) -> None:
        """Give the model the averages."""
        for name, mean in self.means.items():
            self.live[name].copy_(mean)
