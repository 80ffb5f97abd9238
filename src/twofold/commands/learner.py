"""A model made ready to train on one split: built, started from the data, and given a trainer."""

import math
from dataclasses import replace

import torch

from twofold.classifier.classifier import Classifier
from twofold.classifier.description import Attachments, Description
from twofold.commands.build import build_objective, choose_preprocessing
from twofold.commands.deadline import epochs_until
from twofold.commands.run_data import RunData
from twofold.data.workers import peek, peek_by_class
from twofold.methods.criterion import BalancedCrossEntropy
from twofold.models.compact import Whitening
from twofold.recipes.recipe import Recipe
from twofold.training.feed import CachedFeed, Feed
from twofold.training.hardware import Hardware
from twofold.training.head import fit_head_
from twofold.training.loop import Trainer


class Learner:
    """`recipe` has what building the model settled. `trainer` is there after `prepare`."""

    trainer: Trainer

    def __init__(self, data: RunData, split: str, recipe: Recipe, hardware: Hardware) -> None:
        self.data, self.store, self.hardware = data, data.stores[split], hardware
        self.labels = torch.tensor(data.labels[split])
        self.objective, self.front, self.recipe = build_objective(recipe, len(data.classes))
        description = Description(
            architecture=recipe.model,
            attachments=Attachments(dpl=self.objective.dpl, dpm=self.objective.dpm),
            classes=tuple(data.classes),
            preprocessing=choose_preprocessing(recipe, self.store),
            sound=recipe.sound,
        )
        self.classifier = Classifier(self.objective.model, description, hardware)

    def prepare(self, deadline: float | None = None) -> None:
        """Do the work that comes before the first step. With a `deadline` on the monotonic clock,
        set the epochs so that the whole run ends about then."""
        recipe, model, hardware = self.recipe, self.objective.model, self.hardware
        feed = Feed(self.store, self.classifier.batcher, recipe.augment, hardware)
        for layer in model.modules():
            if isinstance(layer, Whitening):
                count = max((1 << 19) // math.prod(recipe.decoder.input_shape[1:]), 8)
                rows = torch.tensor(peek(range(len(self.labels)), count))
                layer.fit_(next(feed.look(rows, count)))
        if recipe.balance:
            frequencies = hardware.send(self.labels.bincount() / len(self.labels))
            self.objective.criterion = BalancedCrossEntropy(recipe.label_smoothing, frequencies)
        if self.front and recipe.tune.views:
            feed = CachedFeed(feed, self.front, recipe.tune.views, recipe.seed, self.data.memory)
            self.objective.run = self.front.resume
        if recipe.tune.fit_head and recipe.pretrained:
            self._fit_head(feed)
        if deadline is not None:
            uncompiled = replace(recipe, compile="never")
            trial = Trainer(self.objective, feed, self.labels, uncompiled, self.front)
            self.recipe = recipe.stretched(
                epochs_until(deadline, trial, self.classifier, self.data)
            )
        self.trainer = Trainer(self.objective, feed, self.labels, self.recipe, self.front)

    def _fit_head(self, feed: Feed) -> None:
        each = max(4000 // len(self.data.classes), 10)
        rows = torch.cat(peek_by_class(self.labels, each))
        model, size = self.objective.model.eval(), self.recipe.batch_size
        with self.hardware.autocast():
            fit_head_(model, self.objective.run or model, feed.look(rows, size), self.labels[rows])
