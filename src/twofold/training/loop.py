"""The training loop."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from twofold.data.batches import Batcher, Preprocessing
from twofold.errors import DivergedError
from twofold.methods.objective import Objective, Outcome
from twofold.methods.sampler import LoadShuffleSplit
from twofold.methods.step import Mix
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded, seeded_globally
from twofold.training.compilation import CompiledObjective, should_compile
from twofold.training.hardware import Hardware
from twofold.training.optimizers import create_optimizer

STEPS_BETWEEN_CHECKS = 100
"""Reading the loss makes the host wait for a GPU, so there it is read only this often."""


class Trainer:
    """Trains the objective's model on uint8 `pixels`, which it keeps on the device.

    An epoch depends only on the seed, its number, and the weights and optimizer state before it.
    """

    def __init__(
        self,
        objective: Objective,
        pixels: Tensor,
        labels: Tensor,
        preprocessing: Preprocessing,
        recipe: Recipe,
        hardware: Hardware,
    ) -> None:
        self.objective, self.recipe, self.hardware = objective, recipe, hardware
        self.model, device = objective.model, hardware.device
        hardware.place_(self.model)
        self.pixels, self.labels = pixels.to(device), labels.to(device)
        self.batcher = Batcher(preprocessing, device)
        self.sampler = LoadShuffleSplit(
            labels, recipe.batch_size, recipe.classes_per_batch, recipe.seed
        )
        self.optimizer = create_optimizer(self.model, recipe.optimizer)
        self.scaler = torch.amp.GradScaler(device.type, enabled=hardware.dtype == torch.float16)
        self.fixed_shapes = self.sampler.groups == 1
        self.compiled = None
        if should_compile(recipe, self.model, device, recipe.epochs * len(self.sampler)):
            self.compiled = CompiledObjective(objective, device, fixed_shapes=self.fixed_shapes)

    def run_epoch(self, epoch: int, advance: Callable[[float], None]) -> dict[str, Any]:
        """Train epoch number `epoch`, from 0, and return its entry for the history."""
        started = time.perf_counter()
        recipe, send, device = self.recipe, self.hardware.send, self.hardware.device
        batches = self.sampler.batches(epoch)
        augmenting = seeded(recipe.seed, "augmentation", epoch)
        mixing = seeded(recipe.seed, "mixing", epoch)
        totals: dict[str, Tensor] = {}

        self.objective.train()
        with seeded_globally(recipe.seed, "dropout", epoch, device):
            for number, rows in enumerate(batches, 1):
                scale = recipe.schedule.scale(epoch, recipe.epochs, number / len(batches))
                rate = recipe.optimizer.learning_rate * scale
                rows, chance = send(rows), send(torch.rand(len(rows), 5, generator=augmenting))
                images = self.batcher.augment(self.pixels[rows], recipe.augment, chance)
                mix = None
                if self.objective.dpl:
                    mix = Mix(*map(send, self.objective.dpl.draw(len(rows), mixing)))  # type: ignore[arg-type]

                losses = self.step(images, self.labels[rows], mix, rate)

                share = len(rows) / len(self.labels)
                totals = {name: totals.get(name, 0) + share * loss for name, loss in losses.items()}
                if device.type == "cpu" or number % STEPS_BETWEEN_CHECKS == 0:
                    _require_finite(totals["loss"], "the loss", epoch)
                advance(share)

        _require_finite(totals["loss"], "the loss", epoch)
        state = [
            tensor for tensor in self.model.state_dict().values() if tensor.is_floating_point()
        ]
        _require_finite(torch.nn.utils.get_total_norm(state), "a weight", epoch)
        means = {name: total.item() for name, total in totals.items()}
        seconds = time.perf_counter() - started
        return {"epoch": epoch + 1, "learning_rate": rate, **means, "train_seconds": seconds}

    def step(
        self, images: Tensor, labels: Tensor, mix: Mix | None, rate: float
    ) -> dict[str, Tensor]:
        """Update the weights once, and return the losses. Nothing here waits for the device."""
        images = images.contiguous(memory_format=self.hardware.layout)
        with self.hardware.autocast():
            outcome = self._forward(images, labels, mix)
        self.scaler.scale(outcome.loss).backward()
        if self.recipe.optimizer.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.optimizer.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        losses = {"loss": outcome.loss, **outcome.terms}
        return {name: loss.detach() for name, loss in losses.items()}

    def _forward(self, images: Tensor, labels: Tensor, mix: Mix | None) -> Outcome:
        usual_size = min(self.recipe.batch_size, len(self.labels))
        # An epoch's one short batch is not worth a second compilation.
        if self.compiled is None or (self.fixed_shapes and len(images) != usual_size):
            return self.objective(images, labels, mix)
        return self.compiled(images, labels, mix)


def _require_finite(value: Tensor, what: str, epoch: int) -> None:
    if not math.isfinite(number := value.item()):
        raise DivergedError(
            f"{what} became {'NaN' if math.isnan(number) else 'infinite'} in epoch {epoch + 1}, so "
            "training stopped. Lower optimizer.learning_rate, or set optimizer.clip_norm or "
            "schedule.warmup_epochs"
        )
