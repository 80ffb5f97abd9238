"""The check that a model is attached rightly, for the tests and for `benchmarks/sweep.py`."""

import torch
from torch import nn

import twofold
from twofold.methods.probe import all_logits


def make_repeatable_(model):
    """Training mode without dropout or drop-path, and with no branch scaled to nothing."""
    model.eval()
    model.training, model.drop_rate = True, 0.0  # some of timm's models drop out by themselves
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.train()
    for weight in model.parameters():
        if weight.abs().max() < 1e-3:
            nn.init.normal_(weight, std=0.1)
    return model


def check_attachment(model, shape, **methods):
    """Attach, or raise twofold's refusal. Raises AssertionError if anything is silently wrong."""
    images = torch.randn(3, *shape) + torch.randn(3, shape[0], *[1] * (len(shape) - 1))
    labels, pairing = torch.tensor([0, 1, 1]), torch.tensor([1, 2, 0])
    make_repeatable_(model)
    shapes = {key: value.shape for key, value in model.state_dict().items()}

    def plain_logits():
        with torch.no_grad():
            return all_logits(model(images))[0]

    before = plain_logits()
    tolerance = 0.02 * (before - before[pairing]).abs().max()
    assert tolerance > 0, "the outputs do not depend on the input"

    objective = twofold.attach_(model, images, **(methods or {"dpl": True, "dpm": True}))

    assert shapes.items() <= {key: value.shape for key, value in model.state_dict().items()}.items()
    assert (plain_logits() - before).abs().max() < tolerance, "attaching changed the outputs"
    outcome = objective(images, labels, twofold.Mix(0.0, pairing))
    assert (outcome.logits - before[pairing]).abs().max() < tolerance, "some data was not mixed"

    model.train()
    objective(images, labels).loss.backward()
    torch.optim.SGD(model.parameters(), 1e-4).step()
    for name, weight in model.named_parameters():
        assert weight.isfinite().all(), f"{name} is not finite after a step"
        assert "decision" not in name or weight.grad is not None, f"{name} has no gradient"
    return objective
