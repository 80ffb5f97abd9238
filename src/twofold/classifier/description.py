"""What a model is, apart from its weights and its preprocessing. `model.json` holds it."""

from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor, nn

from twofold.errors import require_choice, require_positive
from twofold.features.encoder import Encoder, LinearModel
from twofold.methods.attach import attach_
from twofold.methods.controls import SE, add_gates_
from twofold.methods.dpl import DPL
from twofold.methods.dpm import DPM
from twofold.models.catalogue import build_for
from twofold.recipes.recipe import Recipe
from twofold.storage import FORMAT_VERSION, STRICT
from twofold.tasks import TASKS
from twofold.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class Attachments:
    dpl: DPL | None = None
    dpm: DPM | None = None
    se: SE | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> "Attachments":
        """What the recipe's method leaves in the model."""
        (dpl, dpm), gates = recipe.methods, SE(units=recipe.dpm.units, preserve=recipe.pretrained)
        return cls(dpl=dpl, dpm=dpm, se=gates if recipe.uses("se") else None)

    def add_layers_(self, model: nn.Module, example: Tensor) -> None:
        """With weights still to be loaded. DPL has none."""
        if self.dpm:
            attach_(model, example, dpm=self.dpm)
        if self.se:
            add_gates_(model, example, self.se)


@dataclass(frozen=True, kw_only=True)
class Temperature:
    """What calibrates the probabilities."""

    value: float
    count: int
    """Of the samples that it was fitted to."""
    split: Literal["train", "validation", "cross_validation"]
    """Where those came from. No training sample was answered by a model that had learned it."""

    def __post_init__(self) -> None:
        require_positive(self, "value")


@dataclass(frozen=True, kw_only=True)
class Description:
    __pydantic_config__ = STRICT

    format_version: int = FORMAT_VERSION
    architecture: str
    attachments: Attachments = field(default_factory=Attachments)
    classes: tuple[str, ...]
    task: str | None = None
    """None for the first of `TASKS`."""
    feature_layers: tuple[str, ...] | None = None
    """If the model is a linear head on a frozen network, the layers that it reads."""
    temperature: Temperature | None = None

    def __post_init__(self) -> None:
        if self.task is not None:
            require_choice("task", self.task, TASKS)

    @classmethod
    def of(cls, recipe: Recipe, task: Task) -> "Description":
        _, *others = TASKS
        name = next((name for name in others if TASKS[name] is type(task)), None)
        return cls(
            architecture=recipe.model,
            attachments=Attachments.of(recipe),
            classes=task.classes,
            task=name,
            feature_layers=recipe.features.layers if recipe.features else None,
        )

    def build(self, name: str, shape: tuple[int, ...], pretrained: bool = False) -> nn.Module:
        """The model, with weights still to be fitted or loaded. `name` is the architecture's."""
        if layers := self.feature_layers:  # the network is the same for any number of classes
            encoder = Encoder(build_for(name, 2, shape, pretrained), layers, shape)
            return LinearModel(encoder, len(self.classes))
        model = build_for(name, len(self.classes), shape, pretrained)
        self.attachments.add_layers_(model, torch.zeros(2, *shape))
        return model

    def build_task(self) -> Task:
        return TASKS[self.task or next(iter(TASKS))](self.classes)
