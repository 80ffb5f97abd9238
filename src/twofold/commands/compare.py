"""`compare`: methods by seeds, paired."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from twofold.console import say
from twofold.data.sources.any_source import Data, read_table
from twofold.errors import InputError, counted, require, require_choice
from twofold.methods.controls import BLENDS
from twofold.models.own import ModelFunction
from twofold.recipes.recipe import Method, Recipe
from twofold.recipes.request import Request
from twofold.report.repeat import as_options, repeating_call, repeating_command
from twofold.report.study_files import COMPARISON_FILES, write_comparison
from twofold.runs.run import require_tensorboard
from twofold.storage import StrPath, as_path
from twofold.studies.comparison import BASELINE, Comparison
from twofold.studies.study import names_in, study_in


def compare(
    data: Data,
    out: StrPath,
    *,
    methods: str | Sequence[str] = "plain,dpl,dpm",
    seeds: int = 5,
    recipe: StrPath | Recipe = "auto",
    model: str | ModelFunction | None = None,
    epochs: int | None = None,
    per_class: int | None = None,
    seed: int | None = None,
    pretrained: bool | None = None,
    refit: bool | None = None,
    validation: float | None = None,
    label_column: str | None = None,
    settings: Mapping[str, Any] | None = None,
    effort: str | None = None,
    minutes: float | None = None,
    device: str = "auto",
    memory: float | None = None,
    at_once: int | None = None,
    overwrite: bool = False,
    report: bool = True,
    tensorboard: bool = False,
    quiet: bool = False,
) -> Comparison:
    """Train each method at `seeds` seeds from `seed` on, and say how each differs from `plain`.

    The options are `train`'s, and `minutes` is for each run. `validation` is the share to hold out
    for advice, of data with no such split. Finished runs in `out` are used again if their settings
    and data are the same, unless `overwrite`. `report=False` writes only the runs.
    """
    named: dict[str, Any] = {"model": model, "epochs": epochs, "per_class": per_class, "seed": seed}
    named |= {"pretrained": pretrained, "refit": refit, "label_column": label_column}
    request = Request.of(recipe, settings, effort, minutes, validation=validation, **named)
    names = list(dict.fromkeys([BASELINE, *names_in(methods)]))
    first = request.settings.get("seed", 0)
    for name in names:
        require_choice("method", name, get_args(Method))
    require(seeds > 0, "seeds", seeds, "above 0")
    require(isinstance(first, int), "seed", first, "a whole number")
    require_tensorboard(tensorboard)
    if "method" in request.settings:
        raise InputError("compare takes its methods from --methods")
    options = ["--methods", ",".join(names), "--seeds", str(seeds), *as_options(request)]
    command = repeating_command("compare", data, *options)
    if request.own_model:
        command = repeating_call("compare", data, request, methods=names, seeds=seeds)
    if BLENDS.keys() & set(names):  # they cannot train on a stored front, so none does
        request = replace(request, settings={**request.settings, "tune.views": 0})

    with study_in(as_path(out, "out"), COMPARISON_FILES, device, memory, quiet) as study:
        table = read_table(data, request.label_column)
        request = study.timed(replace(request, variant={"method": BASELINE}), table)
        arms = {name: replace(request, variant={"method": name}) for name in names}
        trials = study.plan(arms, table, range(first, first + seeds))
        every = [trial for each in trials.values() for trial in each]
        pending, shared = study.pending(every, overwrite), every[0].setup.unplaced
        say(f"Comparing {', '.join(names)}: {shared.model}, {counted(shared.epochs, 'epoch')}")
        if len(pending) < len(every):
            say(f"Runs that are done already: {len(every) - len(pending)}")
        study.run(pending, at_once, overwrite, tensorboard)
        results = {name: list(filter(None, study.results(each))) for name, each in trials.items()}
        comparison = Comparison.of(results)
        if report:
            study.once(lambda: write_comparison(study.out, comparison, results, command))
        return comparison
