"""`train`: from data to a run folder."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from twofold.classifier.result import Result
from twofold.commands.repeat import repeating_command
from twofold.commands.run import Audience, OnEpoch, Run
from twofold.commands.run_data import RunData
from twofold.commands.settle import Request, choose_views, needs_scratch, settle_recipe
from twofold.console import say, silenced
from twofold.data.sources.any_source import Data, read_table
from twofold.data.table import Table
from twofold.errors import memory_checked
from twofold.paths import StrPath, as_path
from twofold.recipes.recipe import Recipe
from twofold.storage import read_json
from twofold.training.claims import claimed
from twofold.training.hardware import Hardware
from twofold.training.ranks import Ranks, joined
from twofold.training.run_folder import RunFolder
from twofold.training.turns import finish

FOR_WANT_OF_MEMORY = (
    "lower batch_size (--set batch_size=N), input.size or --memory. What was saved is kept"
)


def train(
    data: Data,
    out: StrPath,
    *,
    recipe: StrPath | Recipe = "auto",
    model: str | None = None,
    method: str | None = None,
    epochs: int | None = None,
    per_class: int | None = None,
    seed: int | None = None,
    pretrained: bool | None = None,
    refit: bool | None = None,
    label_column: str | None = None,
    settings: Mapping[str, Any] | None = None,
    effort: str | None = None,
    minutes: float | None = None,
    device: str = "auto",
    memory: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    report: bool = True,
    tensorboard: bool = False,
    quiet: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Train a classifier on `data`, and save it in the folder `out`.

    `recipe` is `auto`, a built-in name, a TOML file or a `Recipe`. The next eight arguments
    override its parts, and `settings` any other, by dotted key: `{"dpl.alpha": 0.5}`.
    `effort` is `quick`, `normal` or `best`, for `auto`. `minutes` sets the epochs to fit that time.
    `memory` is the GiB of decoded samples to hold, 2 by default; the rest stream from disk.
    `on_epoch` gets each entry of the history once that epoch is saved.
    Under torchrun, every process makes this same call, and they train one model together.
    """
    named = {"model": model, "method": method, "epochs": epochs, "seed": seed}
    named |= {"per_class": per_class, "pretrained": pretrained, "refit": refit}
    named["label_column"] = label_column
    request = Request.of(recipe, settings, effort, minutes, **named)
    folder, deadline = RunFolder(out), minutes and time.monotonic() + 60 * minutes
    command = repeating_command("train", data, "--recipe", folder.recipe) if report else None
    audience = Audience(on_epoch, tensorboard, command)
    with ExitStack() as stack:
        stack.enter_context(silenced(quiet))
        stack.enter_context(memory_checked(FOR_WANT_OF_MEMORY))
        ranks = stack.enter_context(joined(Hardware.choose(device).device))
        inputs = _files_among(data, recipe)
        target, saved = ranks.first(lambda: _claim(stack, folder, ranks, resume, overwrite, inputs))
        request = request.resuming(saved) if saved else request
        table = read_table(data, request.label_column)
        samples, settled, hardware = _prepare(table, request, target, saved, device, memory, ranks)
        run = Run(target, samples, settled, hardware, audience, ranks)
        if saved:
            ranks.first(lambda: target.require_same(run.recipe, samples.record))
        if not (saved and ranks.first(lambda: target.is_complete)):
            finish(run.fit(saved is not None, deadline))
        return ranks.first(lambda: Result.read(folder))


def _files_among(data: Data, recipe: object) -> list[Path]:
    given = [recipe, *(data.values() if isinstance(data, Mapping) else [data])]
    return [as_path(each, "data") for each in given if isinstance(each, str | PathLike)]


def _claim(
    stack: ExitStack,
    folder: RunFolder,
    ranks: Ranks,
    resume: bool,
    overwrite: bool,
    inputs: list[Path],
) -> tuple[RunFolder, Recipe | None]:
    """Hold the folder until `stack` closes. Returns the folder to train in, and the recipe of the
    run to go on with, if any."""
    if _is_restart(folder, ranks) or _is_restart(folder.replacement, ranks):
        resume, overwrite = True, False
    target = stack.enter_context(claimed(folder, resume=resume, overwrite=overwrite, inputs=inputs))
    if resume and not target.is_begun:
        say(f"{folder.path} has no checkpoint to resume from, so this starts afresh")
    return target, target.read_recipe() if resume and target.is_begun else None


def _is_restart(folder: RunFolder, ranks: Ranks) -> bool:
    """Whether torchrun has started this run's processes again, on some of the same machines."""
    if not (ranks.launches and folder.metrics.is_file()):
        return False
    metrics = read_json(folder.metrics)
    launches = metrics.get("launches", ()) if isinstance(metrics, dict) else ()
    return not set(ranks.launches).isdisjoint(launches)


def _prepare(
    table: Table,
    request: Request,
    folder: RunFolder,
    saved: Recipe | None,
    device: str,
    memory: float | None,
    ranks: Ranks,
) -> tuple[RunData, Recipe, Hardware]:
    settings = request.settings
    if saved and request.is_auto:
        base: StrPath | Recipe = saved
    else:
        base = ranks.first(lambda: request.base(table, Hardware.choose(device)))
    recipe = settle_recipe(base, settings, table)
    is_version_1 = saved is not None and ranks.first(lambda: not folder.read_record().held_out)
    samples = RunData(table, recipe, memory, part_copies=is_version_1)
    samples.require_same_on_all(ranks)
    if request.is_auto and not saved and isinstance(base, Recipe):
        if ranks.first(lambda: needs_scratch(recipe, settings, samples)):
            say("The classes differ in the way that they face, which pretrained weights ignore")
            request = replace(request, settings={**settings, "pretrained": False})
            return _prepare(table, request, folder, saved, device, memory, ranks)
        recipe = ranks.first(lambda: choose_views(recipe, settings, samples))
    return samples, recipe, Hardware.choose(device, recipe.precision)
