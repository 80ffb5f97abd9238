"""Bringing batches of decoded samples to the device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from twofold.data.store import Store
from twofold.training.hardware import Hardware


class Feed:
    """Samples of one shape that fit on the device stay there. Others are sent a batch at a time."""

    def __init__(self, store: Store, hardware: Hardware) -> None:
        self.store, self.hardware = store, hardware
        self.block = None
        if store.block is not None and hardware.can_hold(store.block.nbytes):
            self.block = torch.from_numpy(store.block).to(hardware.device)

    def batches(self, batches: list[Tensor], places: Tensor) -> Iterator[Tensor]:
        """Each batch of rows' windows. `places` has one row a sample, in the batches' order."""
        sizes, send = list(map(len, batches)), self.hardware.send
        if self.block is None or self.store.places is None:
            return map(send, self.store.windows(batches, places.split(sizes), self.hardware.ahead))
        rows = send(self.store.places[torch.cat(batches)])
        return (self.block.index_select(0, part) for part in rows.split(sizes))
