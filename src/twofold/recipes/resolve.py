"""From a request and a list of samples to the dataset and the recipe that `fit` takes.

This is the one place that completes a recipe. In order:
1. the base, which is `auto`'s choice or a named recipe;
2. the user's settings, and what the model and the kind of data need;
3. the samples are decoded and split, and `auto` makes its choices that need their labels;
4. the frozen front and the methods get their places in the model;
5. under `--minutes`, the epochs follow from a timing.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from torch import Tensor, nn

from twofold.console import say, silenced
from twofold.data.dataset import Dataset
from twofold.data.labels import require_no_measurements
from twofold.data.loading import MEMORY, load
from twofold.data.splits import require_classes, wanted
from twofold.data.table import Sample, Table
from twofold.device.hardware import Hardware
from twofold.errors import InputError, listing, require
from twofold.features.encoder import Features, find_layers
from twofold.media import MODALITIES, TABLES
from twofold.media.modality import Modality
from twofold.methods.attach import find_sites
from twofold.methods.controls import BLENDS
from twofold.methods.cuts import check_cut
from twofold.methods.front import find_front
from twofold.methods.probe import Trace, probe
from twofold.methods.units import unit_sites
from twofold.models.catalogue import ARCHITECTURES, examine_model, find_architecture
from twofold.models.own import is_own_name
from twofold.recipes.auto import AutoRecipe
from twofold.recipes.duration import Counts, epochs_between_scores
from twofold.recipes.recipe import Recipe, Tuning, as_recipe, with_settings
from twofold.recipes.request import Request
from twofold.storage import StrPath

_CHOSEN_AROUND = (
    *("model", "epochs", "pretrained"),
    *("data.per_class", "data.holdout", "data.validation"),
)
"""The settings that `auto` takes into account. The others are applied to what it chooses."""


@dataclass(frozen=True, eq=False)
class Setup:
    """All that one run needs."""

    dataset: Dataset
    hardware: Hardware
    unplaced: Recipe
    """The recipe before step 4. That step builds the model, which a study spares finished runs."""

    @cached_property
    def recipe(self) -> Recipe:
        return with_places(self.unplaced, len(self.dataset.task.classes))


def resolve(
    request: Request,
    table: Table,
    hardware: Hardware,
    memory: float | None = None,
    count_epochs: Callable[[Setup], int] | None = None,
) -> Setup:
    """`count_epochs` says how many fit in the request's minutes."""
    ((setup,),) = resolve_each([request], table, hardware, memory)
    if request.minutes and count_epochs and not setup.unplaced.features:
        epochs = hardware.ranks.first(partial(count_epochs, setup))
        return replace(setup, unplaced=setup.unplaced.stretched(epochs))
    return setup


def resolve_each(
    requests: Sequence[Request],
    table: Table,
    hardware: Hardware,
    memory: float | None = None,
    seeds: Sequence[int] = (),
) -> list[list[Setup]]:
    """For each request, a setup at each of the seeds, or else at its own. Each sample is decoded
    once for all that take it in the same form."""
    bases: dict[str, StrPath | Recipe] = {}
    chosen: list[tuple[Request, bool, list[Recipe]]] = []
    for request in requests:
        if (key := repr(replace(request, variant={}))) not in bases:
            bases[key] = hardware.ranks.first(partial(_base, request, table, hardware))
        with silenced(bool(chosen)):  # what holds for all is said once
            recipe = complete(as_recipe(bases[key]), request.given, table)
        is_chosen = request.is_auto and isinstance(bases[key], Recipe)
        chosen.append((request, is_chosen, [replace(recipe, seed=s) for s in seeds] or [recipe]))

    every = [(request, recipe) for request, _, recipes in chosen for recipe in recipes]
    datasets = _datasets(every, table, MEMORY if memory is None else memory)
    for dataset in datasets.values():
        _require_same_on_all(dataset, hardware)

    request, is_chosen, (recipe, *_) = chosen[0]
    is_fixed = request.wants_frozen_features or {"model", "pretrained"} & request.given.keys()
    if is_chosen and recipe.pretrained and not is_fixed:
        invariances = datasets[_data_key(recipe)].invariances
        if reason := hardware.ranks.first(invariances.against_pretraining):
            say(reason)
            scratch = [replace(r, settings={**r.settings, "pretrained": False}) for r in requests]
            return resolve_each(scratch, table, hardware, memory, seeds)

    def setup(request: Request, is_chosen: bool, recipe: Recipe) -> Setup:
        dataset = datasets[_data_key(recipe)]
        if is_chosen and not recipe.features:
            found = hardware.ranks.first(partial(_views, recipe, request.given, dataset))
            recipe = with_settings(recipe, found)
        if request.test_curve and not recipe.test_every:
            views = dataset.count("test") * recipe.modality.view_count
            recipe = replace(
                recipe, test_every=epochs_between_scores(views, dataset.count("train"))
            )
        return Setup(dataset, hardware.at(recipe.precision), recipe)

    return [[setup(asked, flag, each) for each in recipes] for asked, flag, recipes in chosen]


def _base(request: Request, table: Table, hardware: Hardware) -> StrPath | Recipe:
    """A recipe, or the name of one."""
    if not request.is_auto:
        return request.recipe
    own_table = f"{TABLES[table.kind]}."
    settings = {
        key: value
        for key, value in request.settings.items()
        if key in _CHOSEN_AROUND or key.startswith(own_table)
    }
    fixed = with_settings(Recipe(model="", epochs=1, pretrained=not request.own_model), settings)
    auto = AutoRecipe(
        defaults=_modality(fixed, table).defaults(table.training_examples()),
        counts=Counts.expected(table, fixed.data),
        effort=request.effort or "normal",
        model=fixed.model or None,
        epochs=fixed.epochs if "epochs" in settings else None,
        pretrained=fixed.pretrained,
        on_gpu=hardware.device.type == "cuda",
        memory=hardware.step_memory,
        frozen=request.wants_frozen_features,
        takes_subset=fixed.data.per_class is not None,
    )
    if request.minutes and not request.effort:
        return auto.within(60 * request.minutes, hardware.measure_speed())
    return auto.recipe()


def complete(base: Recipe, settings: dict[str, Any], table: Table) -> Recipe:
    """The base with the settings applied, and with what the model and the data need filled in."""
    recipe = with_settings(base, settings)
    if recipe.refit and not (table.rows("validation") or recipe.data.validation):
        say("There is no validation split to refit on: the run trains on all but the test split")
        recipe = replace(recipe, refit=False)
    if recipe.refit and recipe.data.per_class and table.rows("validation"):
        raise InputError("--refit on the data's own validation split would exceed --per-class")
    architecture = find_architecture(recipe.model)
    if recipe.pretrained and architecture.weights:
        architecture.weights.require_available()
    if architecture.kind not in (None, table.kind):
        raise InputError(
            f"{recipe.model} takes {architecture.kind}s, and the data is {table.kind}s"
        )
    if architecture.is_own and not is_own_name(base.model):
        # It stands in for the recipe's model, and takes that one's size but not its weights.
        recipe = replace(recipe, pretrained=settings.get("pretrained", False))
        architecture = replace(architecture, size=find_architecture(base.model).size)
    modality = _modality(recipe, table).for_data(table.training_examples()).for_model(architecture)
    clip_norm = recipe.optimizer.clip_norm
    if clip_norm is None and recipe.init != architecture.stable_init:
        clip_norm = architecture.clip_norm
    changes: dict[str, Any] = {TABLES[table.kind]: modality}
    return replace(
        recipe,
        model=architecture.full_name or recipe.model,
        pretrained=recipe.pretrained and recipe.model not in ARCHITECTURES,
        optimizer=replace(recipe.optimizer, clip_norm=clip_norm),
        **changes,
    )


def _modality(recipe: Recipe, table: Table) -> Modality:
    """The recipe's settings for this kind of data."""
    asked = recipe.modality
    if asked is not recipe.input and asked.kind != table.kind:
        raise InputError(f"the recipe takes {asked.kind}s, and the data is {table.kind}s")
    return getattr(recipe, TABLES[table.kind]) or MODALITIES[table.kind]()


def _data_key(recipe: Recipe) -> object:
    """Recipes with the same key have the same dataset."""
    return recipe.modality, recipe.data, recipe.calibration.share, recipe.refit, recipe.seed


def _datasets(
    runs: Sequence[tuple[Request, Recipe]], table: Table, memory: float
) -> dict[object, Dataset]:
    if not table.damaged:  # else those may be the cause, and are named first
        require_classes(table)
    require_no_measurements([sample.label for sample in table.samples])
    distinct = {_data_key(recipe): (request, recipe) for request, recipe in runs}
    parts: dict[object, Table] = {}
    needed: dict[Modality, set[Sample]] = defaultdict(set)
    for key, (_, recipe) in distinct.items():
        with silenced(bool(parts)):
            parts[key] = wanted(table, recipe.data, recipe.seed)
        needed[recipe.modality].update(parts[key].samples)
    loaded = {
        modality: load(
            replace(table, samples=[sample for sample in table.samples if sample in some]),
            modality,
            memory / len(needed),
        )
        for modality, some in needed.items()
    }
    datasets: dict[object, Dataset] = {}
    for key, (request, recipe) in distinct.items():
        with silenced(bool(datasets)):
            datasets[key] = Dataset(
                loaded[recipe.modality].part(parts[key]),
                recipe.data,
                recipe.seed,
                calibration_share=recipe.calibration.share,
                refit=recipe.refit,
                memory=memory,
                keep_copies_together=request.keep_copies_together,
            )
    return datasets


def _require_same_on_all(dataset: Dataset, hardware: Hardware) -> None:
    digests = hardware.ranks.gather(dataset.digest) if hardware.ranks.count > 1 else []
    if others := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
        raise InputError(f"the data that rank {listing(others)} sees differs from rank 0's")


def _views(recipe: Recipe, given: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """The last of `auto`'s choices, which need the training samples and their labels."""
    views = recipe.tune.views
    if views == 1 and "tune.views" not in given and any(k.startswith("augment.") for k in given):
        views = 2  # the first view is never augmented
    found = {"tune.views": views, **dataset.invariances.settings(views, given)}
    return {key: value for key, value in found.items() if key not in given}


def with_places(recipe: Recipe, classes: int) -> Recipe:
    """With the names of the front's last module, DPL's cut, the DPMs' units and the layers read."""
    tune, shape = recipe.tune, recipe.modality.input_shape
    if features := recipe.features:

        def choose_layers(model: nn.Module, example: Tensor) -> Features:
            return replace(features, layers=find_layers(probe(model, example), features.layers))

        return replace(recipe, features=examine_model(recipe.model, 2, shape, choose_layers))
    freezes = recipe.pretrained and (tune.share < 1 or tune.frozen is not None)
    if not freezes:
        tune = Tuning(fit_head=tune.fit_head)
    if recipe.method in BLENDS:  # they need the inputs, which a stored front no longer has
        tune = replace(tune, views=0)
    recipe = replace(recipe, tune=tune)
    if not (freezes or recipe.uses("dpl") or recipe.uses("dpm")):
        return recipe

    def place(model: nn.Module, example: Tensor) -> Recipe:
        trace = probe(model, example)
        placed = _behind_front(recipe, trace) if freezes else recipe
        dpl, dpm, _ = find_sites(trace, *placed.methods)
        return replace(placed, dpl=dpl or placed.dpl, dpm=dpm or placed.dpm)

    return examine_model(recipe.model, classes, shape, place)


def _behind_front(recipe: Recipe, trace: Trace) -> Recipe:
    """The methods go behind the front: by default the cut at its end, and DPMs on the rest."""
    tune, dpl, dpm = recipe.tune, recipe.dpl, recipe.dpm
    if not (name := tune.frozen or find_front(trace, tune.share)):
        return replace(recipe, tune=replace(tune, views=0))
    check_cut(trace, name, ())
    end = trace.once(name).end
    if recipe.uses("dpl"):
        check_cut(trace, cut := dpl.cut or name, ())
        is_allowed = trace.once(cut).end >= end or not tune.views
        require(is_allowed, "dpl.cut", cut, f"{name!r} or later, unless tune.views = 0")
        dpl = replace(dpl, cut=cut)
    if recipe.uses("dpm") or recipe.uses("se"):
        sites = unit_sites(trace, dpm.units)
        behind = {site.call.name: site.layer_names for site in sites if site.call.start > end}
        fits = bool(behind) and (dpm.units is None or len(behind) == len(sites))
        require(fits, "dpm.units", dpm.units, f"behind the frozen {name!r}; or raise tune.share")
        dpm = replace(dpm, units=behind)
    return replace(recipe, tune=replace(tune, frozen=name), dpl=dpl, dpm=dpm)
