"""Load-shuffle-split: batches that each hold only some of the classes."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.data import Sampler

from twofold.errors import require, require_positive
from twofold.seeds import seeded


class LoadShuffleSplit(Sampler[list[int]]):
    """The DPN paper's batch sampler, for a DataLoader's `batch_sampler`.

    The consistency loss needs several samples of a class in one batch. So this loads
    `groups * batch_size` samples, deals the classes afresh into `groups` groups of at most
    `classes_per_batch`, and yields each group's samples as a batch. Sizes vary around
    `batch_size`. Every sample appears once an epoch, and a batch of one joins a neighbour.
    With no limit on the classes, or few enough of them, this is plain shuffling.

    The order depends on `seed` and the epoch alone. Each pass moves on to the next epoch, and
    `set_epoch` chooses one. `len` is exact for the coming pass.

    >>> sampler = LoadShuffleSplit([0, 1, 2, 3] * 4, batch_size=8, classes_per_batch=2)
    >>> [len({index % 4 for index in batch}) for batch in sampler]
    [2, 2]
    """

    def __init__(
        self,
        labels: Sequence[int] | Tensor,
        batch_size: int,
        classes_per_batch: int | None = None,
        seed: int = 0,
    ) -> None:
        self.batch_size, self.classes_per_batch = batch_size, classes_per_batch
        require_positive(self, "batch_size", "classes_per_batch")
        indices = torch.as_tensor(labels, device="cpu")
        usable = indices.ndim == 1 and len(indices) > 0 and not indices.is_floating_point()
        require(usable, "labels", labels, "one class index a sample")
        classes, self.labels = indices.unique(return_inverse=True)
        self.classes = len(classes)
        self.groups = math.ceil(self.classes / (classes_per_batch or self.classes))
        self.seed, self.epoch = seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def batches(self, epoch: int) -> list[Tensor]:
        """That epoch's batches of sample indices."""
        generator = seeded(self.seed, "batches", epoch)
        order = torch.randperm(len(self.labels), generator=generator)
        batches: list[Tensor] = []
        for load in order.split(self.groups * self.batch_size):
            group_of_class = torch.randperm(self.classes, generator=generator) % self.groups
            groups = group_of_class[self.labels[load]]
            for part in load[groups.argsort(stable=True)].split(groups.bincount().tolist()):
                # BatchNorm cannot always train on one sample, and DPL has no pair for it.
                if batches and self.batch_size > 1 and 1 in (len(part), len(batches[-1])):
                    batches[-1] = torch.cat([batches[-1], part])
                elif len(part):
                    batches.append(part)
        return batches

    def __iter__(self) -> Iterator[list[int]]:
        batches = self.batches(self.epoch)
        self.epoch += 1
        for batch in batches:
            yield batch.tolist()

    def __len__(self) -> int:
        return len(self.batches(self.epoch))
