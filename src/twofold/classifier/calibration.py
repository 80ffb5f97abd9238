"""Temperature scaling (Guo et al., arXiv:1706.04599), which changes confidence and no answer."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

Scores = TypeVar("Scores", NDArray[np.float32], Tensor)

SPREAD = 0.12
"""How far the logarithm of a temperature lies from the usual one, as a standard deviation."""


def usual_temperature(smoothing: float) -> float:
    """Label smoothing leaves a model about this much too modest."""
    return min(0.4 + smoothing, 1) if smoothing else 1.0


def tempered(probabilities: Scores, temperature: float) -> Scores:
    """Along the last axis."""
    if temperature == 1:
        return probabilities
    raised = probabilities ** (1 / temperature)
    return raised / raised.sum(-1)[..., None]


def fit_temperature(
    probabilities: NDArray[np.float32], labels: Sequence[int], smoothing: float
) -> float:
    """The most probable one. A hundred samples hold only a few mistakes, or none, so a prior
    keeps it near the usual value until the samples say otherwise."""
    logs, targets = torch.from_numpy(probabilities).clamp_min(1e-30).log(), torch.tensor(labels)
    usual = usual_temperature(smoothing)

    def cost(step: float) -> float:
        misfit = cross_entropy(logs / (usual * math.exp(step)), targets, reduction="sum")
        return misfit.item() + (step / SPREAD) ** 2 / 2

    return round(usual * math.exp(min(np.arange(-1, 2, 0.01).tolist(), key=cost)), 3)
