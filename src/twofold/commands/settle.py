"""From what the user asked for to a recipe that holds every setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import torch

from twofold.commands.run_data import RunData
from twofold.console import say
from twofold.data.images import Framing
from twofold.data.sounds import Sound
from twofold.data.table import Table
from twofold.errors import InputError, require, require_choice
from twofold.models.architecture import Architecture
from twofold.models.catalogue import ARCHITECTURES, find_architecture
from twofold.paths import StrPath
from twofold.recipes.auto import Choice, Effort
from twofold.recipes.files import load_recipe, with_settings
from twofold.recipes.profile import find_levels, profile
from twofold.recipes.recipe import Recipe
from twofold.training.hardware import Hardware

_FIXED = (
    *("model", "epochs", "pretrained", "data.per_class", "data.holdout", "data.validation"),
    *("input.planes", "input.partial_reading"),
)


@dataclass(frozen=True)
class Request:
    """The options that decide a run's recipe."""

    recipe: StrPath | Recipe = "auto"
    settings: Mapping[str, Any] = field(default_factory=dict)
    effort: Any = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        minutes = self.minutes
        require_choice("effort", self.effort or "normal", get_args(Effort))
        require(minutes is None or 0 < minutes < math.inf, "minutes", minutes, "above 0")
        if isinstance(self.settings.get("model"), torch.nn.Module):
            raise InputError("model must be a name; for your own module, use twofold.attach_")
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
        given = {keys.get(name, name): value for name, value in named.items() if value is not None}
        return cls(recipe, {**(settings or {}), **given}, effort, minutes)

    @property
    def is_auto(self) -> bool:
        return self.recipe == "auto"

    @property
    def label_column(self) -> str | None:
        """It is needed before the rest of the recipe, which follows from the data."""
        if "data.label_column" in self.settings or self.is_auto:
            chosen = self.settings.get("data.label_column")
            require(isinstance(chosen, str | None), "data.label_column", chosen, "a name")
            return chosen
        return _as_recipe(self.recipe).data.label_column

    def resuming(self, saved: Recipe) -> "Request":
        """With what a run took from the data, the clock or its release, and not from a recipe."""
        kept: dict[str, Any] = {"data.label_column": saved.data.label_column}
        kept |= {"data.near_copies": saved.data.near_copies}
        kept |= {"input.partial_reading": saved.input.partial_reading}
        if self.recipe == "dpl-cifar" and saved.input.partial_reading:  # as it was up to 0.4.0
            kept["init"] = saved.init
        if self.minutes:
            kept["epochs"] = saved.epochs
        settings = {key: value for key, value in kept.items() if value is not None}
        return replace(self, settings={**settings, **self.settings}, minutes=None)

    def base(self, table: Table, hardware: Hardware) -> StrPath | Recipe:
        """The recipe that the settings then change. `auto`'s is chosen around what they fix."""
        if not self.is_auto:
            return self.recipe
        settings = {key: value for key, value in self.settings.items() if key in _FIXED}
        fixed = with_settings(Recipe(model="", epochs=1), settings)
        data, on_gpu = profile(table, fixed.data, fixed.input), hardware.device.type == "cuda"
        model, memory = fixed.model or None, hardware.step_memory
        effort: Effort = self.effort or "normal"
        epochs = fixed.epochs if "epochs" in settings else None
        choice = Choice(data, effort, model, epochs, fixed.pretrained, on_gpu, memory)
        if self.minutes and not self.effort:
            return choice.within(60 * self.minutes * hardware.measure_speed())
        return choice.recipe()


def needs_scratch(recipe: Recipe, settings: Mapping[str, Any], data: RunData) -> bool:
    """Whether `auto` should give up its pretrained weights, which learned to ignore mirroring."""
    is_free = recipe.pretrained and not recipe.sound and not {"model", "pretrained"} & set(settings)
    return is_free and data.mirroring.swaps_classes


def choose_views(recipe: Recipe, settings: Mapping[str, Any], data: RunData) -> Recipe:
    """The last of `auto`'s choices, which needs the training samples and their labels."""
    asked = any(key.startswith("augment.") for key in settings) and "tune.views" not in settings
    if asked and recipe.tune.views == 1:  # the first view is never augmented
        recipe = with_settings(recipe, {"tune.views": 2})
    if recipe.input.levels:  # the values are measurements, and their level may be the class
        unchanged = {"augment.colour": 0, "augment.solarize": 0}
        recipe = with_settings(recipe, {k: v for k, v in unchanged.items() if k not in settings})
    if recipe.sound or recipe.tune.views == 1:
        return recipe
    flip = settings.get("augment.flip")
    if flip is None:
        flip = data.mirroring.is_safe
    mirror = flip and not recipe.tune.views  # it would double the time of a large model's answers
    chosen = {"augment.flip": flip, "augment.alternate": flip, "input.mirror": mirror}
    return with_settings(recipe, {k: v for k, v in chosen.items() if k not in settings})


def settle_recipe(base: StrPath | Recipe, settings: Mapping[str, Any], table: Table) -> Recipe:
    """The base recipe with the settings applied, and what the model needs filled in."""
    recipe = with_settings(_as_recipe(base), settings)
    if recipe.refit and not (table.rows("validation") or recipe.data.validation):
        say("There is no validation split to refit on: the run trains on all but the test split")
        recipe = replace(recipe, refit=False)
    if recipe.refit and recipe.data.per_class and table.rows("validation"):
        raise InputError("--refit on the data's own validation split would exceed --per-class")
    architecture = find_architecture(recipe.model)
    if recipe.pretrained and architecture.weights:
        architecture.weights.require_available()
    if table.kind == "sound":
        sound = recipe.sound or Sound()
        channels = architecture.channels_for(sound.channels)
        recipe = replace(recipe, sound=replace(sound, channels=channels))
    elif architecture.takes_sound or recipe.sound:
        asker = recipe.model if architecture.takes_sound else "the recipe"
        raise InputError(f"{asker} takes sound, and the data is images")
    else:
        recipe = replace(recipe, input=_settle_framing(recipe.input, architecture, table))
    clip_norm = recipe.optimizer.clip_norm
    if clip_norm is None and recipe.init != architecture.stable_init:
        clip_norm = architecture.clip_norm
    return replace(
        recipe,
        model=architecture.full_name or recipe.model,
        pretrained=recipe.pretrained and recipe.model not in ARCHITECTURES,
        optimizer=replace(recipe.optimizer, clip_norm=clip_norm),
    )


def _as_recipe(given: StrPath | Recipe) -> Recipe:
    return given if isinstance(given, Recipe) else load_recipe(given)


def _settle_framing(given: Framing, architecture: Architecture, table: Table) -> Framing:
    return replace(
        given,
        levels=given.levels or (None if given.partial_reading else find_levels(table, given)),
        size=given.size or architecture.size,
        channels=given.channels or architecture.channels,
        short_side=given.short_side or (None if given.size else architecture.short_side),
        interpolation=given.interpolation or architecture.interpolation,
    )
