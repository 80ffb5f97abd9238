import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from twofold.functional import balance_loss, consistent_loss, dual_loss, explicit_loss, mix

import literal

FIRST = torch.tensor([0.9, 0.7, 0.2, 0.4, 0.6, 0.8], dtype=torch.float64)
Z = torch.stack([FIRST, 1 - FIRST], dim=1).log()
W = one_hot(torch.tensor([0, 0, 1, 1, 1, 2]), 4).double()


def test_reference_values():
    mixed = mix(W, 0.75, torch.tensor([2, 5, 0, 4, 3, 1]))
    found = [
        explicit_loss(Z),
        consistent_loss(Z, W),
        balance_loss(Z) + 6 * math.log(6 / 2),
        balance_loss(Z),
        balance_loss(Z, normalized=True),
        consistent_loss(Z, mixed),
    ]
    expected = [0.54712924, 0.015, 6.71248681, 0.12081308, 0.02013551, 0.03190146]
    assert [value.item() for value in found] == pytest.approx(expected, abs=3e-8)


@given(
    modules=st.integers(1, 3),
    batch=st.integers(1, 9),
    categories=st.integers(2, 5),
    classes=st.integers(1, 5),
    lam=st.sampled_from([1.0, 0.0, 0.3, 1e-6]),
    seed=st.integers(0, 999),
)
def test_losses_and_gradients_equal_the_loops(modules, batch, categories, classes, lam, seed):
    torch.manual_seed(seed)
    z = torch.randn(modules, batch, categories, dtype=torch.float64, requires_grad=True)
    hard = one_hot(torch.randint(classes, (batch,)), classes).double()
    w = lam * hard + (1 - lam) * hard[torch.randperm(batch)]
    constant = batch * math.log(batch / categories)
    for ours, by_loops in [
        (explicit_loss(z), literal.explicit_by_loops),
        (consistent_loss(z, w), lambda d: literal.consistent_by_loops(d, w)),
        (balance_loss(z), lambda d: literal.balance_by_loops(d) - constant),
    ]:
        theirs = sum(by_loops(d) for d in z.softmax(-1)) / modules
        assert_close(ours, theirs, rtol=0, atol=2e-7)  # balance's delta moves its constant
        assert_close(*(torch.autograd.grad(loss, z) for loss in (ours, theirs)), rtol=0, atol=1e-11)


def test_the_matrix_losses_of_the_benchmark_equal_the_loops():
    d = Z.exp()
    loops = literal.explicit_by_loops(d) + literal.balance_by_loops(d)
    assert_close(literal.decision_losses(d, W), loops + literal.consistent_by_loops(d, W))


def test_lone_samples_cost_nothing():
    assert consistent_loss(torch.randn(5, 2), torch.eye(8)[:5]) == 0


def test_saturated_half_precision_decisions_give_finite_float32_losses():
    z = torch.tensor([[500.0, -500.0]] * 4, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu"):
        losses = [explicit_loss(z), consistent_loss(z, torch.ones(4, 1)), balance_loss(z)]
    assert [loss.dtype for loss in losses] == [torch.float32] * 3
    assert [loss.item() for loss in losses] == pytest.approx([0, 0, 4 * math.log(2)], abs=1e-6)
    assert torch.autograd.grad(sum(losses), z)[0].isfinite().all()


def test_a_narrow_band_of_scores_keeps_its_variance_under_autocast():
    z, w = 2 + torch.randn(128, 1) * torch.tensor([1e-3, 0]), torch.eye(4).repeat(32, 1)
    with torch.autocast("cpu"):
        found = consistent_loss(z, w)
    expected = literal.consistent_by_loops(z.double().softmax(1), w.double())
    assert found.item() == pytest.approx(expected.item(), rel=1e-3)


@given(st.permutations(range(5)), st.floats(0, 1), st.sampled_from([(), (3,), (3, 2, 4)]))
def test_mix_and_its_gradient_equal_the_formula(pairing, lam, shape):
    h = torch.randn(5, *shape, dtype=torch.float64, requires_grad=True)
    before, pairing, upstream = h.detach().clone(), torch.tensor(pairing), torch.randn_like(h)
    ours, theirs = mix(h, lam, pairing), lam * h + (1 - lam) * h[pairing]
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(mixed, h, upstream) for mixed in (ours, theirs)))
    assert torch.equal(h, before)


def test_mix_keeps_layout_and_precision():
    h = torch.randn(4, 3, 5, 5).bfloat16().contiguous(memory_format=torch.channels_last)
    mixed = mix(h, torch.tensor(0.3), torch.randperm(4))
    assert (mixed.stride(), mixed.dtype) == (h.stride(), h.dtype)


def test_mix_refuses_a_pairing_that_is_no_permutation():
    with pytest.raises(RuntimeError, match="permutation"):
        mix(torch.randn(3, 2), 0.5, torch.tensor([0, 0, 1]))


def test_dual_loss_is_cross_entropy_against_the_mixed_labels():
    logits, labels, pairing = torch.randn(6, 4).double(), W.argmax(1), torch.randperm(6)
    expected = cross_entropy(logits, 0.2 * W + 0.8 * W[pairing])
    assert_close(dual_loss(logits, labels, 0.2, pairing), expected)
