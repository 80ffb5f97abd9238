"""A study's runs and their folder. The runs are spread over torchrun's ranks, and several may
share each one's CPU."""

import gc
import multiprocessing
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from importlib import import_module
from pathlib import Path

from twofold.console import Progress, say, silenced
from twofold.data.table import Table
from twofold.device.hardware import Hardware, joined
from twofold.device.processes import Advance, run_forked
from twofold.errors import InputError, memory_checked
from twofold.models.own import OwnModel
from twofold.private_torch import import_compiler
from twofold.recipes.recipe import Recipe, as_recipe, load_recipe, to_toml
from twofold.recipes.request import Request
from twofold.recipes.resolve import Setup, resolve, resolve_each
from twofold.runs.claims import claimed
from twofold.runs.folder import RunFolder
from twofold.runs.migrations import stable_text, study_files
from twofold.runs.result import Result
from twofold.runs.run import Run
from twofold.storage import write_whole
from twofold.studies.workload import Workload
from twofold.training.fit import fit
from twofold.training.timing import epochs_until

_MARK = ".twofold-study"
"""A file that lists the study's own results, a name a line."""


def names_in(given: str | Sequence[str] | None) -> list[str]:
    """Methods or rows, from a list or from one text with commas or spaces."""
    return given.replace(",", " ").split() if isinstance(given, str) else list(given or ())


@dataclass(frozen=True, eq=False)
class Trial:
    """One run of a study."""

    setup: Setup
    study: Path

    @cached_property
    def folder(self) -> RunFolder:
        """Named after all that decides the result, so a run with other settings is never found."""
        recipe, dataset = self.setup.unplaced, self.setup.dataset
        # The digest shows whatever difference these two make.
        recipe = replace(recipe, data=replace(recipe.data, near_copies=None, label_column=None))
        facts = [stable_text(recipe), dataset.digest, self.setup.hardware.precision]
        if isinstance(recipe.model, OwnModel):
            classes, shape = len(dataset.task.classes), recipe.modality.input_shape
            facts.append(recipe.model.behaviour(classes, shape))
        key, model = sha256(" ".join(facts).encode()).hexdigest(), recipe.model.rpartition("/")[2]
        return RunFolder(
            self.study / "runs" / f"{model}-{recipe.method}-seed{recipe.seed}-{key[:10]}"
        )

    def result(self) -> Result | None:
        return Result.read(self.folder) if self.folder.is_complete else None

    def train(self, advance: Advance, overwrite: bool, tensorboard: bool) -> None:
        """Train, or go on training. `advance` is given shares of the run."""
        setup = self.setup
        dataset, recipe, hardware = setup.dataset, setup.recipe, setup.hardware
        if multiprocessing.parent_process() is None:  # a fork has no earlier runs
            gc.collect()  # they are in cycles, and hold their weights, stored outputs and graphs
        with (
            claimed(self.folder, resume=not overwrite, overwrite=overwrite) as folder,
            Run(folder, setup, on_progress=advance, tensorboard=tensorboard) as run,
        ):
            if not run.is_complete:
                classifier = fit(dataset, recipe, hardware, log=run.log, callback=run)
                run.save(classifier, run.score(classifier))


@contextmanager
def study_in(
    out: Path, outputs: Sequence[str], device: str, memory: float | None, quiet: bool
) -> Iterator["Study"]:
    """`outputs` are the names of the files that it will write there."""
    remedy = "try --at-once 1, or a lower batch_size or --memory. Finished runs are kept"
    with silenced(quiet), memory_checked(remedy), joined(device) as hardware:
        yield Study(out, list(outputs), hardware, memory)


class Study:
    def __init__(
        self, out: Path, outputs: list[str], hardware: Hardware, memory: float | None
    ) -> None:
        self.out, self.outputs, self.hardware, self.memory = out, outputs, hardware, memory
        self.workload, self._ranks = Workload(), hardware.ranks
        self.once = hardware.ranks.first
        """Does some work on the first rank alone, and gives all its result."""
        self.once(self._require_free)

    def timed(self, request: Request, table: Table) -> Request:
        """With the epochs that fit a run into the request's minutes. Timings differ from one start
        to the next, so the first decides, and is kept."""
        minutes, settings = request.minutes, request.settings
        if not minutes:
            return request
        asked = "auto" if request.is_auto else stable_text(as_recipe(request.recipe))
        wish = asked, sorted(settings.items()), request.effort, minutes
        key = repr((*wish, table.classes(), len(table.samples)))
        if request.own_model:
            key += request.own_model.layers
        kept = self.out / f"timed-{sha256(key.encode()).hexdigest()[:10]}.toml"

        def count_epochs(setup: Setup) -> int:
            return epochs_until(time.monotonic() + 60 * minutes, setup)

        def recipe() -> Recipe:
            if not kept.exists():
                with silenced(True):
                    setup = resolve(request, table, self.hardware.alone, self.memory, count_epochs)
                self._mark()
                write_whole(kept, to_toml(setup.unplaced).encode())
            return load_recipe(kept)

        return Request(self.once(recipe), {k: v for k, v in settings.items() if k == "model"})

    def plan(
        self, arms: Mapping[str, Request], table: Table, seeds: Sequence[int]
    ) -> dict[str, list[Trial]]:
        """Each arm's trials, by seed."""
        found = resolve_each(list(arms.values()), table, self.hardware, self.memory, seeds)
        if not all(
            {"test", "validation"} & s.dataset.splits.keys() for each in found for s in each
        ):
            raise InputError("a study needs held-out samples to score, and there are none")
        return {
            name: [
                Trial(replace(setup, hardware=setup.hardware.alone), self.out) for setup in setups
            ]
            for name, setups in zip(arms, found, strict=True)
        }

    def results(self, trials: Sequence[Trial]) -> list[Result | None]:
        """From whichever rank's disk has each."""
        found = self._ranks.gather([trial.result() for trial in trials])
        return [next(filter(None, copies), None) for copies in zip(*found, strict=True)]

    def pending(self, trials: Sequence[Trial], overwrite: bool = False) -> list[Trial]:
        """Those still to run, each once, and a seed at a time."""
        done = self.results(trials)
        left = {
            t.folder.path: t for t, run in zip(trials, done, strict=True) if overwrite or not run
        }
        return sorted(left.values(), key=lambda trial: trial.setup.unplaced.seed)

    def seconds(self, pending: Sequence[Trial], at_once: int | None) -> float:
        setups = [trial.setup for trial in pending]
        return self.once(lambda: self.workload.seconds(setups, at_once, self._ranks.count))

    def run(
        self,
        pending: Sequence[Trial],
        at_once: int | None = None,
        overwrite: bool = False,
        tensorboard: bool = False,
    ) -> None:
        ranks, work = self._ranks, self.workload.work
        ours = pending[ranks.rank :: ranks.count]
        at_once = self.workload.at_once([trial.setup for trial in ours], at_once)
        self.once(self._mark)
        if not ours:
            return

        def task(trial: Trial, advance: Advance) -> None:
            whole = work(trial.setup)
            trial.train(lambda share: advance(share * whole), overwrite, tensorboard)

        where = f", over {ranks.count} processes" if ranks.count > 1 else ""
        say(f"Runs to train: {len(pending)}{where}, {at_once} at once")
        total = sum(work(trial.setup) for trial in ours)
        with Progress("Training", total) as progress, silenced(True):
            if at_once == 1:
                for trial in ours:
                    task(trial, progress.advance)
            else:
                import_compiler()  # every optimizer does, and so each fork would
                import_module("sklearn.metrics")  # and every score
                run_forked((partial(task, trial) for trial in ours), at_once, progress.advance)

    def _own_files(self) -> list[str]:
        mark = self.out / _MARK
        if not mark.exists():
            return []
        return study_files(mark.read_text(encoding="utf-8").splitlines(), self.outputs)

    def _require_free(self) -> None:
        if self.out.is_file():
            raise InputError(f"{self.out} is a file, and a study needs a folder")
        own = self._own_files()
        if others := [n for n in self.outputs if (self.out / n).exists() and n not in own]:
            raise InputError(
                f"{self.out} already holds {others[0]}, not from a study; use another --out"
            )

    def _mark(self) -> None:
        mark, own = self.out / _MARK, self._own_files()
        self.out.mkdir(parents=True, exist_ok=True)
        if not (mark.exists() and set(self.outputs) <= set(own)):
            write_whole(mark, "\n".join(dict.fromkeys([*own, *self.outputs])).encode())
