"""What `train` does before the first step: settle the recipe, and build the model."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from twofold.data.batches import Preprocessing
from twofold.data.images import Framing
from twofold.data.sounds import Sound
from twofold.data.store import Store
from twofold.data.table import Table
from twofold.errors import InputError
from twofold.methods.attach import attach_
from twofold.methods.objective import Objective
from twofold.models.architecture import Architecture
from twofold.models.catalogue import ARCHITECTURES, create_model, find_architecture, he_initialise_
from twofold.recipes.auto import choose_recipe
from twofold.recipes.files import load_recipe, with_settings
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded_globally
from twofold.storage import StrPath


def settle_recipe(base: StrPath | Recipe, settings: Mapping[str, Any], table: Table) -> Recipe:
    """The base recipe with the settings applied, and what the model needs filled in."""
    if base == "auto":
        base = choose_recipe(table, settings.get("model"), settings.get("pretrained", True))
    recipe = with_settings(base if isinstance(base, Recipe) else load_recipe(base), settings)
    architecture = find_architecture(recipe.model)
    if table.kind == "sound":
        channels = 3 if recipe.model.startswith("torchvision/") else 1
        default = Sound(front_end="spectrogram" if architecture.takes_sound else "log-mel")
        recipe = replace(recipe, sound=replace(recipe.sound or default, channels=channels))
    elif architecture.takes_sound or recipe.sound:
        asker = recipe.model if architecture.takes_sound else "the recipe"
        raise InputError(f"{asker} takes sound, and the data is images")
    else:
        recipe = replace(recipe, input=_settle_framing(recipe.input, architecture))
    clip_norm = recipe.optimizer.clip_norm or architecture.clip_norm
    return replace(
        recipe,
        model=architecture.full_name or recipe.model,
        pretrained=recipe.pretrained and recipe.model not in ARCHITECTURES,
        optimizer=replace(recipe.optimizer, clip_norm=clip_norm),
    )


def _settle_framing(given: Framing, architecture: Architecture) -> Framing:
    return replace(
        given,
        size=given.size or architecture.size,
        channels=given.channels or architecture.channels,
        short_side=given.short_side or (None if given.size else architecture.short_side),
        interpolation=given.interpolation or architecture.interpolation,
    )


def build_objective(recipe: Recipe, classes: int) -> Objective:
    """The backbone comes first, so that it starts the same under every method."""
    shape, pretrained = recipe.decoder.input_shape, recipe.pretrained
    with seeded_globally(recipe.seed, "weights"):
        model = create_model(recipe.model, classes, channels=shape[0], pretrained=pretrained)
        if recipe.init == "he" and not pretrained:
            he_initialise_(model)
        return attach_(
            model,
            torch.zeros(2, *shape),
            dpl=recipe.uses("dpl") and recipe.dpl,
            dpm=recipe.uses("dpm") and recipe.dpm,
            init="preserve" if pretrained else "paper",
        )


def choose_preprocessing(recipe: Recipe, store: Store) -> Preprocessing | None:
    """Standardise as the pretrained weights expect, or else by the training images."""
    if recipe.sound:
        return None
    weights = find_architecture(recipe.model).weights
    if not (recipe.pretrained and weights):
        return Preprocessing.measure(store, recipe.input)
    mean, std = weights.mean, weights.std
    if recipe.input.channels != len(mean):
        mean, std = ((fmean(values),) * recipe.input.input_shape[0] for values in (mean, std))
    return Preprocessing(framing=recipe.input, mean=mean, std=std)
