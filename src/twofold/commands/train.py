"""`train`: from data to a run folder."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from twofold.classifier.scoring import Score
from twofold.commands.run import OnEpoch, Run
from twofold.commands.run_data import RunData
from twofold.commands.settle import choose_automatically, choose_views, settle_recipe
from twofold.console import say, silenced
from twofold.data.sources.any_source import Data, read_table
from twofold.errors import InputError, require, require_choice
from twofold.recipes.auto import Effort
from twofold.recipes.files import load_recipe
from twofold.recipes.recipe import Recipe
from twofold.storage import StrPath, read_json
from twofold.training.checkpoint import History
from twofold.training.hardware import Hardware
from twofold.training.run_folder import RunFolder
from twofold.training.turns import Job, finish


@dataclass(frozen=True)
class Result:
    """A finished run. The scores are the last epoch's, and None where there is no such split."""

    out: Path
    recipe: Recipe
    test: Score | None
    validation: Score | None
    history: History = field(repr=False)

    @classmethod
    def read(cls, folder: RunFolder) -> "Result":
        metrics = read_json(folder.metrics)
        test, validation = (metrics[s] and Score(**metrics[s]) for s in ("test", "validation"))
        return cls(folder.path, load_recipe(folder.recipe), test, validation, metrics["history"])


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
    quiet: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Result:
    """Train a classifier on `data`, and save it in the folder `out`.

    `recipe` is `auto`, a built-in name, a TOML file or a `Recipe`. The next seven arguments
    override its parts, and `settings` any other, by dotted key: `{"dpl.alpha": 0.5}`.
    `effort` is `quick`, `normal` or `best`, for `auto`. `minutes` sets the epochs to fit that time.
    `memory` is the GiB of decoded samples to hold, 2 by default; the rest stream from disk.
    `on_epoch` gets each entry of the history once that epoch is saved.
    """
    named = {"model": model, "method": method, "epochs": epochs, "seed": seed}
    named |= {"data.per_class": per_class, "pretrained": pretrained, "refit": refit}
    settings = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    with silenced(quiet):
        options = effort, minutes, device, memory, resume, overwrite, on_epoch
        return finish(training(data, out, recipe, settings, *options))


def training(
    data: Data,
    out: StrPath,
    recipe: StrPath | Recipe,
    settings: Mapping[str, Any],
    effort: Any = None,
    minutes: float | None = None,
    device: str = "auto",
    memory: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: OnEpoch | None = None,
) -> Job[Result]:
    """`train` as a job that pauses after each step."""
    require_choice("effort", effort or "normal", get_args(Effort))
    require(minutes is None or 0 < minutes < math.inf, "minutes", minutes, "above 0")
    if effort and recipe != "auto":
        raise InputError("--effort is for the auto recipe; give another one --epochs or --minutes")
    if minutes and "epochs" in settings:
        raise InputError("--minutes sets the epochs; give one or the other")
    folder, deadline = RunFolder(out), minutes and time.monotonic() + 60 * minutes
    with folder.claimed(resume=resume, overwrite=overwrite):
        resuming = resume and folder.is_begun
        if resume and not resuming:
            say(f"{out} has no finished epoch to resume from, so this starts afresh")
        table, is_auto = read_table(data), recipe == "auto" and not resuming
        if is_auto:
            recipe = choose_automatically(table, settings, effort, minutes, Hardware.choose(device))
        elif recipe == "auto":
            recipe = folder.recipe
        elif resuming and minutes:
            settings = {**settings, "epochs": load_recipe(folder.recipe).epochs}
        settled = settle_recipe(recipe, settings, table)
        hardware = Hardware.choose(device, settled.precision)
        samples = RunData(table, settled, memory, resuming and not folder.read_record().held_out)
        if is_auto and isinstance(recipe, Recipe):
            settled = choose_views(settled, settings, samples)
        run = Run(folder, samples, settled, hardware)
        if resuming:
            folder.require_same(run.recipe, samples.record)
        if not (resuming and folder.is_finished):
            yield from run.fit(resuming, deadline, on_epoch)
        return Result.read(folder)
