"""One rank's part of a global batch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from twofold.private_torch import calling_ddp, never_compiled


class Shard(NamedTuple):
    sizes: tuple[int, ...]
    """Of every rank's part, in order. A lone size stands for a batch that is not divided."""
    rank: int = 0
    group: Any = None

    @classmethod
    @never_compiled
    def of(cls, inputs: Tensor) -> "Shard | None":
        """Ask the other ranks for their sizes, if this is a call by DistributedDataParallel."""
        if (wrapper := calling_ddp()) is None:
            return None
        group = wrapper.process_group
        ones = cls((1,) * group.size(), group.rank(), group)
        sizes = ones.gather(torch.tensor([len(inputs)], device=inputs.device), 0)
        return ones._replace(sizes=tuple(sizes.tolist()))

    @property
    def rows(self) -> slice:
        start = sum(self.sizes[: self.rank])
        return slice(start, start + self.sizes[self.rank])

    @property
    def weight(self) -> float:
        """Scales a mean over this part, so that the mean over ranks is the global batch's."""
        return len(self.sizes) * self.sizes[self.rank] / sum(self.sizes)

    def gather(self, part: Tensor, axis: int) -> Tensor:
        """Every rank's part, joined along `axis`.

        Only this rank's has a gradient, and it counts once for every rank, since
        DistributedDataParallel then averages over them.
        """
        if len(self.sizes) == 1:
            return part
        part = part.movedim(axis, 0)
        whole = part.new_zeros(sum(self.sizes), *part.shape[1:])
        whole[self.rows] = part.detach()
        distributed.all_reduce(whole, group=self.group)
        if part.requires_grad:
            whole[self.rows] += len(self.sizes) * (part - part.detach())
        return whole.movedim(0, axis)
