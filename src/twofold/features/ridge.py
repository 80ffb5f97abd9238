"""Ridge regression, with each sample's answer under a fit that leaves it out, in closed form."""

from typing import NamedTuple

import torch
from torch import Tensor


class Ridge(NamedTuple):
    weight: Tensor
    bias: Tensor
    left_out: Tensor
    """Each sample's outputs under the fit without its fold."""


def ridge(
    features: Tensor, goals: Tensor, weights: Tensor, penalty: float, folds: Tensor | None = None
) -> Ridge:
    """Fit `(samples, outputs)` goals, with a weight for each sample and a bias that is free.

    `penalty` is for features scaled to unit length. Samples with the same number in `folds` are
    left out together, and by default each is alone. There must be two folds or more.
    """
    goals, weights = goals.double(), weights.double()[:, None]
    mean = (weights * features).sum(0) / weights.sum()
    rows = torch.cat([features - mean, torch.ones_like(weights)], 1)
    gram, sums = rows.T @ (weights * rows), rows.T @ (weights * goals)
    gram.diagonal()[:-1] += penalty * rows[:, :-1].norm(dim=1).mean().square().clamp_min(1e-12)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    solution, pulled = inverse @ sums, rows @ inverse
    residuals = goals - rows @ solution
    left_out = goals - residuals / (1 - weights * (pulled * rows).sum(1, keepdim=True))
    for members in () if folds is None else _sets_of_several(folds):
        own, weighted = rows[members], weights[members] * rows[members]
        if len(members) > len(gram):  # then fitting again is the smaller problem
            rest = torch.linalg.solve(gram - weighted.T @ own, sums - weighted.T @ goals[members])
            left_out[members] = own @ rest
        else:
            kept = torch.eye(len(members)) - pulled[members] @ weighted.T
            left_out[members] = goals[members] - torch.linalg.solve(kept, residuals[members])
    return Ridge(solution[:-1].T, solution[-1] - mean @ solution[:-1], left_out.float())


def _sets_of_several(folds: Tensor) -> list[Tensor]:
    sets = folds.argsort(stable=True).split(folds.unique(return_counts=True)[1].tolist())
    return [members for members in sets if len(members) > 1]
