"""The papers' equations: tensors in, tensors out.

DPL is Zhang and Xu, *Dual Pattern Learning Networks by Empirical Dual Prediction Risk
Minimization*. DPN is Tang et al., *Decision Propagation Networks for Image Classification*.

The three decision losses take the logits of one module, `(batch, n)`, or of several,
`(modules, batch, n)`, and return the mean over modules, in at least float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from twofold.precision import at_least_float32, without_autocast
from twofold.private_torch import assert_on_device

__all__ = ["balance_loss", "consistent_loss", "dual_loss", "explicit_loss", "mix"]


def mix(features: Tensor, lam: Tensor | float, pairing: Tensor) -> Tensor:
    """DPL's fusion, `lam * features + (1 - lam) * features[pairing]`, as a new tensor.

    `features` is `(batch, ...)`, `lam` a constant scalar, and `pairing` a permutation of the
    batch. Gradient flows through both terms.

    >>> mix(torch.tensor([0.0, 4.0]), 0.75, torch.tensor([1, 0]))
    tensor([1., 3.])
    """
    in_order, inverse = pairing.sort()
    if not pairing.is_mps:  # which cannot check without waiting
        is_permutation = (in_order == torch.arange(features.shape[0], device=pairing.device)).all()
        assert_on_device(is_permutation, "the pairing must be a permutation of the batch")
    if not isinstance(lam, Tensor):
        lam = torch.tensor(lam, dtype=torch.float64)
    return _Mix.apply(features, lam, pairing, inverse)


class _Mix(torch.autograd.Function):
    """The gradient is the same mix under the inverse pairing: a gather, where autograd's own
    would be a much slower scatter."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, lam: Tensor, pairing: Tensor, inverse: Tensor
    ) -> Tensor:
        ctx.save_for_backward(lam, inverse)
        mixed = _Mix.blend(features, lam, pairing)
        # torch 2.11 compiles a zero gradient for an output that is also an intermediate value.
        return mixed.clone() if torch.compiler.is_compiling() else mixed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _Mix.blend(gradient, *ctx.saved_tensors), None, None, None

    @staticmethod
    def blend(rows: Tensor, lam: Tensor, pairing: Tensor) -> Tensor:
        return (rows * lam).add_(rows[pairing].mul_(1 - lam))


def dual_loss(
    logits: Tensor,
    labels: Tensor,
    lam: Tensor | float,
    pairing: Tensor,
    criterion: Callable[[Tensor, Tensor], Tensor] = cross_entropy,
) -> Tensor:
    """DPL's two-label loss for `(batch, classes)` logits of features fused by `mix`."""
    return lam * criterion(logits, labels) + (1 - lam) * criterion(logits, labels[pairing])


def explicit_loss(decision_logits: Tensor) -> Tensor:
    """DPN Eq. 1: the mean entropy of the decisions.

    >>> explicit_loss(torch.zeros(8, 2))
    tensor(0.6931)
    """
    log_d = at_least_float32(decision_logits).log_softmax(-1)
    return -(log_d.exp() * log_d).sum(-1).mean()


def consistent_loss(decision_logits: Tensor, label_matrix: Tensor) -> Tensor:
    """DPN Eq. 2-4: the variance of decisions within a class, averaged over all classes.

    `label_matrix` is `(batch, classes)`, one-hot or soft. One-hot rows give the unbiased
    variance; soft rows weigh it by reliability. A class with no sample or one adds nothing.
    The paper's matrix form (Eq. 5-6) is not used: it charges a lone sample its squared score.

    >>> consistent_loss(torch.tensor([[9.0, -9.0], [-9.0, 9.0]]), torch.ones(2, 1))
    tensor(0.5000)
    """
    d = at_least_float32(decision_logits).softmax(-1)
    w = label_matrix.to(d.dtype)
    s = w.sum(0)
    t = s.clamp_min(1e-12)
    # The floor keeps the loss continuous as a second row's weight goes to zero.
    dof = (s - w.square().sum(0) / t).clamp_min(1)
    # Variance ignores a shift, and centring keeps the difference below from cancelling.
    d = (d - d.detach().mean(-2, keepdim=True)).mT
    with without_autocast(d):
        squared_deviations = d.square() @ w - (d @ w).square() / t
    return (squared_deviations / dof).mean()


def balance_loss(decision_logits: Tensor, *, normalized: bool = False) -> Tensor:
    """DPN Eq. 7, less its constant: batch size times KL(mean decision || uniform).

    It sums over the batch as the paper does, so its pull grows with the batch size.
    `normalized` divides that out.

    >>> balance_loss(torch.tensor([[1.0, 0.0], [0.0, 1.0]])).round(decimals=4).abs()
    tensor(0.)
    """
    b, n = decision_logits.shape[-2:]
    m = at_least_float32(decision_logits).softmax(-1).sum(-2) + 1e-8
    loss = (m * (m * n / b).log()).sum(-1).mean()
    return loss / b if normalized else loss
