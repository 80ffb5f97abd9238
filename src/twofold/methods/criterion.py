"""The classification loss that the objective applies to each label of a pair."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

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


def choose_criterion(own: Criterion | None, smoothing: float, weights: Tensor | None) -> Criterion:
    if own is None:
        require(0 <= smoothing < 1, "label_smoothing", smoothing, "at least 0 and below 1")
        return CrossEntropy(smoothing, None if weights is None else torch.as_tensor(weights))
    if smoothing or weights is not None:
        raise InputError("a criterion would ignore label_smoothing and class_weights; set its own")
    return own
