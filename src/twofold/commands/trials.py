"""A study's runs: their recipes, their data, which is decoded once, and their folders."""

import gc
import multiprocessing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from twofold.classifier.result import Result
from twofold.commands.run import Audience, Run
from twofold.commands.run_data import RunData
from twofold.commands.settle import choose_views, settle_recipe
from twofold.console import silenced
from twofold.data.loading import MEMORY, Loaded, load
from twofold.data.splits import wanted
from twofold.data.table import Table
from twofold.errors import InputError
from twofold.paths import StrPath
from twofold.recipes.files import to_toml
from twofold.recipes.recipe import Recipe
from twofold.training.claims import claimed
from twofold.training.hardware import Hardware
from twofold.training.run_folder import RunFolder
from twofold.training.turns import Job


@dataclass(frozen=True)
class Arm:
    """What a study runs at each of its seeds."""

    base: StrPath | Recipe
    settings: Mapping[str, Any]
    is_auto: bool = False


@dataclass(frozen=True, eq=False)
class Trial:
    recipe: Recipe
    data: RunData
    hardware: Hardware
    study: Path

    @cached_property
    def folder(self) -> RunFolder:
        """Named after all that decides the result, so a run with other settings is never found."""
        recipe, model = self.recipe, self.recipe.model.rpartition("/")[2]
        # The digest shows whatever difference these two make.
        recipe = replace(recipe, data=replace(recipe.data, near_copies=None, label_column=None))
        key = sha256(f"{to_toml(recipe)} {self.data.digest} {self.hardware.precision}".encode())
        name = f"{model}-{recipe.method}-seed{recipe.seed}-{key.hexdigest()[:10]}"
        return RunFolder(self.study / "runs" / name)

    def result(self) -> Result | None:
        return Result.read(self.folder) if self.folder.is_complete else None

    def job(
        self, advance: Callable[[float], None], overwrite: bool, audience: Audience
    ) -> Job[None]:
        """Train, or go on training. `advance` is given shares of the run."""
        folder, epochs = self.folder, self.recipe.epochs * (1 + self.recipe.refit)
        if multiprocessing.parent_process() is None:  # a fork has no earlier runs
            gc.collect()  # they are in cycles, and hold their weights, stored outputs and graphs
        with claimed(folder, resume=not overwrite, overwrite=overwrite) as target:
            run = Run(target, self.data, self.recipe, self.hardware, audience)
            with closing(run.fit(target.is_begun and not overwrite)) as steps:
                for number, share in enumerate(steps):
                    advance((share + len(run.files.history) * (number == 0)) / epochs)
                    yield share


def plan_trials(
    table: Table,
    arms: Mapping[str, Arm],
    seeds: Sequence[int],
    study: Path,
    device: str,
    memory: float | None,
) -> dict[str, list[Trial]]:
    """Each arm's trials, by seed. Those with the same seed and subset share their data."""
    with silenced(True):
        settled = {name: settle_recipe(arm.base, arm.settings, table) for name, arm in arms.items()}
    shelves = _read(table, list(settled.values()), seeds, memory)
    shared: dict[object, RunData] = {}
    trials = defaultdict(list)
    for seed in seeds:
        for name, arm in arms.items():
            recipe = replace(settled[name], seed=seed)
            key = recipe.decoder, recipe.data, recipe.calibration, recipe.refit, seed
            if key not in shared:
                with silenced(bool(shared)):  # what is left out is said once
                    shared[key] = RunData(table, recipe, memory, shelf=shelves[recipe.decoder])
            data = shared[key]
            if not {"test", "validation"} & data.stores.keys():
                raise InputError("a study needs held-out samples to score, and there are none")
            recipe = choose_views(recipe, arm.settings, data) if arm.is_auto else recipe
            trials[name].append(
                Trial(recipe, data, Hardware.choose(device, recipe.precision), study)
            )
    return trials


def _read(
    table: Table, recipes: Sequence[Recipe], seeds: Sequence[int], memory: float | None
) -> dict[object, Loaded]:
    """For each way of decoding, every sample that some run needs."""
    needed: dict[Any, set[object]] = defaultdict(set)
    for decoder, selection in {(recipe.decoder, recipe.data) for recipe in recipes}:
        for seed in seeds:
            with silenced(True):
                needed[decoder].update(wanted(table, selection, seed).samples)
    room = (MEMORY if memory is None else memory) / len(needed)
    return {
        decoder: load(
            replace(table, samples=[s for s in table.samples if s in some]), decoder, room
        )
        for decoder, some in needed.items()
    }
