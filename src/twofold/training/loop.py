"""The training loop."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from twofold.errors import DivergedError
from twofold.methods.front import Front
from twofold.methods.objective import Objective, Outcome
from twofold.methods.sampler import LoadShuffleSplit
from twofold.methods.step import Mix
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded, seeded_globally
from twofold.training.average import Average
from twofold.training.compilation import CompiledObjective, should_compile
from twofold.training.cuda_graphs import GraphedStep
from twofold.training.feed import Feed
from twofold.training.hardware import kernel_search
from twofold.training.optimizers import create_optimizer
from twofold.training.turns import Job

STEPS_BETWEEN_CHECKS = 100
"""Reading the loss makes the host wait for a GPU, so there it is read only this often."""


class Trainer:
    """Trains the objective's model on what `feed` gives.

    An epoch depends only on the seed, its number, and the weights and optimizer state before it.
    """

    def __init__(
        self,
        objective: Objective,
        feed: Feed,
        labels: Tensor,
        recipe: Recipe,
        front: Front | None = None,
    ) -> None:
        """The model must be on the feed's device."""
        self.objective, self.feed, self.recipe, self.front = objective, feed, recipe, front
        self.model, self.hardware, device = objective.model, feed.hardware, feed.hardware.device
        self.labels, dtype = labels.to(device), feed.hardware.dtype
        self.sampler = LoadShuffleSplit(
            labels, recipe.batch_size, recipe.classes_per_batch, recipe.seed
        )
        steps = recipe.epochs * len(self.sampler)
        self.optimizer = create_optimizer(self.model, recipe.optimizer, dtype)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.average = Average(self.model, recipe.average * steps)
        self.fixed_shapes = self.sampler.groups == 1
        self.compiled = None
        if not objective.run and should_compile(recipe, self.model, device, steps):
            self.compiled = CompiledObjective(objective, device, fixed_shapes=self.fixed_shapes)
        self.update: Callable[..., Tensor] = self.step
        # In float16, only the fused optimizers can skip an overflowed step without waiting.
        if device.type == "cuda" and not (
            dtype == torch.float16 and recipe.optimizer.name == "muon"
        ):
            self.update = GraphedStep(self.step)
        self.loss_names: list[str] = []

    def epoch(self, epoch: int, advance: Callable[[float], None]) -> Job[dict[str, Any]]:
        """Train epoch number `epoch`, from 0, and return its entry for the history."""
        started = time.perf_counter()
        recipe, device = self.recipe, self.hardware.device
        batches = self.sampler.batches(epoch)
        parts = [number / len(batches) for number in range(1, len(batches) + 1)]
        scales = [recipe.schedule.scale(epoch, recipe.epochs, part) for part in parts]
        totals = torch.zeros((), device=device)

        self.objective.train()
        if self.front:
            self.front.eval()
        with seeded_globally(recipe.seed, "dropout", epoch, device):
            for number, arguments in enumerate(self._draw(epoch, batches, scales), 1):
                losses = self.update(*arguments)
                share = len(batches[number - 1]) / len(self.labels)
                totals = totals.add(losses, alpha=share)
                if device.type == "cpu" or number % STEPS_BETWEEN_CHECKS == 0:
                    _require_finite(totals[0], "the loss", epoch)
                advance(share)
                yield

        if epoch + 1 == recipe.epochs:
            self.average.adopt_()
        _require_finite(totals[0], "the loss", epoch)
        state = [
            tensor for tensor in self.model.state_dict().values() if tensor.is_floating_point()
        ]
        _require_finite(torch.nn.utils.get_total_norm(state), "a weight", epoch)
        return {
            "epoch": epoch + 1,
            "learning_rate": recipe.optimizer.learning_rate * scales[-1],
            **dict(zip(self.loss_names, totals.tolist(), strict=True)),
            "train_seconds": time.perf_counter() - started,
        }

    def step(
        self,
        samples: Tensor,
        labels: Tensor,
        chance: Tensor,
        mix: Mix | None,
        scale: Tensor | float,
    ) -> Tensor:
        """Update the weights once, and return the losses. Nothing here waits for the device."""
        images = self.feed.inputs(samples, chance)
        with kernel_search(self.fixed_shapes and self._is_usual(labels)):
            with self.hardware.autocast():
                outcome = self._forward(images, labels, mix)
            self.scaler.scale(outcome.loss).backward()
        if self.recipe.optimizer.clip_norm:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.optimizer.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * scale
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.average.update_()
        self.loss_names = ["loss", *outcome.terms]
        return torch.stack([outcome.loss, *outcome.terms.values()]).detach()

    def _draw(self, epoch: int, batches: list[Tensor], scales: list[float]) -> Iterator[Any]:
        """Each step's arguments. The small ones go to the device in one piece."""
        seed, send, sizes = self.recipe.seed, self.hardware.send, list(map(len, batches))
        rows, count = torch.cat(batches), len(batches)
        chance = self.feed.chance(rows, seed, epoch)
        mixes: Iterable[Mix | None] = [None] * count
        if dpl := self.objective.dpl:
            mixing = seeded(seed, "mixing", epoch)
            lams, pairings = zip(*(dpl.draw(size, mixing) for size in sizes), strict=True)
            done = (epoch + torch.arange(count) / count) / self.recipe.epochs
            mixed = torch.stack(lams).where(done < 1 - self.recipe.schedule.unmixed, 1)
            mixes = map(Mix, send(mixed), send(torch.cat(pairings)).split(sizes))
        # A graph would freeze a Python number at the value that it was recorded with.
        rates = send(torch.tensor(scales)) if isinstance(self.update, GraphedStep) else scales
        samples = self.feed.batches(batches, chance, epoch)
        labels = self.labels[send(rows)].split(sizes)
        return zip(samples, labels, send(chance).split(sizes), mixes, rates, strict=True)

    def _is_usual(self, labels: Tensor) -> bool:
        usual = min(self.recipe.batch_size, len(self.labels))
        return len(labels) == usual if self.fixed_shapes else len(labels) >= usual / 2

    def _forward(self, images: Tensor, labels: Tensor, mix: Mix | None) -> Outcome:
        # The short batches at an epoch's end are not worth a second compilation.
        if self.compiled is None or not self._is_usual(labels):
            return self.objective(images, labels, mix)
        return self.compiled(images, labels, mix)


def _require_finite(value: Tensor, what: str, epoch: int) -> None:
    if not math.isfinite(number := value.item()):
        raise DivergedError(
            f"{what} became {'NaN' if math.isnan(number) else 'infinite'} in epoch {epoch + 1}, so "
            "training stopped. Lower optimizer.learning_rate, or set optimizer.clip_norm or "
            "schedule.warmup_epochs"
        )
