"""The classification loss that the objective applies to each label of a pair."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from twofold.errors import InputError, require

Criterion = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class CrossEntropy:
    smoothing: float
    class_weights: Tensor | None

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        weights = self.class_weights
        weights = weights if weights is None else weights.to(logits, non_blocking=logits.is_cuda)
        return cross_entropy(logits, labels, weights, label_smoothing=self.smoothing)


@dataclass(frozen=True, eq=False)
class BalancedCrossEntropy:
    """Adds each class's log frequency to its logit, so that the model itself learns to treat all
    classes as equally likely (Menon et al., arXiv:2007.07314)."""

    smoothing: float
    frequencies: Tensor
    """On the logits' device."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        logs = (logits + self.frequencies.log()).log_softmax(1)
        # Smoothing towards equal shares would, once adjusted, favour the rare classes.
        spread = -(logs * self.frequencies).sum(1).mean()
        return (1 - self.smoothing) * nll_loss(logs, labels) + self.smoothing * spread


def choose_criterion(own: Criterion | None, smoothing: float, weights: Tensor | None) -> Criterion:
    if own is None:
        require(0 <= smoothing < 1, "label_smoothing", smoothing, "at least 0 and below 1")
        return CrossEntropy(smoothing, None if weights is None else torch.as_tensor(weights))
    if smoothing or weights is not None:
        raise InputError("a criterion would ignore label_smoothing and class_weights; set its own")
    return own
