"""`fit`: from a dataset and a resolved recipe to a classifier, in memory."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from twofold.classifier.classifier import Classifier
from twofold.classifier.description import Description, Temperature
from twofold.console import Progress, say
from twofold.data.dataset import Dataset, Split
from twofold.device.hardware import Hardware
from twofold.errors import InputError
from twofold.features.ridge import ridge
from twofold.media.items import spread, spread_by_class
from twofold.methods.attach import find_sites, insert_
from twofold.methods.controls import BLENDS, add_gates_
from twofold.methods.front import Back, Front
from twofold.methods.objective import Objective
from twofold.methods.probe import all_logits, probe
from twofold.models.catalogue import build_for, find_architecture, initialise_
from twofold.models.compact import Whitening
from twofold.recipes.duration import MOST_FOR_THE_HEAD
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded_globally
from twofold.tasks.task import Task
from twofold.training.closed_form import fit_closed_form
from twofold.training.feed import Feed, StoredFeed
from twofold.training.log import Log
from twofold.training.loop import Network, Plan, Trainer
from twofold.training.margins import Margins
from twofold.training.summary import describe_run, describe_training

HEAD_PENALTY = 0.5
"""Of the ridge fit at which a pretrained model's new classifier starts."""
TEMPERATURE_SPREAD = 0.12
"""A hundred samples hold only a few mistakes, or none, so this narrow prior keeps the temperature
near the usual one until they say otherwise."""


class Callback:
    """Follows a fit. This one does nothing."""

    @contextmanager
    def training(self, trainer: Trainer, epochs_done: int) -> Iterator[None]:
        """Around all of a trainer's epochs. A refit has a trainer of its own."""
        yield

    def after_step(self, trainer: Trainer, epoch: int, share: float) -> None:
        """`share` is the part of the epoch that the step was."""

    def after_epoch(self, trainer: Trainer, epoch: int) -> None:
        """The epoch's entry is in the history by now."""


def fit(
    dataset: Dataset,
    recipe: Recipe,
    hardware: Hardware | None = None,
    *,
    log: Log | None = None,
    callback: Callback | None = None,
) -> Classifier:
    """Train on the dataset's `train` split, and then anew on `refit` if the recipe says so."""
    hardware = hardware or Hardware.choose(precision=recipe.precision)
    log, callback = log or Log(), callback or Callback()
    with hardware.selected():
        if recipe.refit and len(log.history) < recipe.epochs:
            _fit_stage("train", dataset, recipe, hardware, log, callback)
            gc.collect()  # a trainer is in a cycle, and holds its stored outputs and its graphs
        last = "refit" if recipe.refit else "train"
        return _fit_stage(last, dataset, recipe, hardware, log, callback)


def _fit_stage(
    stage: str, dataset: Dataset, recipe: Recipe, hardware: Hardware, log: Log, callback: Callback
) -> Classifier:
    if recipe.features:
        return fit_closed_form(stage, dataset, recipe, hardware, log)
    split, aside, done = dataset.splits[stage], dataset.calibration_rows, len(log.history)
    network = build_network(recipe, split, dataset.task, hardware)
    if stage == "refit":
        say("Refitting: training again, with the validation split too")
        aside, done = [], done - recipe.epochs
    else:
        for topic, text in describe_run(recipe, dataset, network.classifier).items():
            say(f"{topic}: {text}")
    trainer = start_trainer(network, recipe, split, aside, dataset.memory)
    slow = "; the first step compiles, which can take minutes" if trainer.compiled else ""
    say(f"Training: {describe_training(recipe, hardware)}{slow}")
    with callback.training(trainer, done):
        _train(trainer, dataset, stage, done, log, callback)
    log.margins = trainer.margins.combined()
    return network.classifier.calibrated(log.temperature)


def build_network(recipe: Recipe, split: Split, task: Task, hardware: Hardware) -> Network:
    """The backbone comes first, so that it starts the same under every method."""
    shape, classes, tune = recipe.modality.input_shape, len(task.classes), recipe.tune
    example, pretrained = torch.zeros(2, *shape), recipe.pretrained
    description = Description.of(recipe, task)
    with seeded_globally(recipe.seed, "weights"):
        model = build_for(recipe.model, classes, shape, pretrained)
        if not pretrained:
            initialise_(model, recipe.init)
        trace = probe(model, example)
        sites = find_sites(trace, *recipe.methods)
        attached = insert_(trace, sites, "preserve" if pretrained else "paper")
        if description.attachments.se:
            add_gates_(model, example, description.attachments.se)
    if (outputs := trace.once("").output_shape[1:]) not in ((), (classes,)):
        raise InputError(f"{recipe.model} gives {outputs[0]} logits, for {classes} classes")
    front = Front(trace, tune.frozen) if tune.frozen else None
    back = Back(trace, tune.frozen) if tune.frozen and tune.views else None
    if back and not back.matches_model():
        say(f"The front of {recipe.model} cannot be skipped, so all of it runs at every step")
        back = None
    if not tune.depthwise:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                layer.requires_grad_(False)
    if blend := BLENDS.get(recipe.method):
        attached = attached._replace(dpl=recipe.dpl)
    criterion = task.criterion(hardware.send(split.targets), recipe.label_smoothing, recipe.balance)
    weights = find_architecture(recipe.model).weights if pretrained else None
    preprocessor = recipe.modality.fit_preprocessor(split.store, weights)
    classifier = Classifier(model, preprocessor, description, hardware)
    objective = Objective(back or model, attached, criterion, blend=blend)
    return Network(classifier, objective, front, back)


def start_trainer(
    network: Network, recipe: Recipe, split: Split, calibration_rows: list[int], memory: float
) -> Trainer:
    """Do the work that comes before the first step."""
    classifier, hardware = network.classifier, network.classifier.hardware
    feed = Feed(split.store, classifier.preprocessor, recipe.augment, hardware)
    whiten_(classifier.backbone, feed)
    if recipe.tune.views:
        feed = StoredFeed(feed, network.back, recipe.tune.views, recipe.seed, memory)
    plan = Plan(classifier.task.strata(split.targets), recipe, calibration_rows)
    unseen = None
    if recipe.tune.fit_head and recipe.pretrained:
        unseen = _fit_head_(network, feed, plan, split.targets)
    margins = Margins(classifier.task, len(split), hardware, unseen)
    return Trainer(network, feed, plan, split.targets, margins)


def whiten_(model: nn.Module, feed: Feed) -> None:
    for layer in model.modules():
        if isinstance(layer, Whitening):
            count = max((1 << 19) // math.prod(feed.store.modality.input_shape[1:]), 8)
            rows = torch.tensor(spread(range(len(feed.store)), count))
            layer.fit_(next(feed.view(rows, count)))


@torch.no_grad()
def _fit_head_(
    network: Network, feed: Feed, plan: Plan, targets: Tensor
) -> tuple[Tensor, Tensor, Tensor] | None:
    """Start a pretrained model's new classifier at a closed-form fit. From there a few epochs
    suffice, and early gradients do not distort the features (Kumar et al., arXiv:2202.10054).

    Returns the rows that it was fitted to, their targets, and their leave-one-out logits. A model
    that ends otherwise than in one linear layer is left as it is.
    """
    classifier, model, among = network.classifier, network.objective.model.eval(), plan.first_rows
    classes = len(classifier.classes)
    heads = [m for m in model.modules() if isinstance(m, nn.Linear) and m.out_features == classes]
    heads = [head for head in heads if head.bias is not None]  # a DPM's layers have none
    if not heads:
        return None
    each = max(MOST_FOR_THE_HEAD // classes, 10)
    rows, head = among[torch.cat(spread_by_class(plan.strata[among], each))], heads[-1]
    seen: list[Tensor] = []
    with (
        classifier.hardware.autocast(),
        head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().cpu())),
    ):
        for batch in feed.view(rows, plan.recipe.batch_size):
            model(batch)
    features = torch.cat(seen).double() if seen else torch.empty(0)
    if features.shape != (len(rows), head.in_features):
        return None
    goals = classifier.task.regression_goals(targets[rows], balance=True)
    weight, bias, logits = ridge(features, *goals, HEAD_PENALTY)
    head.weight.copy_(weight)
    head.bias.copy_(bias)
    return rows, targets[rows], logits


def _train(
    trainer: Trainer, dataset: Dataset, stage: str, done: int, log: Log, callback: Callback
) -> None:
    epochs = trainer.recipe.epochs
    with Progress(f"Epoch {done + 1}/{epochs}", epochs, done) as progress:

        def after_step(share: float) -> None:
            progress.advance(share)
            callback.after_step(trainer, epoch, share)

        for epoch in range(done, epochs):
            entry = trainer.epoch(epoch, after_step)
            if stage == "refit":
                entry["refit"] = True
            else:
                entry |= _calibrate_and_score(trainer, dataset, epoch + 1, log)
            figures = f"loss {entry['loss']:.4f}"
            if "validation_accuracy" in entry:
                figures += f", validation {entry['validation_accuracy']:.1%}"
            progress.text = f"Epoch {min(epoch + 2, epochs)}/{epochs}, {figures}"
            log.history.append(entry)
            callback.after_epoch(trainer, epoch)
        progress.line()


def _calibrate_and_score(
    trainer: Trainer, dataset: Dataset, done: int, log: Log
) -> dict[str, float]:
    """Each, if it is time to after so many epochs. Returns figures for the history."""
    recipe, is_last, figures = trainer.recipe, done == trainer.recipe.epochs, {}
    if done == trainer.plan.calibration_epoch:
        log.temperature = _calibrate(trainer, dataset)
    is_due = {
        "validation": is_last or done % recipe.validate_every == 0,
        "test": not is_last and recipe.test_every and done % recipe.test_every == 0,
    }
    for name in is_due:
        if is_due[name] and name in dataset.splits:
            classifier = trainer.network.classifier.calibrated(log.temperature)
            evaluation = classifier.evaluate(dataset.splits[name])
            figures[f"{name}_accuracy"] = evaluation.score.accuracy
            if is_last:
                log.validation = evaluation
    return figures


def usual_temperature(smoothing: float) -> float:
    """Label smoothing leaves a model about this much too modest."""
    return min(0.4 + smoothing, 1) if smoothing else 1.0


def _calibrate(trainer: Trainer, dataset: Dataset) -> Temperature | None:
    """Fit a temperature to the model as it is now, on samples that it has not learned from."""
    rows, recipe = dataset.calibration_rows, trainer.recipe
    classifier, back = trainer.network.classifier, trainer.network.back
    if not (rows or dataset.calibrates_on_validation):
        return None
    split = dataset.splits["train"].subset(rows) if rows else dataset.splits["validation"]
    if rows and back and recipe.modality.view_count == 1:
        stored = trainer.feed.view(torch.tensor(rows), recipe.batch_size)
        with torch.no_grad(), classifier.hardware.autocast():
            logits = torch.cat([all_logits(back.eval()(outputs))[0] for outputs in stored])
        found = classifier.task.activate(logits.float()).cpu().numpy()
    else:
        found = np.stack(classifier.map_probabilities(split, lambda scores, _: scores))
    usual = usual_temperature(recipe.label_smoothing)
    value = classifier.task.fit_temperature(found, split.targets, usual, TEMPERATURE_SPREAD)
    return Temperature(value=value, count=len(split), split="train" if rows else "validation")
