"""A second task, which `test_architecture.py` adds to a copy of the package. A label such as `a&b`
has both classes, so a target is a row of zeros and ones."""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from twofold.tasks.score import Score
from twofold.tasks.task import Task


class Pairs(Task):
    @classmethod
    def accepts(cls, labels):
        return any("&" in label for label in labels)

    @classmethod
    def of(cls, labels):
        return cls(tuple(sorted({part for label in labels for part in label.split("&")})))

    def targets(self, labels):
        return torch.tensor(
            [[c in label.split("&") for c in self.classes] for label in labels]
        ).float()

    def labels(self, targets):
        return [self.decide(row)[0] for row in targets.numpy()]

    def strata(self, targets):
        return targets.argmax(1)

    def criterion(self, targets, smoothing, balance):
        return binary_cross_entropy_with_logits

    def regression_goals(self, targets, balance):
        return 6 * targets - 3, torch.ones(len(targets))

    def margins(self, logits, targets):
        return (logits * (2 * targets - 1)).float().min(1)

    def activate(self, logits):
        return logits.sigmoid()

    def tempered(self, probabilities, temperature):
        return probabilities

    def fit_temperature(self, found, targets, usual, spread):
        return 1.0

    def leads(self, probabilities):
        return np.abs(2 * probabilities - 1).min(1)

    def decide(self, probabilities):
        names = np.array(self.classes)[probabilities > 0.5]
        return "&".join(names), float(np.maximum(probabilities, 1 - probabilities).min())

    def answer(self, probabilities, target):
        is_wrong = int(((probabilities > 0.5) != np.array(target, bool)).any())
        return 0, is_wrong, self.decide(probabilities)[1], is_wrong

    def score(self, answers, **facts):
        return Score(float(answers.are_right.mean()), len(answers.labels), **facts)
