"""An exponential moving average of a model's weights and BatchNorm statistics."""

import torch
from torch import nn

from twofold.private_torch import lerp_each_


class Average:
    """Over about `steps` steps. With 2 or fewer, it does nothing."""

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
