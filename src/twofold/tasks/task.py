"""What the rest of twofold asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from twofold.methods.criterion import Criterion
from twofold.tasks.score import Answer, Answers, Score

Probabilities = NDArray[np.float32]
Values = TypeVar("Values", Probabilities, Tensor)


@dataclass(frozen=True)
class Task(ABC):
    """A label is text from the data. A target is its form in a tensor, with one row a sample."""

    classes: tuple[str, ...]
    """The names of the model's outputs."""

    # Targets

    @classmethod
    @abstractmethod
    def accepts(cls, labels: Sequence[str]) -> bool: ...

    @classmethod
    @abstractmethod
    def of(cls, labels: Sequence[str]) -> Self: ...

    @abstractmethod
    def targets(self, labels: Iterable[str]) -> Tensor:
        """Refuses a label that the model cannot answer."""

    @abstractmethod
    def labels(self, targets: Tensor) -> list[str]: ...

    @abstractmethod
    def strata(self, targets: Tensor) -> Tensor:
        """One of the classes' numbers for each sample, by which samples are drawn and shown."""

    # Training

    @abstractmethod
    def criterion(self, targets: Tensor, smoothing: float, balance: bool) -> Criterion:
        """The loss, for these training targets, which are on the model's device."""

    @abstractmethod
    def regression_goals(self, targets: Tensor, balance: bool) -> tuple[Tensor, Tensor]:
        """The logits that a least-squares fit aims at, and each sample's weight in it."""

    @abstractmethod
    def margins(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """How far each target leads what else might be answered, and which class that is."""

    # Answering

    @abstractmethod
    def activate(self, logits: Tensor) -> Tensor:
        """Probabilities along the last axis."""

    @abstractmethod
    def tempered(self, probabilities: Values, temperature: float) -> Values: ...

    @abstractmethod
    def fit_temperature(
        self, found: Probabilities, targets: Tensor, usual: float, spread: float
    ) -> float:
        """The most probable one, if its logarithm lies about that of `usual` by `spread`."""

    @abstractmethod
    def leads(self, probabilities: Probabilities) -> NDArray[Any]:
        """How far each sample is from getting another answer."""

    @abstractmethod
    def decide(self, probabilities: Probabilities) -> tuple[str, float]:
        """One sample's label, and the confidence in it."""

    # Scoring

    @abstractmethod
    def answer(self, probabilities: Probabilities, target: Any) -> Answer:
        """What a score needs to keep of one sample."""

    @abstractmethod
    def score(self, answers: Answers, **facts: Any) -> Score:
        """`facts` are the fields of `Score` that the answers do not give."""
