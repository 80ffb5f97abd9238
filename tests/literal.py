"""Both papers as they are written, sharing no code with twofold.

The tests check twofold against these, and the benchmark times it against them.
"""

import torch
import torch.nn.functional as F
from torch import nn


def explicit_by_loops(d):
    return -sum(score * score.log() for row in d for score in row) / len(d)


def consistent_by_loops(d, w):
    """Eq. 2-4, with the reliability-weighted variance where the labels `w` are soft."""
    total = d.sum() * 0
    for i in range(w.shape[1]):
        rows = [k for k in range(len(d)) if w[k, i] > 0]
        if len(rows) < 2:
            continue
        count = sum(w[k, i] for k in rows)
        freedom = max(count - sum(w[k, i] ** 2 for k in rows) / count, 1)
        for j in range(d.shape[1]):
            mean = sum(w[k, i] * d[k, j] for k in rows) / count
            total = total + sum(w[k, i] * (d[k, j] - mean) ** 2 for k in rows) / freedom
    return total / (w.shape[1] * d.shape[1])


def balance_by_loops(d):
    """Eq. 7 as printed, with its constant."""
    masses = [sum(row[j] for row in d) + 1e-8 for j in range(d.shape[1])]
    return sum(mass * mass.log() for mass in masses)


def decision_losses(d, w):
    """The three losses of one module as matrix expressions, as anyone would train with."""
    counts = w.sum(0)[:, None]
    means = w.T @ d / counts.clamp_min(1)
    variances = w.T @ (d - w @ means).square() / (counts - 1).clamp_min(1)
    masses = d.sum(0) + 1e-8
    return -(d * (d + 1e-12).log()).sum(1).mean() + variances.mean() + (masses * masses.log()).sum()


def concatenate(features, d):
    planes = d.to(features.dtype)[:, :, None, None].expand(-1, -1, *features.shape[2:])
    return torch.cat([features, planes], dim=1)


def with_plane_weights(weight, decision_weight):
    """The weight over concatenated planes that a fed convolution's two weights stand for."""
    return torch.cat([weight, decision_weight.permute(2, 0, 1).unflatten(2, weight.shape[2:])], 1)


def projection(inputs, outputs, stride):
    if inputs == outputs:
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


def decision_network(inputs, categories):
    return nn.Sequential(
        nn.Linear(inputs, inputs // 16, bias=False),
        nn.ReLU(),
        nn.Linear(inputs // 16, categories, bias=False),
        nn.Softmax(1),
    )


class Unit(nn.Module):
    def __init__(self, inputs, width, categories):
        super().__init__()
        stride = 1 if inputs == width else 2
        self.conv1 = nn.Conv2d(inputs + categories, width, 3, stride, 1, bias=False)
        self.norm1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width + categories, width, 3, 1, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(width)
        self.shortcut = projection(inputs, width, stride)
        self.decide = decision_network(inputs, categories) if categories else None

    def forward(self, x, decisions):
        if self.decide:
            d = self.decide(x.mean((2, 3)))
            decisions.append(d)
            y = self.norm1(self.conv1(concatenate(x, d))).relu_()
            y = self.norm2(self.conv2(concatenate(y, d)))
        else:
            y = self.norm2(self.conv2(self.norm1(self.conv1(x)).relu_()))
        y += self.shortcut(x)
        return y.relu_()


class ResNet(nn.Module):
    """A 32x32 ResNet of basic units, with DPMs if `categories` is not 0."""

    def __init__(self, widths, depth, categories=0, classes=10):
        super().__init__()
        self.depth = depth
        self.stem = nn.Sequential(
            nn.Conv2d(3, widths[0], 3, 1, 1, bias=False),
            nn.BatchNorm2d(widths[0]),
            nn.ReLU(inplace=True),
        )
        outputs = [width for width in widths for _ in range(depth)]
        inputs = [widths[0], *outputs[:-1]]
        self.units = nn.ModuleList(map(Unit, inputs, outputs, [categories] * len(inputs)))
        self.linear = nn.Linear(widths[-1], classes)

    def front(self, x, decisions):
        x = self.stem(x)
        for unit in self.units[: self.depth]:
            x = unit(x, decisions)
        return x

    def back(self, x, decisions):
        for unit in self.units[self.depth :]:
            x = unit(x, decisions)
        return self.linear(x.mean((2, 3)))

    def forward(self, first, second=None, lam=None):
        """Logits and decisions. With a `second` batch, DPL's two branches each run the front."""
        decisions = []
        features = self.front(first, decisions)
        if second is not None:
            features = lam * features + (1 - lam) * self.front(second, [])
        return self.back(features, decisions), decisions


class LeNet5(ResNet):
    def __init__(self):
        nn.Module.__init__(self)
        self.first = nn.Sequential(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2))
        self.rest = nn.Sequential(
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )

    def front(self, x, decisions):
        return self.first(x)

    def back(self, x, decisions):
        return self.rest(x)


class Bottleneck(nn.Module):
    """A unit of the ImageNet DP-ResNet-50."""

    def __init__(self, inputs, width, stride):
        super().__init__()
        shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(i + 2, o, k, s, k // 2, bias=False), nn.BatchNorm2d(o))
            for i, o, k, s in shapes
        )
        self.shortcut = projection(inputs, 4 * width, stride)
        self.decide = decision_network(inputs, 2)

    def forward(self, x, decisions):
        d = self.decide(x.mean((2, 3)))
        decisions.append(d)
        y = self.layers[0](concatenate(x, d)).relu_()
        y = self.layers[1](concatenate(y, d)).relu_()
        y = self.layers[2](concatenate(y, d))
        y += self.shortcut(x)
        return y.relu_()


class DPResNet50(ResNet):
    def __init__(self, classes):
        nn.Module.__init__(self)
        self.depth = 3
        stem = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.stem = nn.Sequential(stem, nn.BatchNorm2d(64), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
        self.units, inputs = nn.ModuleList(), 64
        for width, depth in zip((64, 128, 256, 512), (3, 4, 6, 3), strict=True):
            for index in range(depth):
                self.units.append(Bottleneck(inputs, width, 2 if index == 0 and width > 64 else 1))
                inputs = 4 * width
        self.linear = nn.Linear(inputs, classes)


def load_shuffle_split(labels, batch_size, classes_per_batch):
    """One epoch's batches of indices."""
    classes = int(labels.max()) + 1
    groups = -(-classes // classes_per_batch)
    for load in torch.randperm(len(labels)).split(groups * batch_size):
        for group in torch.randperm(classes).chunk(groups):
            yield load[torch.isin(labels[load], group)].tolist()


def dpl_loss(model, images, labels, lam, pairing):
    logits, _ = model(images, images[pairing], lam)
    first, second = F.cross_entropy(logits, labels), F.cross_entropy(logits, labels[pairing])
    return lam * first + (1 - lam) * second


def dpn_loss(model, images, labels):
    logits, decisions = model(images)
    with torch.autocast(images.device.type, enabled=False):
        dtype = model.linear.weight.dtype
        w = F.one_hot(labels, logits.shape[1]).to(dtype)
        extra = sum(decision_losses(d.to(dtype), w) for d in decisions) / len(decisions)
    return F.cross_entropy(logits, labels) + 0.1 * extra
