"""What the user asked for, which `resolve` makes a recipe of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from twofold.errors import InputError, require, require_choice
from twofold.media import TABLES
from twofold.media.defaults import Effort
from twofold.models.own import OwnModel
from twofold.recipes.recipe import Recipe, as_recipe
from twofold.storage import StrPath


@dataclass(frozen=True)
class Request:
    recipe: StrPath | Recipe = "auto"
    settings: Mapping[str, Any] = field(default_factory=dict)
    effort: Any = None
    minutes: float | None = None
    variant: Mapping[str, Any] = field(default_factory=dict)
    """The settings in which one arm of a study differs. `auto` does not choose around these."""
    test_curve: bool = False
    """Score the test split along the way, as often as takes a tenth of the time."""
    keep_copies_together: bool = True

    def __post_init__(self) -> None:
        minutes = self.minutes
        require_choice("effort", self.effort or "normal", get_args(Effort))
        require(minutes is None or 0 < minutes < math.inf, "minutes", minutes, "above 0")
        if self.effort and not self.is_auto:
            raise InputError(
                "--effort is for the auto recipe; give another one --epochs or --minutes"
            )
        if minutes and "epochs" in self.settings:
            raise InputError("--minutes sets the epochs; give one or the other")

    @classmethod
    def of(
        cls,
        recipe: StrPath | Recipe,
        settings: Mapping[str, Any] | None,
        effort: str | None = None,
        minutes: float | None = None,
        **named: Any,
    ) -> "Request":
        """`named` are the settings that have an option of their own. None leaves one unset."""
        keys = {name: f"data.{name}" for name in ("per_class", "validation", "label_column")}
        given = dict(settings or {})
        given |= {keys.get(name, name): value for name, value in named.items() if value is not None}
        if not isinstance(given.get("model", ""), str):
            given["model"] = OwnModel(given["model"])
        return cls(recipe, given, effort, minutes)

    @property
    def is_auto(self) -> bool:
        return self.recipe == "auto"

    @property
    def wants_frozen_features(self) -> bool | None:
        """False if it asks for anything that only gradient steps have, and None if it is silent."""
        others = "model", "pretrained", "seed", "precision", "refit", "balance", "data"
        asked = {key.split(".")[0] for key, value in self.settings.items() if value != "plain"}
        if "features" in asked:
            return True
        has_steps = self.variant or self.minutes or asked - {*others, *TABLES.values()}
        return False if has_steps else None

    @property
    def own_model(self) -> OwnModel | None:
        return model if isinstance(model := self.settings.get("model"), OwnModel) else None

    @property
    def given(self) -> dict[str, Any]:
        return {**self.settings, **self.variant}

    @property
    def label_column(self) -> str | None:
        """It is needed before the rest of the recipe, which follows from the data."""
        if "data.label_column" in self.settings or self.is_auto:
            chosen = self.settings.get("data.label_column")
            require(isinstance(chosen, str | None), "data.label_column", chosen, "a name")
            return chosen
        return as_recipe(self.recipe).data.label_column
