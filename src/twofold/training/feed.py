"""Bringing batches to the device, and making the inputs of a training step from them."""

import tempfile
from collections.abc import Iterator
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from twofold.console import Progress
from twofold.data.batches import Augmentation, ImageBatcher
from twofold.data.sound_batches import SoundBatcher
from twofold.data.store import Store
from twofold.methods.front import Front
from twofold.seeds import seeded, seeded_globally
from twofold.training.hardware import Hardware


class Feed:
    """Samples of one shape that fit on the device stay there. Others are sent a batch at a time."""

    def __init__(
        self,
        store: Store,
        batcher: ImageBatcher | SoundBatcher,
        augmentation: Augmentation,
        hardware: Hardware,
    ) -> None:
        self.store, self.batcher, self.hardware = store, batcher, hardware
        self.augmentation, self.block = augmentation, None
        if store.block is not None and hardware.can_hold(store.block.nbytes):
            self.block = torch.from_numpy(store.block).to(hardware.device)

    def chance(self, rows: Tensor, seed: int, epoch: int) -> Tensor:
        """Each row's luck in flipping and cropping."""
        chance = torch.rand(len(rows), 5, generator=seeded(seed, "augmentation", epoch))
        if self.augmentation.alternate:
            chance[:, 0] = (rows + epoch + 1) % 2
        return chance

    def batches(self, batches: list[Tensor], chance: Tensor, epoch: int) -> Iterator[Tensor]:
        """Each batch of rows' samples. `chance` has one row a sample, in the batches' order."""
        return self._samples(batches, chance, self.augmentation)

    def inputs(self, samples: Tensor, chance: Tensor) -> Tensor:
        """What the model takes. This is part of the step."""
        return self._inputs(samples, chance, self.augmentation)

    def look(self, rows: Tensor, size: int, seed: int = 0, view: int = 0) -> Iterator[Tensor]:
        """The inputs of these rows, in batches of `size`. View 0 is not augmented."""
        augmentation = self.augmentation if view else Augmentation()
        chance = self.chance(rows, seed, view) if view else torch.full((len(rows), 5), 0.5)
        chance[:, 0] = 1 - view % 2
        samples = self._samples(list(rows.split(size)), chance, augmentation)
        chances = self.hardware.send(chance).split(size)
        return map(self._inputs, samples, chances, repeat(augmentation))

    def _samples(
        self, batches: list[Tensor], chance: Tensor, augmentation: Augmentation
    ) -> Iterator[Tensor]:
        sizes, send = list(map(len, batches)), self.hardware.send
        if self.block is None or self.store.places is None:
            places = self.batcher.places(augmentation, chance).split(sizes)
            return map(send, self.store.windows(batches, places, self.hardware.ahead))
        rows = send(self.store.places[torch.cat(batches)])
        return (self.block.index_select(0, part) for part in rows.split(sizes))

    def _inputs(self, samples: Tensor, chance: Tensor, augmentation: Augmentation) -> Tensor:
        inputs = self.batcher.augment(samples, augmentation, chance)
        return inputs.contiguous(memory_format=self.hardware.layout)


class CachedFeed(Feed):
    """Gives a frozen front's outputs for a few fixed views of each sample, in turn."""

    def __init__(self, feed: Feed, front: Front, views: int, seed: int, memory: float) -> None:
        """Outputs beyond `memory` GiB go to a temporary file."""
        self.hardware, self.augmentation, self.views = feed.hardware, feed.augmentation, views
        self.count, done = len(feed.store), 0
        size, hardware = feed.hardware.batch_for(front.input_shape), feed.hardware
        run = hardware.for_inference(front.model.eval())
        with Progress("Running the frozen front", views * self.count) as progress:
            for view in range(views):
                with seeded_globally(seed, "views", view, hardware.device):
                    for inputs in feed.look(torch.arange(self.count), size, seed, view):
                        outputs = front.outputs(inputs, run).to(hardware.dtype).movedim(1, -1)
                        if not done:
                            self.outputs = self._allocate(outputs, views * self.count, memory)
                        self.outputs[done : done + len(outputs)] = outputs
                        done += len(outputs)
                        progress.advance(len(outputs))

    def batches(self, batches: list[Tensor], chance: Tensor, epoch: int) -> Iterator[Tensor]:
        send, stays = self.hardware.send, not self.outputs.is_cpu
        for rows in batches:
            places = rows + self.count * ((rows + epoch) % self.views)
            yield self.outputs[send(places)] if stays else send(self.outputs[places])

    def inputs(self, samples: Tensor, chance: Tensor) -> Tensor:
        maps = samples.movedim(-1, 1)
        # On MPS, BatchNorm's backward pass has been wrong for channels-last maps.
        return maps if self.hardware.layout == torch.channels_last else maps.contiguous()

    def look(self, rows: Tensor, size: int, seed: int = 0, view: int = 0) -> Iterator[Tensor]:
        stored = (self.outputs[part].to(self.hardware.device) for part in rows.split(size))
        return map(self.inputs, stored, repeat(rows))

    def _allocate(self, like: Tensor, count: int, memory: float) -> Tensor:
        shape, size = (count, *like.shape[1:]), count * like[0].nbytes
        if self.hardware.can_hold(size) if like.is_cuda else size <= memory * 2**30:
            return like.new_empty(shape)
        with tempfile.TemporaryFile() as file:
            mapped = np.memmap(file, np.uint8, "w+", shape=size)
        return torch.from_numpy(mapped).view(like.dtype).view(shape)
