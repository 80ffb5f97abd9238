"""What `train` does before the first step: settle the recipe, build the model, decode the data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from twofold.console import Progress
from twofold.data.images import Decoded, Framing, decode
from twofold.data.sources import StrPath
from twofold.data.table import Sample, Table, class_indices
from twofold.errors import InputError
from twofold.methods.attach import attach_
from twofold.methods.objective import Objective
from twofold.models.catalogue import create_model, find_architecture, he_initialise_
from twofold.recipes.auto import choose_recipe
from twofold.recipes.files import load_recipe, with_settings
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded_globally


def settle_recipe(base: StrPath | Recipe, settings: Mapping[str, Any], table: Table) -> Recipe:
    """The base recipe with the settings applied, and what the model needs filled in."""
    if base == "auto":
        base = choose_recipe(table, settings.get("model"))
    recipe = with_settings(base if isinstance(base, Recipe) else load_recipe(base), settings)
    architecture = find_architecture(recipe.model)
    if architecture.takes_sound:
        raise InputError(f"{recipe.model} takes sound, and twofold reads only images so far")
    size = recipe.input.size or architecture.size
    channels = recipe.input.channels or architecture.channels
    clip_norm = recipe.optimizer.clip_norm or architecture.clip_norm
    return replace(
        recipe,
        input=replace(recipe.input, size=size, channels=channels),
        optimizer=replace(recipe.optimizer, clip_norm=clip_norm),
    )


def build_objective(recipe: Recipe, classes: int) -> Objective:
    """The backbone comes first, so that it starts the same under every method."""
    with seeded_globally(recipe.seed, "weights"):
        model = create_model(recipe.model, classes, channels=recipe.input.channels)
        if recipe.init == "he":
            he_initialise_(model)
        return attach_(
            model,
            torch.zeros(2, *recipe.input.input_shape),
            dpl=recipe.uses("dpl") and recipe.dpl,
            dpm=recipe.uses("dpm") and recipe.dpm,
            init="paper",
        )


def decode_splits(
    splits: Mapping[str, list[Sample]], classes: list[str], framing: Framing
) -> dict[str, tuple[Decoded, Tensor]]:
    """Each split's pixels and labels. A bad file in any split stops the run before it trains."""
    labels = {name: torch.tensor(class_indices(split, classes)) for name, split in splits.items()}
    pictures = [sample.picture for split in splits.values() for sample in split]
    with Progress("Decoding", len(pictures)) as progress:
        decoded = decode(pictures, framing, progress.advance)
    sizes = [len(split) for split in splits.values()]
    parts = map(Decoded, decoded.pixels.split(sizes), decoded.fingerprints.split(sizes))
    return {name: (part, labels[name]) for name, part in zip(splits, parts, strict=True)}
