"""How far each training sample's label leads the other classes, on average over the run.

A wrong label trails while its true class is learned from the other samples, whether or not it is
memorised in the end (Pleiss et al., arXiv:2001.10528).
"""

import torch
from torch import Tensor

from twofold.device.hardware import Hardware
from twofold.methods.step import Mix
from twofold.tasks.task import Task

_DECISIVE = 1e4
"""A weight that no run's steps add up to."""


class Margins:
    def __init__(
        self,
        task: Task,
        count: int,
        hardware: Hardware,
        unseen: tuple[Tensor, Tensor, Tensor] | None = None,
    ) -> None:
        """`unseen` are rows, their targets, and logits that did not learn from them. Those judge
        more surely than a few epochs of fine-tuning, which memorise a sample at first sight."""
        self.task, self.hardware, device = task, hardware, hardware.device
        self.sums, self.weights = torch.zeros(2, count, device=device)
        self.rivals = torch.full((count,), -1, device=device)
        """The best other class when the sample was last seen, or -1."""
        if unseen:
            rows, targets, logits = map(hardware.send, unseen)
            self._add(rows, targets, logits, _DECISIVE)

    @property
    def state(self) -> dict[str, Tensor]:
        return {"sums": self.sums, "weights": self.weights, "rivals": self.rivals}

    def add_(self, rows: Tensor, targets: Tensor, logits: Tensor, mix: Mix | None) -> None:
        # A blend tells of a sample only if it is mostly that sample.
        self._add(rows, targets, logits, mix.lam**4 if mix else 1.0)

    def _add(self, rows: Tensor, targets: Tensor, logits: Tensor, weight: Tensor | float) -> None:
        margins, rivals = self.task.margins(logits, targets)
        weights = torch.ones_like(margins) * weight
        is_telling = (weights > 0.3) & (self.weights[rows] < _DECISIVE)
        self.rivals[rows] = rivals.where(is_telling, self.rivals[rows])
        self.sums.index_add_(0, rows, weights * margins)
        self.weights.index_add_(0, rows, weights)

    def combined(self) -> tuple[Tensor, Tensor]:
        """Each sample's mean margin and its rival, over every rank."""
        own = {name: tensor.cpu() for name, tensor in self.state.items()}
        states = self.hardware.ranks.gather(own, soon=True)
        sums, weights, rivals = (torch.stack([s[key] for s in states]) for key in states[0])
        rivals = rivals.gather(0, weights.argmax(0, keepdim=True))[0]
        return sums.sum(0) / weights.sum(0).clamp_min(1e-9), rivals
