"""Whether mirror images belong to the same classes, as for most photos and not for digits."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, conv2d, interpolate, normalize

from twofold.data.store import Store
from twofold.data.workers import peek_by_class
from twofold.seeds import seeded

_A_CLASS, _LEAST_A_CLASS = 40, 10
_TELLING = 0.85


def is_symmetric(store: Store, labels: Tensor) -> bool:
    """False if, in some class, a picture can be told from its mirror image by the class's other
    pictures. With too few to know, False is the safe answer."""
    batches = [rows for rows in peek_by_class(labels, _A_CLASS) if len(rows) >= _LEAST_A_CLASS]
    pictures = store.centres(batches)
    return bool(batches) and all(_share_told(pixels) < _TELLING for pixels in pictures)


def _share_told(pixels: Tensor) -> float:
    """The share of pictures that differ from their mirror images in the way that the rest do."""
    grey = interpolate(pixels.float().mean(3)[:, None], (32, 32), mode="bilinear", antialias=True)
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
