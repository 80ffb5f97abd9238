"""`compare`: methods by seeds, paired."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any, get_args

from twofold.commands.learner import Learner
from twofold.commands.repeat import as_options, repeating_command
from twofold.commands.run import Audience
from twofold.commands.settle import Request
from twofold.commands.study import Study, names_in, study_in
from twofold.commands.trials import Arm, plan_trials
from twofold.console import say, silenced
from twofold.data.sources.any_source import Data, read_table
from twofold.data.table import Table
from twofold.errors import InputError, counted, require, require_choice
from twofold.methods.controls import BLENDS
from twofold.paths import StrPath, as_path
from twofold.recipes.files import load_recipe, to_toml
from twofold.recipes.recipe import Method, Recipe
from twofold.report.study_files import COMPARISON_FILES, write_comparison
from twofold.storage import write_whole
from twofold.studies.comparison import BASELINE, Comparison
from twofold.training.hardware import Hardware


def compare(
    data: Data,
    out: StrPath,
    *,
    methods: str | Sequence[str] = "plain,dpl,dpm",
    seeds: int = 5,
    recipe: StrPath | Recipe = "auto",
    model: str | None = None,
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
    named = {"model": model, "epochs": epochs, "per_class": per_class, "validation": validation}
    named |= {"seed": seed, "pretrained": pretrained, "refit": refit, "label_column": label_column}
    request, names = Request.of(recipe, settings, effort, minutes, **named), _names(methods)
    require(seeds > 0, "seeds", seeds, "above 0")
    if "method" in request.settings:
        raise InputError("compare takes its methods from --methods")
    first, audience = request.settings.get("seed", 0), Audience(tensorboard=tensorboard)
    require(isinstance(first, int), "seed", first, "a whole number")
    with study_in(as_path(out, "out"), COMPARISON_FILES, device, quiet) as study:
        table = read_table(data, request.label_column)
        arm = study.ranks.first(lambda: _shared_arm(study, table, request, names, device, memory))
        arms = {name: replace(arm, settings={**arm.settings, "method": name}) for name in names}
        trials = plan_trials(table, arms, range(first, first + seeds), study.out, device, memory)
        every = [trial for each in trials.values() for trial in each]
        pending, (example, *_) = study.pending(every, overwrite), every
        epochs_each = counted(example.recipe.epochs, "epoch")
        say(f"Comparing {', '.join(names)}: {example.recipe.model}, {epochs_each}")
        if len(pending) < len(every):
            say(f"Runs that are done already: {len(every) - len(pending)}")
        study.run(pending, at_once, audience, overwrite)
        results = {name: list(filter(None, study.results(each))) for name, each in trials.items()}
        comparison = Comparison.of(results)
        options = ["--methods", ",".join(names), "--seeds", str(seeds), *as_options(request)]
        command = repeating_command("compare", data, *options)
        if report:
            study.ranks.first(lambda: write_comparison(study.out, comparison, results, command))
        return comparison


def _names(methods: str | Sequence[str]) -> list[str]:
    given = names_in(methods)
    for name in given:
        require_choice("method", name, get_args(Method))
    return list(dict.fromkeys([BASELINE, *given]))


def _shared_arm(
    study: Study,
    table: Table,
    request: Request,
    names: list[str],
    device: str,
    memory: float | None,
) -> Arm:
    """What all the methods have in common."""
    settings = dict(request.settings)
    if BLENDS.keys() & set(names):  # they cannot train on a stored front, so none does
        settings["tune.views"] = 0
    base = request.base(table, Hardware.choose(device))
    arm = Arm(base, settings, request.is_auto and isinstance(base, Recipe))
    if not request.minutes:
        return arm
    # Timings differ from one start to the next, so the first decides, and is kept.
    asked = "auto"
    if not request.is_auto:
        asked = to_toml(base if isinstance(base, Recipe) else load_recipe(base))
    wish = asked, sorted(settings.items()), request.effort, request.minutes
    key = repr((*wish, table.classes(), len(table.samples)))
    kept = study.out / f"timed-{sha256(key.encode()).hexdigest()[:10]}.toml"
    if not kept.exists():
        plain = replace(arm, settings={**settings, "method": BASELINE})
        ((trial,),) = plan_trials(table, {BASELINE: plain}, [0], study.out, device, memory).values()
        with silenced(True), trial.hardware.tuned():
            deadline = time.monotonic() + 60 * request.minutes
            learner = Learner(trial.data, "train", trial.recipe, trial.hardware)
            learner.prepare(deadline)
        study.mark()
        write_whole(kept, to_toml(trial.recipe.stretched(learner.recipe.epochs)).encode())
    return Arm(load_recipe(kept), {})
