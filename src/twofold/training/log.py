"""What a fit finds besides its classifier."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from twofold.classifier.description import Temperature
from twofold.tasks.score import Evaluation


@dataclass
class Log:
    """What `fit` has found so far. Given one that is not empty, it goes on from there."""

    history: list[dict[str, Any]] = field(default_factory=list)
    temperature: Temperature | None = None
    validation: Evaluation | None = None
    """Of the last epoch before any refit, and None until then."""
    cross_validation: Evaluation | None = None
    cross_validated_rows: list[int] = field(default_factory=list)
    """The rows of the training split that its answers are for."""
    margins: tuple[Tensor, Tensor] | None = None
    """For each training sample, a figure that is below 0 if its label is likely wrong, and the
    class that may be right."""
