"""A model made ready to train on one split: built, started from the data, and given a trainer."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from twofold.classifier.calibration import fit_temperature
from twofold.classifier.classifier import Classifier
from twofold.classifier.description import Description, Temperature
from twofold.commands.build import attachments_of, build_objective, choose_preprocessing
from twofold.commands.deadline import epochs_until
from twofold.commands.run_data import RunData
from twofold.data.workers import peek, peek_by_class
from twofold.methods.criterion import BalancedCrossEntropy
from twofold.methods.outputs import all_logits
from twofold.models.compact import Whitening
from twofold.recipes.recipe import Recipe
from twofold.training.feed import CachedFeed, Feed
from twofold.training.hardware import Hardware
from twofold.training.head import fit_head_
from twofold.training.loop import Trainer
from twofold.training.plan import Plan
from twofold.training.ranks import ALONE, Ranks


class Learner:
    """`recipe` has what building the model settled. `trainer` is there after `prepare`."""

    trainer: Trainer

    def __init__(
        self, data: RunData, split: str, recipe: Recipe, hardware: Hardware, ranks: Ranks = ALONE
    ) -> None:
        self.data, self.store, self.hardware, self.ranks = data, data.stores[split], hardware, ranks
        self.held_back = data.held_back if split == "train" else []
        self.labels = torch.tensor(data.labels[split])
        self.objective, self.front, self.recipe = build_objective(recipe, len(data.classes))
        description = Description(
            architecture=recipe.model,
            attachments=attachments_of(self.recipe),
            classes=tuple(data.classes),
            preprocessing=choose_preprocessing(recipe, self.store),
            sound=recipe.sound,
        )
        self.classifier = Classifier(self.objective.model, description, hardware)

    def prepare(self, deadline: float | None = None) -> None:
        """Do the work that comes before the first step. With a `deadline` on the monotonic clock,
        set the epochs so that the whole run ends about then."""
        recipe, hardware = self.recipe, self.hardware
        feed = Feed(self.store, self.classifier.batcher, recipe.augment, hardware)
        self.whiten_(feed)
        if recipe.balance:
            frequencies = hardware.send(self.labels.bincount() / len(self.labels))
            self.objective.criterion = BalancedCrossEntropy(recipe.label_smoothing, frequencies)
        if self.front and recipe.tune.views:
            feed = CachedFeed(feed, self.front, recipe.tune.views, recipe.seed, self.data.memory)
            self.objective.run = self.front.resume
        plan = Plan(self.labels, recipe, self.held_back)
        fits = recipe.tune.fit_head and recipe.pretrained
        unseen = self._fit_head(feed, plan.first_rows) if fits else None
        if deadline is not None:
            brief = Plan(self.labels, replace(recipe, compile="never"))
            trial = Trainer(self.objective, feed, brief, self.front)
            self.recipe = recipe.stretched(
                self.ranks.first(
                    lambda: epochs_until(
                        deadline, trial, self.classifier, self.data, self.ranks.count
                    )
                )
            )
            plan = Plan(self.labels, self.recipe, self.held_back)
        self.trainer = Trainer(self.objective, feed, plan, self.front, self.ranks)
        if unseen:
            self.trainer.margins.settle_(*map(hardware.send, unseen))

    def whiten_(self, feed: Feed) -> None:
        for layer in self.objective.model.modules():
            if isinstance(layer, Whitening):
                count = max((1 << 19) // math.prod(self.recipe.decoder.input_shape[1:]), 8)
                rows = torch.tensor(peek(range(len(self.labels)), count))
                layer.fit_(next(feed.look(rows, count)))

    def calibrate(self) -> Temperature | None:
        """Fit a temperature to the model as it is now, on samples that it has not learned from."""
        data, rows, resume = self.data, self.held_back, self.objective.run
        if not (rows or data.calibrates_on_validation):
            return None
        store = self.store.subset(rows) if rows else data.stores["validation"]
        labels = self.labels[rows].tolist() if rows else data.labels["validation"]
        if rows and resume and self.classifier.decoder.view_count == 1:
            self.objective.eval()
            stored = self.trainer.feed.look(torch.tensor(rows), self.recipe.batch_size)
            with torch.no_grad(), self.hardware.autocast():
                logits = torch.cat([all_logits(resume(outputs))[0] for outputs in stored])
            found = logits.float().softmax(1).cpu().numpy()
        else:
            ours = store.subset(self.ranks.part(len(store))).arrays(self.hardware.ahead)
            own = list(self.classifier.probabilities(ours, calibrated=False))
            parts = self.ranks.gather(own, soon=True)
            found = np.stack([row for part in parts for row in part])
        value = fit_temperature(found, labels, self.recipe.label_smoothing)
        return Temperature(value=value, count=len(labels), split="train" if rows else "validation")

    def _fit_head(self, feed: Feed, among: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
        """Returns the rows that it was fitted to, their labels, and their leave-one-out logits."""
        each = max(4000 // len(self.data.classes), 10)
        rows = among[torch.cat(peek_by_class(self.labels[among], each))]
        model, size = self.objective.model.eval(), self.recipe.batch_size
        run, labels = self.objective.run or model, self.labels[rows]
        with self.hardware.autocast():
            logits = fit_head_(model, run, feed.look(rows, size), labels)
        return None if logits is None else (rows, labels, logits)
