"""The training loop."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier
from twofold.device.compilation import CompiledObjective, should_compile
from twofold.device.cuda_graphs import GraphedStep
from twofold.device.hardware import kernel_search
from twofold.errors import DivergedError
from twofold.methods.front import Back, Front
from twofold.methods.objective import Objective, Outcome
from twofold.methods.sampler import LoadShuffleSplit
from twofold.methods.shard import Shard
from twofold.methods.step import Mix
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded, seeded_globally
from twofold.training.feed import Feed
from twofold.training.margins import Margins
from twofold.training.optimizers import Average, create_optimizer


class _Phase(NamedTuple):
    epochs: int
    rows: Tensor
    sampler: LoadShuffleSplit


class Plan:
    """Which samples each step trains on, and at what rate.

    The rows that are set aside to calibrate on join the others after `calibration_epoch`.
    """

    def __init__(self, strata: Tensor, recipe: Recipe, aside: Sequence[int] = ()) -> None:
        self.strata, self.recipe, epochs = strata, recipe, recipe.epochs
        rows, late = torch.arange(len(strata)), torch.tensor(aside, dtype=torch.int64)
        self.first_rows, later = rows[~torch.isin(rows, late)], 0
        if aside and recipe.calibration.rejoin:
            later = min(max(round(recipe.calibration.rejoin * epochs), 1), epochs - 1)
        self.calibration_epoch = early = epochs - later
        self.cycles = [range(epochs)]
        """The epochs of each pass through the schedule."""
        if later and recipe.calibration.restart:
            self.cycles = [range(early), range(early, epochs)]
        self._phases = [self._phase(early, self.first_rows), self._phase(later, rows)]
        self.steps = sum(each.epochs * len(each.sampler) for each in self._phases if each.epochs)
        self.is_even = self._phases[0].sampler.groups == 1
        """Whether all batches but an epoch's last have one size."""

    def epoch(self, number: int) -> tuple[list[Tensor], list[float]]:
        """Each step's rows, and the multiplier of its rate."""
        _, rows, sampler = self._phases[number >= self.calibration_epoch]
        batches = [rows[places] for places in sampler.batches(number)]
        cycle = self.cycles[-1 if number >= self.calibration_epoch else 0]
        schedule = self.recipe.schedule.stretched(self.recipe.epochs, len(cycle))
        parts = (step / len(batches) for step in range(1, len(batches) + 1))
        return batches, [schedule.scale(number - cycle.start, len(cycle), part) for part in parts]

    def is_usual(self, size: int) -> bool:
        usual = min(self.recipe.batch_size, len(self.first_rows))
        return size == usual if self.is_even else size >= usual / 2

    def _phase(self, epochs: int, rows: Tensor) -> _Phase:
        size, limit = self.recipe.batch_size, self.recipe.classes_per_batch
        return _Phase(
            epochs, rows, LoadShuffleSplit(self.strata[rows], size, limit, self.recipe.seed)
        )


STEPS_BETWEEN_CHECKS = 100
"""Reading the loss makes the host wait for a GPU, so there it is read only this often."""


class Network(NamedTuple):
    """A model that is ready to train."""

    classifier: Classifier
    objective: Objective
    """Of the back, if there is one, and else of the whole backbone."""
    front: Front | None
    """The frozen layers."""
    back: Back | None
    """The layers behind those, where they train on the front's stored outputs."""


@dataclass
class PartialEpoch:
    """What is done of the present epoch."""

    steps: int = 0
    seconds: float = 0.0
    names: list[str] = field(default_factory=list)
    losses: Tensor = field(default_factory=lambda: torch.zeros(()))
    """By those names, each step's weighed by its share of the epoch."""


class Trainer:
    """Trains the objective's model on what `feed` gives.

    A step depends only on the seed, its number, and the weights and optimizer state before it.
    """

    def __init__(
        self, network: Network, feed: Feed, plan: Plan, targets: Tensor, margins: Margins
    ) -> None:
        self.network, self.feed, self.plan, self.margins = network, feed, plan, margins
        self.model, self.objective = network.classifier.backbone, network.objective
        self.hardware, self.recipe = hardware, recipe = feed.hardware, plan.recipe
        device, dtype, ranks = hardware.device, hardware.dtype, hardware.ranks
        self.targets, self.partial = targets.to(device), PartialEpoch()
        self.optimizer = create_optimizer(self.model, recipe.optimizer, dtype)
        self.scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        self.average = Average(self.model, recipe.average * plan.steps)
        self.forward, self.compiled = ranks.wrap(self.objective), None
        shape = recipe.modality.input_shape
        if not network.back and should_compile(
            recipe.compile, self.model, shape, device, plan.steps
        ):
            self.compiled = CompiledObjective(self.forward, device, fixed_shapes=plan.is_even)
        self.update: Callable[..., Tensor] = self.step
        # In float16, only the fused optimizers can skip an overflowed step without waiting.
        waits = dtype == torch.float16 and recipe.optimizer.name == "muon"
        if device.type == "cuda" and ranks.count == 1 and not waits:
            self.update = GraphedStep(self.step)
        self.loss_names: list[str] = []

    def epoch(
        self, epoch: int, after_step: Callable[[float], object] | None = None
    ) -> dict[str, Any]:
        """Train what is left of epoch number `epoch`, from 0, and return its entry for the history.
        `after_step` gets the share of the epoch that each step was."""
        done, device, ranks = self.partial, self.hardware.device, self.hardware.ranks
        started = time.perf_counter() - done.seconds
        batches, scales = self.plan.epoch(epoch)
        count = sum(map(len, batches))

        self.objective.train()
        if self.network.front:
            self.network.front.eval()
        with seeded_globally(self.recipe.seed, "dropout", epoch, device) as move_to:
            for arguments in self._arguments(epoch, batches, scales, done.steps):
                move_to(done.steps * ranks.count + ranks.rank)
                losses, share = self.update(*arguments), len(batches[done.steps]) / count
                done.losses, done.names = done.losses + share * losses, self.loss_names
                done.steps, done.seconds = done.steps + 1, time.perf_counter() - started
                if device.type == "cpu" or done.steps % STEPS_BETWEEN_CHECKS == 0:
                    _require_finite(done.losses[0], "the loss", epoch)
                if after_step:
                    after_step(share)

        if any(epoch == cycle[-1] for cycle in self.plan.cycles):
            self.average.adopt_()
        ranks.copy_first_(self.model.buffers())
        self.require_finite(epoch)
        self.partial = PartialEpoch()
        return {
            "epoch": epoch + 1,
            "learning_rate": self.recipe.optimizer.learning_rate * scales[-1],
            **dict(zip(done.names, done.losses.tolist(), strict=True)),
            "train_seconds": time.perf_counter() - started,
        }

    def step(
        self,
        samples: Tensor,
        rows: Tensor,
        draws: Tensor,
        mix: Mix | None,
        scale: Tensor | float,
        shard: Shard | None = None,
    ) -> Tensor:
        """Update the weights once, and return the losses. Nothing here waits for the device."""
        inputs, targets = self.feed.inputs(samples, draws), self.targets[rows]
        is_usual = self.plan.is_usual(sum(shard.sizes) if shard else len(rows))
        # The short batches at an epoch's end are not worth a second compilation.
        forward = self.compiled if self.compiled and is_usual else self.forward
        with kernel_search(self.plan.is_even and is_usual):
            with self.hardware.autocast():
                outcome: Outcome = forward(inputs, targets, mix, shard)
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
        self.margins.add_(rows, targets, outcome.logits.detach(), outcome.mix)
        self.loss_names = ["loss", *outcome.terms]
        return self.hardware.ranks.average_(
            torch.stack([outcome.loss, *outcome.terms.values()]).detach()
        )

    def require_finite(self, epoch: int) -> None:
        _require_finite(self.partial.losses.sum(), "the loss", epoch)
        # Other buffers are constant, and may be infinite on purpose, as a bound for clipping is.
        statistics = (t for name, t in self.model.named_buffers() if ".running_" in f".{name}")
        state = [tensor.detach() for tensor in (*self.model.parameters(), *statistics)]
        _require_finite(torch.nn.utils.get_total_norm(state), "a weight", epoch)

    def _arguments(
        self, epoch: int, batches: list[Tensor], scales: list[float], start: int
    ) -> Iterator[Any]:
        """This rank's arguments for each step from `start` on. Every rank draws the whole epoch,
        and takes its part. The small ones go to the device in one piece."""
        if start == len(batches):
            return iter(())
        send, sizes = self.hardware.send, list(map(len, batches))
        shards = [self.hardware.ranks.shard(size) for size in sizes[start:]]

        def ours(parts: Any) -> list[Tensor]:
            return [part[shard.rows] for part, shard in zip(parts[start:], shards, strict=True)]

        def sent(parts: list[Tensor]) -> tuple[Tensor, ...]:
            return send(torch.cat(parts)).split(list(map(len, parts)))

        draws = ours(self.feed.draw(torch.cat(batches), self.recipe.seed, epoch).split(sizes))
        mixes: Iterable[Mix | None] = [None] * len(shards)
        if dpl := self.objective.dpl:
            mixing = seeded(self.recipe.seed, "mixing", epoch)
            lams, pairings = zip(*(dpl.draw(size, mixing) for size in sizes), strict=True)
            places = (epoch + torch.arange(len(sizes)) / len(sizes)) / self.recipe.epochs
            mixed = torch.stack(lams).where(places < 1 - self.recipe.schedule.unmixed, 1)
            pairs = ours(pairings)
            if self.hardware.ranks.count > 1:  # pairs stay within a rank
                pairs = [part.argsort() for part in pairs]
            mixes = map(Mix, send(mixed[start:]), sent(pairs))
        # A graph would freeze a Python number at the value that it was recorded with.
        rates = send(torch.tensor(scales)) if isinstance(self.update, GraphedStep) else scales
        samples = self.feed.batches(ours(batches), torch.cat(draws), epoch)
        columns: list[Any] = [samples, sent(ours(batches)), sent(draws), mixes, rates[start:]]
        if self.hardware.ranks.count > 1:
            columns.append(shards)
        return zip(*columns, strict=True)


def _require_finite(value: Tensor, what: str, epoch: int) -> None:
    if not math.isfinite(number := value.item()):
        raise DivergedError(
            f"{what} became {'NaN' if math.isnan(number) else 'infinite'} in epoch {epoch + 1}, so "
            "training stopped. Lower optimizer.learning_rate, or set optimizer.clip_norm or "
            "schedule.warmup_epochs"
        )
