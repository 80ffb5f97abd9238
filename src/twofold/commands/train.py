"""`train`: read, resolve, fit, score, save."""

import time
from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import Any

from twofold.console import silenced
from twofold.data.sources.any_source import Data, read_table
from twofold.device.hardware import joined
from twofold.errors import memory_checked
from twofold.models.own import ModelFunction
from twofold.recipes.recipe import Recipe
from twofold.recipes.request import Request
from twofold.recipes.resolve import resolve
from twofold.report.repeat import repeating_call, repeating_command
from twofold.runs.claims import claimed_for
from twofold.runs.folder import RunFolder
from twofold.runs.result import Result
from twofold.runs.run import Finished, OnEpoch, Run, require_tensorboard
from twofold.storage import StrPath, as_path
from twofold.training.fit import fit
from twofold.training.timing import epochs_until

_IF_OUT_OF_MEMORY = (
    "lower input.size, --memory or, if it trains by steps, batch_size. What was saved is kept"
)


def train(
    data: Data,
    out: StrPath,
    *,
    recipe: StrPath | Recipe = "auto",
    model: str | ModelFunction | None = None,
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
    `model` is a name, or a function from the number of classes to a module of your own.
    `effort` is `quick`, `normal` or `best`, for `auto`. `minutes` sets the epochs to fit that time.
    `memory` is the GiB of decoded samples to hold, 2 by default; the rest stream from disk.
    `on_epoch` gets each entry of the history once that epoch is saved.
    Under torchrun, every process makes this same call, and they train one model together.
    """
    named: dict[str, Any] = {"model": model, "method": method, "epochs": epochs, "seed": seed}
    named |= {"per_class": per_class, "pretrained": pretrained, "refit": refit}
    named["label_column"] = label_column
    request = Request.of(recipe, settings, effort, minutes, **named)
    require_tensorboard(tensorboard)
    count_epochs = partial(epochs_until, time.monotonic() + 60 * (minutes or 0))
    given = [recipe, *(data.values() if isinstance(data, Mapping) else [data])]
    inputs = [as_path(each, "data") for each in given if isinstance(each, str | PathLike)]

    def write_report(finished: Finished) -> None:
        from twofold.report import run_report  # with the plotting library

        saved = finished.folder.home.recipe
        command = repeating_command("train", data, "--recipe", saved)
        if request.own_model:
            command = repeating_call("train", data, Request(saved))
        run_report.write_report(finished, command)

    with (
        silenced(quiet),
        memory_checked(_IF_OUT_OF_MEMORY),
        joined(device) as hardware,
        claimed_for(
            request, RunFolder(out), hardware, resume=resume, overwrite=overwrite, inputs=inputs
        ) as (folder, request),
    ):
        table = read_table(data, request.label_column)
        setup = resolve(request, table, hardware, memory, count_epochs)
        dataset, recipe, hardware = setup.dataset, setup.recipe, setup.hardware
        with Run(folder, setup, on_epoch=on_epoch, tensorboard=tensorboard) as run:
            run.require_unchanged()
            if not run.is_complete:
                classifier = fit(dataset, recipe, hardware, log=run.log, callback=run)
                scores = run.score(classifier)
                run.save(classifier, scores, write_report if report else None)
        return run.result()
