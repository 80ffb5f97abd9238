"""Whether mirror images belong to the same classes, as for most photos and not for digits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, conv2d, interpolate, normalize, one_hot

from twofold.media.defaults import Invariances, Settings, in_table
from twofold.media.items import spread_by_class
from twofold.media.store import Store
from twofold.seeds import seeded

_A_CLASS, _LEAST_A_CLASS, _MOST_A_CLASS, _MOST = 40, 10, 200, 2000
_MOST_CLASSES = 300
_TELLING = 0.85
_APART, _FAR_APART = 3, 6
"""In standard errors. Classes that do not differ pass 2 now and then."""


class Mirroring(NamedTuple):
    is_safe: bool = False
    """Whether it is shown to keep every class. With too few samples to know, it is not."""
    swaps_classes: bool = False
    """Whether most classes are shown to differ from another mainly in the way that they face."""


@dataclass(frozen=True)
class ImageInvariances(Invariances):
    store: Store
    strata: Tensor
    has_raw_values: bool

    @cached_property
    def mirroring(self) -> Mirroring:
        return judge_mirroring(self.store, self.strata)

    def against_pretraining(self) -> str | None:
        if self.mirroring.swaps_classes:
            return "The classes differ in the way that they face, which pretrained weights ignore"
        return None

    def settings(self, views: int, given: Settings) -> Settings:
        # Raw values are measurements, and their level may be the class.
        settings = in_table("augment", colour=0, solarize=0) if self.has_raw_values else {}
        if views == 1:
            return settings
        flip = given.get("augment.flip")
        flip = self.mirroring.is_safe if flip is None else flip
        mirror = flip and not views  # it would double the time of a large model's answers
        return settings | in_table("augment", flip=flip, alternate=flip) | {"input.mirror": mirror}


def judge_mirroring(store: Store, labels: Tensor) -> Mirroring:
    """The samples must hold no copies.

    For mirroring to be safe, in no class may a picture be told from its mirror image by the class's
    other pictures. That misses a small arrow on a busy background, so every two classes must also
    be told apart by what a mirror leaves unchanged.
    """
    each = min(max(_MOST // len(labels.unique()), _LEAST_A_CLASS), _MOST_A_CLASS)
    classes = [rows for rows in spread_by_class(labels, each) if len(rows)]
    sizes = list(map(len, classes))
    if not 1 < len(sizes) <= _MOST_CLASSES or min(sizes) < 3 or max(sizes) < _LEAST_A_CLASS:
        return Mirroring()
    kept, reversed_, any_told = list[Tensor](), list[Tensor](), False
    for rows in classes:
        parts = list(_small(store, rows))
        any_told |= len(rows) >= _LEAST_A_CLASS and _share_told(parts[0]) >= _TELLING
        features = zip(*map(_kept_and_reversed, parts), strict=True)
        for found, some in zip((kept, reversed_), features, strict=True):
            found.append(torch.cat(some))
    either_way, one_way = _separations(kept), _separations(reversed_)
    facing = (one_way > _FAR_APART) & (one_way > either_way)
    is_safe = not any_told and not facing.any() and bool((either_way > _APART).all())
    swapped = (facing & (one_way > 3 * either_way)).any(1)
    return Mirroring(is_safe, 2 * int(swapped.sum()) >= len(swapped))


def _small(store: Store, rows: Tensor) -> Iterator[Tensor]:
    for pixels in store.centres(rows.split(_A_CLASS)):
        images = pixels.permute(0, 3, 1, 2)
        yield interpolate(images, (32, 32), mode="bilinear", antialias=True).float()


def _kept_and_reversed(images: Tensor) -> tuple[Tensor, Tensor]:
    """Features that a picture shares with its mirror image, and features whose sign that reverses.
    The first say how strongly random small shapes show in each ninth, and the second at most."""
    shapes = torch.randn(96, images.shape[1], 5, 5, generator=seeded(0, "coloured shapes"))
    shapes = shapes - 0.9 * shapes.mean((2, 3), keepdim=True)
    own, mirrored = (conv2d(each / 255 - 0.5, shapes) for each in (images, images.flip(3)))
    kept = [adaptive_avg_pool2d(m[..., ::2, ::2].relu(), 3).sqrt() for m in (own, mirrored)]
    peaks = [torch.cat([m.amax((2, 3)), m.amin((2, 3))], 1) for m in (own, mirrored)]
    return (kept[0] + kept[1]).flatten(1), peaks[0] - peaks[1]


def _separations(features: list[Tensor]) -> Tensor:
    """For each two classes, the standard errors by which ridge regression tells apart samples that
    it was not fitted to. A class is infinitely far from itself."""
    counts = torch.tensor([len(each) for each in features])
    rows, owners = torch.cat(features).double(), one_hot(torch.repeat_interleave(counts)).double()
    rows = (rows - rows.mean(0)) / (rows.std(0) + 1e-6) / rows.shape[1] ** 0.5
    rows = torch.cat([rows, torch.ones(len(rows), 1)], 1)
    solved = torch.linalg.solve(rows.T @ rows + 0.3 * torch.eye(rows.shape[1]), rows.T)
    leverages = (rows * solved.T).sum(1, keepdim=True)
    scores = (rows @ (solved @ owners) - leverages * owners) / (1 - leverages)
    leads = (scores * owners).sum(1, keepdim=True) - scores  # of the own class over each other
    means = owners.T @ leads / counts[:, None]
    variances = owners.T @ (leads - owners @ means).square() / (counts * (counts - 1))[:, None]
    apart = (means + means.T) / ((variances + variances.T).sqrt() + 1e-12)
    return apart.fill_diagonal_(torch.inf)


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
