"""`train`: from data to a run folder."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from twofold.classifier.result import Result
from twofold.commands.repeat import repeating_command
from twofold.commands.run import Audience, OnEpoch, Run
from twofold.commands.run_data import RunData
from twofold.commands.settle import Request, choose_views, settle_recipe
from twofold.console import say, silenced
from twofold.data.sources.any_source import Data, read_table
from twofold.errors import memory_checked
from twofold.paths import StrPath
from twofold.recipes.files import load_recipe
from twofold.recipes.recipe import Recipe
from twofold.storage import read_json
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

    `recipe` is `auto`, a built-in name, a TOML file or a `Recipe`. The next seven arguments
    override its parts, and `settings` any other, by dotted key: `{"dpl.alpha": 0.5}`.
    `effort` is `quick`, `normal` or `best`, for `auto`. `minutes` sets the epochs to fit that time.
    `memory` is the GiB of decoded samples to hold, 2 by default; the rest stream from disk.
    `on_epoch` gets each entry of the history once that epoch is saved.
    Under torchrun, every process makes this same call, and they train one model together.
    """
    named = {"model": model, "method": method, "epochs": epochs, "seed": seed}
    named |= {"per_class": per_class, "pretrained": pretrained, "refit": refit}
    request = Request.of(recipe, settings, effort, minutes, **named)
    folder, deadline = RunFolder(out), minutes and time.monotonic() + 60 * minutes
    command = repeating_command("train", data, "--recipe", folder.recipe) if report else None
    audience = Audience(on_epoch, tensorboard, command)
    with ExitStack() as stack:
        stack.enter_context(silenced(quiet))
        stack.enter_context(memory_checked(FOR_WANT_OF_MEMORY))
        ranks = stack.enter_context(joined(Hardware.choose(device).device))
        saved = ranks.first(lambda: _claim(stack, folder, ranks, resume, overwrite))
        samples, settled, hardware = _prepare(data, request, folder, saved, device, memory, ranks)
        run = Run(folder, samples, settled, hardware, audience, ranks)
        if saved:
            ranks.first(lambda: folder.require_same(run.recipe, samples.record))
        if not (saved and ranks.first(lambda: folder.is_complete)):
            finish(run.fit(saved is not None, deadline))
        return ranks.first(lambda: Result.read(folder))


def _claim(
    stack: ExitStack, folder: RunFolder, ranks: Ranks, resume: bool, overwrite: bool
) -> Recipe | None:
    """Hold the folder until `stack` closes. Returns the recipe of the run to go on with, if any."""
    if _is_restart(folder, ranks):
        resume, overwrite = True, False
    stack.enter_context(folder.claimed(resume=resume, overwrite=overwrite))
    if resume and not folder.is_begun:
        say(f"{folder.path} has no checkpoint to resume from, so this starts afresh")
    return load_recipe(folder.recipe) if resume and folder.is_begun else None


def _is_restart(folder: RunFolder, ranks: Ranks) -> bool:
    """Whether torchrun has started this run's processes again, on some of the same machines."""
    if not (ranks.launches and folder.metrics.is_file()):
        return False
    return not set(ranks.launches).isdisjoint(read_json(folder.metrics).get("launches", ()))


def _prepare(
    data: Data,
    request: Request,
    folder: RunFolder,
    saved: Recipe | None,
    device: str,
    memory: float | None,
    ranks: Ranks,
) -> tuple[RunData, Recipe, Hardware]:
    table, settings = read_table(data), request.settings
    if saved and request.minutes:
        settings = {**settings, "epochs": saved.epochs}
    if saved and request.is_auto:
        base: StrPath | Recipe = saved
    else:
        base = ranks.first(lambda: request.base(table, Hardware.choose(device)))
    recipe = settle_recipe(base, settings, table)
    is_version_1 = saved is not None and ranks.first(lambda: not folder.read_record().held_out)
    samples = RunData(table, recipe, memory, part_copies=is_version_1)
    samples.require_same_on_all(ranks)
    if request.is_auto and not saved and isinstance(base, Recipe):
        recipe = ranks.first(lambda: choose_views(recipe, settings, samples))
    return samples, recipe, Hardware.choose(device, recipe.precision)
