"""Whether mirror images belong to the same classes, as for most photos and not for digits."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, conv2d, interpolate, normalize, one_hot

from twofold.data.store import Store
from twofold.data.workers import peek_by_class
from twofold.seeds import seeded

_A_CLASS, _LEAST_A_CLASS, _MOST = 40, 10, 2000
_TELLING = 0.85
_SURE = 2.5
"""Standard errors by which two classes must be apart."""


def is_symmetric(store: Store, labels: Tensor) -> bool:
    """Whether mirroring is shown to be safe. With too few samples to know, it is not.

    In no class may a picture be told from its mirror image by the class's other pictures. That
    misses a small arrow on a busy background, so every two classes must also be told apart by what
    a mirror leaves unchanged.
    """
    batches = peek_by_class(labels, max(_MOST // len(labels.unique()), _LEAST_A_CLASS))
    if min(map(len, batches)) < 3 or max(map(len, batches)) < _LEAST_A_CLASS:
        return False
    features = []
    for rows in batches:
        parts = [_small(pixels) for pixels in store.centres(rows.split(_A_CLASS))]
        if len(rows) >= _LEAST_A_CLASS and _share_told(parts[0]) >= _TELLING:
            return False
        features.append(torch.cat([_either_way(part) for part in parts]))
    return _are_apart(features)


def _small(pixels: Tensor) -> Tensor:
    return interpolate(
        pixels.permute(0, 3, 1, 2), (32, 32), mode="bilinear", antialias=True
    ).float()


def _either_way(images: Tensor) -> Tensor:
    """Features that a picture shares with its mirror image."""
    shapes = torch.randn(96, images.shape[1], 5, 5, generator=seeded(0, "coloured shapes"))
    shapes = shapes - 0.9 * shapes.mean((2, 3), keepdim=True)
    total = torch.zeros(())
    for each in (images, images.flip(3)):
        found = conv2d(each / 255 - 0.5, shapes, stride=2)
        total = total + adaptive_avg_pool2d(found.relu(), 3).sqrt()
    return total.flatten(1)


def _are_apart(features: list[Tensor]) -> bool:
    """Whether ridge regression tells each class from each other one, on samples left out."""
    counts = torch.tensor([len(each) for each in features])
    rows, owners = torch.cat(features).double(), one_hot(torch.repeat_interleave(counts)).double()
    rows = (rows - rows.mean(0)) / (rows.std(0) + 1e-6) / rows.shape[1] ** 0.5
    inverse = (rows @ rows.T + 1 + 0.3 * torch.eye(len(rows))).inverse()
    scores = owners - inverse @ owners / inverse.diagonal()[:, None]
    leads = (scores * owners).sum(1, keepdim=True) - scores  # of the own class over each other
    means = owners.T @ leads / counts[:, None]
    variances = owners.T @ (leads - owners @ means).square() / (counts * (counts - 1))[:, None]
    apart = (means + means.T) / ((variances + variances.T).sqrt() + 1e-12)
    return bool((apart.fill_diagonal_(torch.inf) > _SURE).all())


def _share_told(images: Tensor) -> float:
    """The share of pictures that differ from their mirror images in the way that the rest do."""
    grey = images.mean(1, keepdim=True)
    grey = (grey - grey.mean((2, 3), keepdim=True)) / (grey.std((2, 3), keepdim=True) + 1)
    leanings = normalize(_describe(grey) - _describe(grey.flip(3)))
    others = leanings.sum(0) - leanings
    return ((leanings * others).sum(1) > 1e-4).float().mean().item()


def _describe(grey: Tensor) -> Tensor:
    """How strongly random small shapes show in each quarter, and in the whole."""
    shapes = torch.randn(64, 1, 5, 5, generator=seeded(0, "shapes"))
    found = conv2d(grey, shapes - shapes.mean((2, 3), keepdim=True)).relu().square()
    parts = [adaptive_avg_pool2d(found, cells).sqrt().flatten(1) for cells in (1, 2)]
    return torch.cat([4 * parts[0], parts[1]], dim=1)
