"""Fitting a linear head to a frozen network's features, which also cross-validates it."""

import math
import time
from dataclasses import replace

import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier
from twofold.classifier.description import Description, Temperature
from twofold.console import say
from twofold.data.dataset import Dataset
from twofold.data.overlaps import score_remarks
from twofold.device.hardware import Hardware
from twofold.features.encoder import LinearModel
from twofold.features.ridge import ridge
from twofold.models.catalogue import find_architecture
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded_globally
from twofold.tasks.score import Answers, Evaluation
from twofold.training.log import Log
from twofold.training.summary import describe_run

USUAL_TEMPERATURE, TEMPERATURE_SPREAD = 0.6, 0.4
WRONG_LABEL_ODDS = 30
"""A label is called likely wrong if another class is so many times as probable."""


def fit_closed_form(
    stage: str, dataset: Dataset, recipe: Recipe, hardware: Hardware, log: Log
) -> Classifier:
    assert recipe.features
    started, split, task = time.perf_counter(), dataset.splits[stage], dataset.task
    architecture, description = find_architecture(recipe.model), Description.of(recipe, task)
    # With pretrained weights, the seed would only draw a classifier that is not used.
    with seeded_globally(0 if recipe.pretrained else recipe.seed, "weights"):
        model = description.build(recipe.model, recipe.modality.input_shape, recipe.pretrained)
    assert isinstance(model, LinearModel)
    weights = architecture.weights if recipe.pretrained else None
    preprocessor = recipe.modality.fit_preprocessor(split.store, weights)
    classifier = Classifier(model, preprocessor, description, hardware)
    if stage == "train":
        for topic, text in describe_run(recipe, dataset, classifier).items():
            say(f"{topic}: {text}")
    name = None if architecture.is_own else recipe.model  # a user's code may have changed
    features = model.standardise_(model.encoder.encode(split.store, preprocessor, hardware, name))
    hardware.ranks.gather(None)  # wait, with patience, for ranks whose caches held less

    folds = dataset.folds(stage)
    rows = _answerable(folds, task.strata(split.targets))
    goals = task.regression_goals(split.targets, recipe.balance)
    head = ridge(features, *goals, recipe.features.ridge, folds if rows else None)
    model.head.load_state_dict({"weight": head.weight, "bias": head.bias})
    log.margins = torch.zeros(len(split)), torch.full((len(split),), -1)
    log.temperature = log.cross_validation = None
    if rows:
        _learn_from_folds(head.left_out[rows], rows, stage, dataset, log)
    classifier = classifier.calibrated(log.temperature)

    criterion = task.criterion(split.targets, 0, balance=False)
    loss = criterion((features @ head.weight.float().T + head.bias.float()), split.targets)
    entry = {"epoch": 1, "loss": loss.item(), "train_seconds": time.perf_counter() - started}
    if stage == "refit":
        entry["refit"] = True
    elif "validation" in dataset.splits:
        log.validation = classifier.evaluate(dataset.splits["validation"])
        entry["validation_accuracy"] = log.validation.score.accuracy
    log.history.append(entry)
    return classifier


def _answerable(folds: Tensor, strata: Tensor) -> list[int]:
    """The rows whose class the other folds have too, beside some other class. There are none unless
    they cover two classes, since a score of one class rewards always giving that answer."""
    is_answerable = torch.zeros(len(folds), dtype=torch.bool)
    for fold in folds.unique():
        if len(learned := strata[folds != fold].unique()) > 1:
            is_answerable |= (folds == fold) & torch.isin(strata, learned)
    return is_answerable.nonzero()[:, 0].tolist() if len(strata[is_answerable].unique()) > 1 else []


def _learn_from_folds(
    logits: Tensor, rows: list[int], stage: str, dataset: Dataset, log: Log
) -> None:
    """The same answers give the temperature, the score and the doubtful labels."""
    assert log.margins
    task, targets = dataset.task, dataset.splits[stage].targets[rows]
    found = task.activate(logits).numpy()
    value = task.fit_temperature(found, targets, USUAL_TEMPERATURE, TEMPERATURE_SPREAD)
    log.temperature = Temperature(value=value, count=len(rows), split="cross_validation")
    answers = Answers.of(map(task.answer, task.tempered(found, value), targets.tolist()))
    remarks = score_remarks(dataset.table, dataset.copies) | {"in_validation": 0}
    score = task.score(answers, split="cross_validation", trained_on=0, **remarks)
    log.cross_validation = Evaluation(replace(score, chose="the temperature"), answers)
    log.cross_validated_rows = rows
    margins, rivals = task.margins(logits / value, targets)
    log.margins[0][rows], log.margins[1][rows] = margins + math.log(WRONG_LABEL_ODDS), rivals
