"""How far each training sample's label leads the other classes, on average over the run.

A wrong label trails while its true class is learned from the other samples, whether or not it is
memorised in the end (Pleiss et al., arXiv:2001.10528).
"""

import torch
from torch import Tensor

from twofold.methods.step import Mix

_DECISIVE = 1e4
"""A weight that no run's steps add up to."""


class Margins:
    def __init__(self, count: int, device: torch.device) -> None:
        self.sums, self.weights = torch.zeros(2, count, device=device)
        self.rivals = torch.full((count,), -1, device=device)
        """The best other class when the sample was last seen, or -1."""

    @property
    def state(self) -> dict[str, Tensor]:
        return {"sums": self.sums, "weights": self.weights, "rivals": self.rivals}

    def add_(self, rows: Tensor, labels: Tensor, logits: Tensor, mix: Mix | None) -> None:
        # A blend tells of a sample only if it is mostly that sample.
        self._add(rows, labels, logits, mix.lam**4 if mix else 1.0)

    def settle_(self, rows: Tensor, labels: Tensor, logits: Tensor) -> None:
        """Judge these samples by logits that did not learn from them. That is surer than a few
        epochs of fine-tuning, which memorise a sample at first sight."""
        self._add(rows, labels, logits, _DECISIVE)

    def _add(self, rows: Tensor, labels: Tensor, logits: Tensor, weight: Tensor | float) -> None:
        best, rivals = logits.scatter(1, labels[:, None], -torch.inf).max(1)
        margins = (logits.gather(1, labels[:, None])[:, 0] - best).float()
        weights = torch.ones_like(margins) * weight
        is_telling = (weights > 0.3) & (self.weights[rows] < _DECISIVE)
        self.rivals[rows] = rivals.where(is_telling, self.rivals[rows])
        self.sums.index_add_(0, rows, weights * margins)
        self.weights.index_add_(0, rows, weights)

    @staticmethod
    def combined(states: list[dict[str, Tensor]]) -> tuple[Tensor, Tensor]:
        """Each sample's mean margin and its rival, from the `state` of every rank."""
        sums, weights, rivals = (torch.stack([s[key] for s in states]) for key in states[0])
        rivals = rivals.gather(0, weights.argmax(0, keepdim=True))[0]
        return sums.sum(0) / weights.sum(0).clamp_min(1e-9), rivals
