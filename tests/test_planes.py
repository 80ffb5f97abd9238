"""Every way of feeding a decision equals real concatenation."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import twofold
from twofold.methods import compiled_kernels

import literal


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


class Around(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x):
        return self.conv(x).flatten(1)


def concatenating(conv, x):
    """The paper's layer, over the weights of a fed convolution that is its own unit."""
    head, pooled = conv.decision_head, x.mean((2, 3))
    d = (pooled @ head.output.weight.T).softmax(1)
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation
    wide = nn.Conv2d(1, 1, *geometry, padding_mode=conv.padding_mode)
    replaced = {
        "weight": literal.with_plane_weights(conv.weight, conv.decision_weight),
        "bias": conv.bias,
    }
    return torch.func.functional_call(wide, replaced, literal.concatenate(x, d)).flatten(1)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("form", ["product", "cpu", "compiled"])
@given(
    size=pairs(1, 9),
    kernel=pairs(1, 5),
    stride=pairs(1, 3),
    dilation=pairs(1, 3),
    padding=pairs(0, 4) | st.sampled_from(["same", "valid"]),
    mode=st.sampled_from(["zeros", "zeros", "replicate"]),
    categories=st.integers(2, 4),
    batch=st.integers(1, 5),
)
def test_outputs_and_gradients(
    form, size, kernel, stride, dilation, padding, mode, categories, batch
):
    stride = 1 if padding == "same" else stride
    conv = nn.Conv2d(3, 4, kernel, stride, padding, dilation, padding_mode=mode).double()
    margins = padding if isinstance(padding, tuple) else {"valid": (0, 0), "same": (9, 9)}[padding]
    size = [max(size[i], dilation[i] * (kernel[i] - 1) + 1 - 2 * margins[i]) for i in (0, 1)]
    layout = torch.channels_last if form == "cpu" else torch.contiguous_format
    x = torch.randn(batch, 3, *size, dtype=torch.float64).contiguous(memory_format=layout)
    model = Around(conv)
    settings = twofold.DPM(units={"conv": [""]}, categories=categories, layers=1)
    twofold.attach_(model, x, dpm=settings, init="paper")
    x.requires_grad_()

    with mock.patch.object(compiled_kernels, "suits", return_value=form == "compiled"):
        ours = model(x)
    theirs = concatenating(conv, x)

    assert_close(ours, theirs, rtol=0, atol=1e-12)
    inputs, upstream = [x, *model.parameters()], torch.randn_like(ours)
    found, expected = (torch.autograd.grad(y, inputs, upstream) for y in (ours, theirs))
    assert_close(found, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_bfloat16_stays_close_to_float64(layout):
    model = Around(nn.Conv2d(16, 16, 3, padding=1))
    x = (torch.randn(6, 16, 12, 12) + torch.randn(6, 16, 1, 1)).contiguous(memory_format=layout)
    twofold.attach_(model, x, dpm=twofold.DPM(units={"conv": [""]}, layers=1), init="paper")
    with torch.autocast("cpu"):
        ours = model(x)
    assert ours.dtype == torch.bfloat16
    found = torch.autograd.grad(ours.float().square().sum(), list(model.parameters()))
    theirs = concatenating(model.double().conv, x.double())
    expected = torch.autograd.grad(theirs.square().sum(), list(model.parameters()))
    for a, b in zip([ours, *found], [theirs, *expected], strict=True):
        assert (a - b).norm() < 0.02 * b.norm()


def test_training_follows_inference_mode_at_the_same_size():
    model = Around(nn.Conv2d(3, 4, 3, padding=1))
    x = torch.randn(2, 3, 13, 11).contiguous(memory_format=torch.channels_last)
    twofold.attach_(model, x[:, :, :5], dpm=twofold.DPM(units={"conv": [""]}), init="paper")
    with torch.inference_mode():
        expected = model(x)
    output = model(x)
    output.sum().backward()
    assert torch.equal(output, expected)
    assert model.conv.decision_weight.grad.abs().sum() > 0
