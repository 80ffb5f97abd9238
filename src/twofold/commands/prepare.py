"""What `train` does before the first step: settle the recipe, build the model, decode the data."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from twofold.console import Progress
from twofold.data.batches import Preprocessing
from twofold.data.images import Decoded, Framing, decode
from twofold.data.sources import StrPath
from twofold.data.table import Sample, Table, class_indices
from twofold.errors import InputError
from twofold.methods.attach import attach_
from twofold.methods.objective import Objective
from twofold.models.catalogue import ARCHITECTURES, create_model, find_architecture, he_initialise_
from twofold.recipes.auto import choose_recipe
from twofold.recipes.files import load_recipe, with_settings
from twofold.recipes.recipe import Recipe
from twofold.seeds import seeded_globally


def settle_recipe(base: StrPath | Recipe, settings: Mapping[str, Any], table: Table) -> Recipe:
    """The base recipe with the settings applied, and what the model needs filled in."""
    if base == "auto":
        base = choose_recipe(table, settings.get("model"), settings.get("pretrained", True))
    recipe = with_settings(base if isinstance(base, Recipe) else load_recipe(base), settings)
    architecture, given = find_architecture(recipe.model), recipe.input
    if architecture.takes_sound:
        raise InputError(f"{recipe.model} takes sound, and twofold reads only images so far")
    framing = replace(
        given,
        size=given.size or architecture.size,
        channels=given.channels or architecture.channels,
        short_side=given.short_side or (None if given.size else architecture.short_side),
        interpolation=given.interpolation or architecture.interpolation,
    )
    clip_norm = recipe.optimizer.clip_norm or architecture.clip_norm
    return replace(
        recipe,
        model=architecture.full_name or recipe.model,
        pretrained=recipe.pretrained and recipe.model not in ARCHITECTURES,
        input=framing,
        optimizer=replace(recipe.optimizer, clip_norm=clip_norm),
    )


def build_objective(recipe: Recipe, classes: int) -> Objective:
    """The backbone comes first, so that it starts the same under every method."""
    channels, pretrained = recipe.input.channels, recipe.pretrained
    with seeded_globally(recipe.seed, "weights"):
        model = create_model(recipe.model, classes, channels=channels, pretrained=pretrained)
        if recipe.init == "he" and not pretrained:
            he_initialise_(model)
        return attach_(
            model,
            torch.zeros(2, *recipe.input.input_shape),
            dpl=recipe.uses("dpl") and recipe.dpl,
            dpm=recipe.uses("dpm") and recipe.dpm,
            init="preserve" if pretrained else "paper",
        )


def choose_preprocessing(recipe: Recipe, pixels: Tensor) -> Preprocessing:
    """Standardise as the pretrained weights expect, or else by the training images."""
    weights = find_architecture(recipe.model).weights
    if not (recipe.pretrained and weights):
        return Preprocessing.measure(pixels, recipe.input)
    mean, std = weights.mean, weights.std
    if recipe.input.channels != len(mean):
        mean, std = ((fmean(values),) * pixels.shape[-1] for values in (mean, std))
    return Preprocessing(framing=recipe.input, mean=mean, std=std)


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
