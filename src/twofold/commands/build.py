"""From a settled recipe to its model, with the methods attached and the front frozen."""

from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor, nn

from twofold.classifier.description import Attachments
from twofold.console import say
from twofold.data.batches import Preprocessing
from twofold.data.store import Store
from twofold.errors import require
from twofold.methods.attach import attach_
from twofold.methods.controls import BLENDS, SE, add_gates_
from twofold.methods.cuts import check_cut
from twofold.methods.front import Front, find_front
from twofold.methods.objective import Objective
from twofold.methods.probe import probe
from twofold.methods.units import unit_sites
from twofold.models.catalogue import create_model, find_architecture, initialise_
from twofold.recipes.recipe import Recipe, Tuning
from twofold.seeds import seeded_globally


def build_objective(recipe: Recipe, classes: int) -> tuple[Objective, Front | None, Recipe]:
    """The objective, its frozen front if it has one, and the recipe with their places filled in.

    The backbone comes first, so that it starts the same under every method.
    """
    shape, pretrained = recipe.decoder.input_shape, recipe.pretrained
    example = torch.zeros(2, *shape)
    with seeded_globally(recipe.seed, "weights"):
        model = create_model(recipe.model, classes, channels=shape[0], pretrained=pretrained)
        if not pretrained:
            initialise_(model, recipe.init)
        front, recipe = _choose_front(model, example, recipe)
        objective = attach_(
            model,
            example,
            dpl=recipe.uses("dpl") and recipe.dpl,
            dpm=recipe.uses("dpm") and recipe.dpm,
            init="preserve" if pretrained else "paper",
            label_smoothing=recipe.label_smoothing,
        )
        tune = recipe.tune
        if gates := attachments_of(recipe).se:
            add_gates_(model, example, gates)
        if recipe.method in BLENDS:  # they need the inputs, which a stored front no longer has
            objective.blend, objective.dpl = BLENDS[recipe.method], recipe.dpl
            tune = replace(tune, views=0)
        if front:
            front.freeze_()
        for layer in model.modules() if not tune.depthwise else ():
            if isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1:
                layer.requires_grad_(False)
        if tune.views and not (front and front.can_be_skipped()):
            say(f"No front of {recipe.model} can be stored, so all of it runs at every step")
            tune = replace(tune, views=0)
    dpl, dpm = objective.dpl or recipe.dpl, objective.dpm or recipe.dpm
    return objective, front, replace(recipe, dpl=dpl, dpm=dpm, tune=tune)


def attachments_of(recipe: Recipe) -> Attachments:
    """What the recipe's method leaves in the model."""
    return Attachments(
        dpl=recipe.dpl if recipe.uses("dpl") else None,
        dpm=recipe.dpm if recipe.uses("dpm") else None,
        se=SE(units=recipe.dpm.units, preserve=recipe.pretrained) if recipe.uses("se") else None,
    )


def _choose_front(model: nn.Module, example: Tensor, recipe: Recipe) -> tuple[Front | None, Recipe]:
    """The methods go behind the front: by default the cut at its end, and DPMs on the rest."""
    tune, dpl, dpm = recipe.tune, recipe.dpl, recipe.dpm
    if not recipe.pretrained or (tune.share == 1 and not tune.frozen):
        return None, replace(recipe, tune=Tuning(fit_head=tune.fit_head))
    trace = probe(model, example)
    if not (name := tune.frozen or find_front(trace, tune.share)):
        return None, recipe
    front = Front(model, trace, name)
    if recipe.uses("dpl"):
        dpl = replace(dpl, cut=dpl.cut or name)
        check_cut(trace, dpl.cut or name, ())
        is_behind = trace.once(dpl.cut or name).end >= front.end
        require(
            is_behind or not tune.views,
            "dpl.cut",
            dpl.cut,
            f"{name!r} or later, unless tune.views = 0",
        )
    if recipe.uses("dpm") or recipe.uses("se"):
        sites = unit_sites(trace, dpm.units)
        behind = {site.call.name: site.layer_names for site in sites if site.call.start > front.end}
        fits = bool(behind) and (dpm.units is None or len(behind) == len(sites))
        require(fits, "dpm.units", dpm.units, f"behind the frozen {name!r}; or raise tune.share")
        dpm = replace(dpm, units=behind)
    return front, replace(recipe, tune=replace(tune, frozen=name), dpl=dpl, dpm=dpm)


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
