"""Running a study's trials: over torchrun's ranks, and several at once on each."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from twofold.classifier.result import Result
from twofold.commands.deadline import time_a_prediction, time_a_step
from twofold.commands.learner import Learner
from twofold.commands.trials import Trial
from twofold.console import Progress, say, silenced
from twofold.errors import InputError, memory_checked, require
from twofold.models.cost import Cost, measure_cost
from twofold.recipes.recipe import Recipe
from twofold.training.forks import Advance, can_fork, run_forked
from twofold.training.hardware import Hardware
from twofold.training.ranks import Ranks, joined
from twofold.training.turns import Job, finish, take_turns

LANES = 4
"""More runs than this on one card gain nothing."""
TINY_STEP = 2e9
"""Below so many multiply-accumulates in a batch's forward pass, more threads gain little."""


def names_in(given: str | Sequence[str] | None) -> list[str]:
    """Methods or rows, from a list or from one text with commas or spaces."""
    return given.replace(",", " ").split() if isinstance(given, str) else list(given or ())


@contextmanager
def study_in(out: Path, outputs: Sequence[str], device: str, quiet: bool) -> Iterator["Study"]:
    """`outputs` are the names of the files that it will write there."""

    def check() -> None:
        if out.is_file():
            raise InputError(f"{out} is a file, and a study needs a folder")
        others = [name for name in outputs if (out / name).exists()]
        if others and not (out / Study.MARK).exists():
            raise InputError(
                f"{out} already holds {others[0]}, not from a study; use another --out"
            )

    remedy = "try --at-once 1, or a lower batch_size or --memory. Finished runs are kept"
    with silenced(quiet), memory_checked(remedy), joined(Hardware.choose(device).device) as ranks:
        ranks.first(check)
        yield Study(out, ranks)


class Study:
    MARK = ".twofold-study"

    def __init__(self, out: Path, ranks: Ranks) -> None:
        self.out, self.ranks = out, ranks
        self._costs: dict[str, Cost] = {}

    def mark(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / self.MARK).touch()

    def results(self, trials: Sequence[Trial]) -> list[Result | None]:
        """From whichever rank's disk has each."""
        found = self.ranks.gather([trial.result() for trial in trials])
        return [next(filter(None, copies), None) for copies in zip(*found, strict=True)]

    def pending(self, trials: Sequence[Trial], overwrite: bool = False) -> list[Trial]:
        """Those still to run, each once, and a seed at a time."""
        done = self.results(trials)
        left = {
            t.folder.path: t for t, run in zip(trials, done, strict=True) if overwrite or not run
        }
        return sorted(left.values(), key=lambda trial: trial.recipe.seed)

    def cost(self, trial: Trial) -> Cost:
        """Building the model also shows any fault in its settings, before any run starts."""
        if (key := _kind(trial.recipe)) not in self._costs:
            with silenced(True):
                learner = Learner(trial.data, "train", trial.recipe, trial.hardware)
            example = trial.hardware.send(torch.zeros(2, *trial.recipe.decoder.input_shape))
            self._costs[key] = measure_cost(learner.objective.model.eval(), example)
        return self._costs[key]

    def run(self, pending: Sequence[Trial], at_once: int | None, overwrite: bool = False) -> None:
        ours = pending[self.ranks.rank :: self.ranks.count]
        at_once = self._at_once(ours, at_once)
        self.ranks.first(self.mark)
        if ours:
            where = f", over {self.ranks.count} processes" * (self.ranks.count > 1)
            say(f"Runs to train: {len(pending)}{where}, {at_once} at once")
            with Progress("Training", sum(map(self._work, ours))) as progress, silenced(True):
                self._run(ours, at_once, progress.advance, overwrite)

    def estimate(self, pending: Sequence[Trial], at_once: int | None) -> float:
        """The seconds that `run` will take, from a few uncompiled steps of each kind of run."""
        at_once, threads = self._at_once(pending, at_once), torch.get_num_threads()
        forks = at_once > 1 and pending[0].hardware.device.type == "cpu"
        rates: dict[str, tuple[float, float]] = {}
        seconds = [0.0]
        torch.set_num_threads(1 if forks else threads)
        try:
            for trial in sorted(pending, key=self._work, reverse=True):
                recipe, sizes = trial.recipe, {k: len(v) for k, v in trial.data.stores.items()}
                if (key := _kind(recipe)) not in rates:
                    rates[key] = _seconds_a_sample(trial)
                tests = 1 + (recipe.epochs // recipe.test_every if recipe.test_every else 0)
                scored: float = tests * sizes.get("test", 0)
                scored += recipe.epochs / recipe.validate_every * sizes.get("validation", 0)
                seconds.append(
                    recipe.epochs * sizes["train"] * rates[key][0] + scored * rates[key][1]
                )
        finally:
            torch.set_num_threads(threads)
        return max(sum(seconds) / (at_once if forks else 1) / self.ranks.count, *seconds)

    def _work(self, trial: Trial) -> float:
        return float(self.cost(trial).macs * trial.recipe.epochs * len(trial.data.stores["train"]))

    def _run(
        self, trials: Sequence[Trial], at_once: int, advance: Advance, overwrite: bool
    ) -> None:
        def job(trial: Trial, advance: Advance) -> Job[None]:
            work = self._work(trial)
            return trial.job(lambda share: advance(share * work), overwrite)

        def task(trial: Trial, advance: Advance) -> None:
            finish(job(trial, advance))

        if at_once == 1:
            for trial in trials:
                task(trial, advance)
        elif trials[0].hardware.device.type == "cuda":
            with trials[0].hardware.tuned():  # the lanes belong to the current card
                list(take_turns((job(trial, advance) for trial in trials), at_once))
        else:
            import torch._dynamo  # every optimizer does, and so each fork would  # noqa: F401

            run_forked((partial(task, trial) for trial in trials), at_once, advance)

    def _at_once(self, trials: Sequence[Trial], asked: int | None) -> int:
        require(asked is None or asked > 0, "at_once", asked, "above 0")
        sizes = [self._bytes(trial) for trial in trials]
        if len(trials) < 2:
            return 1
        hardware = trials[0].hardware
        if hardware.device.type == "cuda":
            return min(
                asked or max(min(int(hardware.step_memory / max(sizes)), LANES), 1), len(trials)
            )
        stores = [
            store for data in {trial.data for trial in trials} for store in data.stores.values()
        ]
        if hardware.device.type != "cpu" or not (
            can_fork() and all(s.is_in_memory for s in stores)
        ):
            return 1
        room, threads = (
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 3,
            torch.get_num_threads(),
        )
        count = min(asked or max(min(int(room / (max(sizes) + 2**28)), threads), 1), len(trials))
        is_tiny = all(self.cost(t).macs * t.recipe.batch_size < TINY_STEP for t in trials)
        return count if asked or is_tiny or 2 * count > threads else 1

    def _bytes(self, trial: Trial) -> float:
        """About what a run takes: weights, a step, and a stored front's outputs."""
        cost, recipe = self.cost(trial), trial.recipe
        stored = trial.data.memory * 2**30 / 2 if recipe.tune.views else 0
        return 24 * cost.parameters + cost.activation_bytes * recipe.batch_size + stored


def _kind(recipe: Recipe) -> str:
    """Runs of one kind have the same model, and take the same time a sample."""
    return repr(
        (recipe.model, recipe.method, recipe.batch_size, recipe.decoder, recipe.dpl, recipe.dpm)
    )


def _seconds_a_sample(trial: Trial) -> tuple[float, float]:
    """In training, and in scoring."""
    with silenced(True), trial.hardware.tuned():
        recipe = replace(trial.recipe, compile="never")
        learner = Learner(trial.data, "train", recipe, trial.hardware)
        learner.prepare()
        step = time_a_step(learner.trainer) / min(recipe.batch_size, len(learner.labels))
        return step, time_a_prediction(learner.classifier, trial.data)
