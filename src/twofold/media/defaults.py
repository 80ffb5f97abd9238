"""A modality's part in the `auto` recipe. Choices are recipe settings, by their dotted keys."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from twofold.errors import InputError
from twofold.models.architecture import Architecture
from twofold.models.catalogue import examine_model, find_architecture
from twofold.models.cost import Cost, measure_cost

Effort = Literal["quick", "normal", "best"]
Settings = Mapping[str, Any]

PRETRAINED = "timm/convnext_tiny.fb_in22k"
"""By Meta, under the Apache 2.0 licence."""


@dataclass(frozen=True)
class Goal:
    """What `auto` chooses for."""

    count: int
    """About how many samples will be trained on."""
    effort: Effort
    pretrained: bool
    on_gpu: bool

    @property
    def thousands(self) -> float:
        """Of samples, as far as more of them earn a run more time."""
        return min(self.count / 1000, 9)


@dataclass(frozen=True)
class Backbone:
    name: str
    is_users_choice: bool

    @cached_property
    def architecture(self) -> Architecture:
        return find_architecture(self.name)

    def cost(self, shape: tuple[int, ...]) -> Cost:
        shape = self.architecture.channels_for(shape[0]), *shape[1:]
        try:
            return examine_model(self.name, 2, shape, measure_cost)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{self.name} does not take this data, as {shape[1]}x{shape[2]} ({error}); "
                "choose another model, or set the input's size"
            ) from error


class Defaults(ABC):
    """Made from a look at some samples of every class."""

    @abstractmethod
    def model(self, goal: Goal) -> str: ...

    @property
    def is_enlarged(self) -> bool:
        """Whether the samples have much less detail than pretrained weights expect."""
        return False

    @property
    def most_views(self) -> int:
        """Fixed views of each sample that are worth storing. 0 asks for fresh ones at each step."""
        return 4

    @abstractmethod
    def for_fine_tuning(self, goal: Goal, backbone: Backbone, views: int) -> Settings:
        """The input and its augmentation."""

    @abstractmethod
    def for_scratch(self, goal: Goal, backbone: Backbone) -> tuple[Settings, float]:
        """The input; and the trillions of multiply-accumulates of forward passes that a CPU is to
        spend on each member of an ensemble."""

    @abstractmethod
    def scratch_augmentation(self, backbone: Backbone, epochs: int) -> Settings: ...


class Invariances:
    """What the training samples show about which changes keep a sample's class."""

    def against_pretraining(self) -> str | None:
        """Why pretrained weights would not see the difference between the classes, if so."""
        return None

    def settings(self, views: int, given: Settings) -> Settings:
        """For a run on so many stored views. What the user has `given` wins over these."""
        return {}


def in_table(table: str, **values: Any) -> dict[str, Any]:
    return {f"{table}.{key}": value for key, value in values.items()}
