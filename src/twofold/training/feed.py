"""Bringing batches to the device, and making the inputs of a training step from them."""

import tempfile
from collections.abc import Iterator
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from twofold.console import Progress
from twofold.device.hardware import Hardware
from twofold.media.augment import Augmentation
from twofold.media.modality import Preprocessor
from twofold.media.store import Store
from twofold.methods.front import Back
from twofold.seeds import seeded, seeded_globally


class Feed:
    """Samples of one shape that fit on the device stay there. Others are sent a batch at a time."""

    def __init__(
        self,
        store: Store,
        preprocessor: Preprocessor,
        augmentation: Augmentation,
        hardware: Hardware,
    ) -> None:
        self.store, self.preprocessor, self.hardware = store, preprocessor, hardware
        self.augmentation, self.block = augmentation, None
        if store.block is not None and hardware.can_hold(store.block.nbytes):
            self.block = torch.from_numpy(store.block).to(hardware.device)

    def draw(self, rows: Tensor, seed: int, epoch: int) -> Tensor:
        """Five random numbers for each row, which decide its flip and its crop."""
        draws = torch.rand(len(rows), 5, generator=seeded(seed, "augmentation", epoch))
        if self.augmentation.alternate:
            draws[:, 0] = (rows + epoch + 1) % 2
        return draws

    def batches(self, batches: list[Tensor], draws: Tensor, epoch: int) -> Iterator[Tensor]:
        """Each batch of rows' samples. `draws` has one row a sample, in the batches' order."""
        return self._samples(batches, draws, self.augmentation)

    def inputs(self, samples: Tensor, draws: Tensor) -> Tensor:
        """What the model takes. This is part of the step."""
        return self._inputs(samples, draws, self.augmentation)

    def view(self, rows: Tensor, size: int, seed: int = 0, number: int = 0) -> Iterator[Tensor]:
        """The inputs of these rows, in batches of `size`. View 0 is not augmented."""
        augmentation = self.augmentation if number else Augmentation()
        draws = self.draw(rows, seed, number) if number else torch.full((len(rows), 5), 0.5)
        draws[:, 0] = 1 - number % 2
        samples = self._samples(list(rows.split(size)), draws, augmentation)
        parts = self.hardware.send(draws).split(size)
        return map(self._inputs, samples, parts, repeat(augmentation))

    def _samples(
        self, batches: list[Tensor], draws: Tensor, augmentation: Augmentation
    ) -> Iterator[Tensor]:
        sizes, send = list(map(len, batches)), self.hardware.send
        if self.block is None or self.store.places is None:
            places = self.preprocessor.window_places(augmentation, draws).split(sizes)
            return map(send, self.store.windows(batches, places, self.hardware.ahead))
        rows = send(self.store.places[torch.cat(batches)])
        return (self.block.index_select(0, part) for part in rows.split(sizes))

    def _inputs(self, samples: Tensor, draws: Tensor, augmentation: Augmentation) -> Tensor:
        inputs = self.preprocessor.augment(samples, augmentation, draws)
        return inputs.contiguous(memory_format=self.hardware.layout)


class StoredFeed(Feed):
    """Gives a few fixed views of each sample in turn: as the outputs of the front before `back`,
    or as they are if there is none."""

    def __init__(self, feed: Feed, back: Back | None, views: int, seed: int, memory: float) -> None:
        """Outputs beyond `memory` GiB go to a temporary file."""
        self.store, self.hardware, self.augmentation = feed.store, feed.hardware, feed.augmentation
        self.views, self.count, done = views, len(feed.store), 0
        size, hardware = feed.hardware.batch_for(feed.store.modality.input_shape), feed.hardware
        run = hardware.for_inference(back.model.eval()) if back else None
        with Progress("Running the frozen front", views * self.count) as progress:
            for view in range(views):
                with seeded_globally(seed, "views", view, hardware.device):
                    for inputs in feed.view(torch.arange(self.count), size, seed, view):
                        outputs = back.run_front(inputs, run) if back else inputs
                        outputs = outputs.to(hardware.dtype).movedim(1, -1)
                        if not done:
                            self.outputs = self._allocate(outputs, views * self.count, memory)
                        self.outputs[done : done + len(outputs)] = outputs
                        done += len(outputs)
                        progress.advance(len(outputs))

    def batches(self, batches: list[Tensor], draws: Tensor, epoch: int) -> Iterator[Tensor]:
        send, stays = self.hardware.send, not self.outputs.is_cpu
        for rows in batches:
            places = rows + self.count * ((rows + epoch) % self.views)
            yield self.outputs[send(places)] if stays else send(self.outputs[places])

    def inputs(self, samples: Tensor, draws: Tensor) -> Tensor:
        maps = samples.movedim(-1, 1)
        # On MPS, BatchNorm's backward pass has been wrong for channels-last maps.
        return maps if self.hardware.layout == torch.channels_last else maps.contiguous()

    def view(self, rows: Tensor, size: int, seed: int = 0, number: int = 0) -> Iterator[Tensor]:
        stored = (self.outputs[part].to(self.hardware.device) for part in rows.split(size))
        return map(self.inputs, stored, repeat(rows))

    def _allocate(self, like: Tensor, count: int, memory: float) -> Tensor:
        shape, size = (count, *like.shape[1:]), count * like[0].nbytes
        if self.hardware.can_hold(size) if like.is_cuda else size <= memory * 2**30:
            return like.new_empty(shape)
        with tempfile.TemporaryFile() as file:
            mapped = np.memmap(file, np.uint8, "w+", shape=size)
        return torch.from_numpy(mapped).view(like.dtype).view(shape)
