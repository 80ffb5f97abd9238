"""Running a study's trials: over torchrun's ranks, and several at once on each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from twofold.classifier.result import Result
from twofold.commands.run import Audience
from twofold.commands.trials import Trial
from twofold.commands.workload import Workload
from twofold.console import Progress, say, silenced
from twofold.errors import InputError, memory_checked
from twofold.storage import write_whole
from twofold.training.forks import Advance, run_forked
from twofold.training.hardware import Hardware
from twofold.training.ranks import Ranks, joined
from twofold.training.turns import Job, finish, take_turns


def names_in(given: str | Sequence[str] | None) -> list[str]:
    """Methods or rows, from a list or from one text with commas or spaces."""
    return given.replace(",", " ").split() if isinstance(given, str) else list(given or ())


@contextmanager
def study_in(out: Path, outputs: Sequence[str], device: str, quiet: bool) -> Iterator["Study"]:
    """`outputs` are the names of the files that it will write there."""

    def check() -> None:
        if out.is_file():
            raise InputError(f"{out} is a file, and a study needs a folder")
        mark = out / Study.MARK
        # Before version 0.5.0 the mark was empty, and did not list the study's files.
        own = (mark.read_text(encoding="utf-8").splitlines() or outputs) if mark.exists() else ()
        if others := [name for name in outputs if (out / name).exists() and name not in own]:
            raise InputError(
                f"{out} already holds {others[0]}, not from a study; use another --out"
            )

    remedy = "try --at-once 1, or a lower batch_size or --memory. Finished runs are kept"
    with silenced(quiet), memory_checked(remedy), joined(Hardware.choose(device).device) as ranks:
        ranks.first(check)
        yield Study(out, outputs, ranks)


class Study:
    MARK = ".twofold-study"

    def __init__(self, out: Path, outputs: Sequence[str], ranks: Ranks) -> None:
        self.out, self.outputs, self.ranks, self.workload = out, outputs, ranks, Workload()

    def mark(self) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        mark = self.out / self.MARK
        listed = mark.read_text(encoding="utf-8").splitlines() if mark.exists() else None
        if listed != []:
            write_whole(mark, "\n".join(dict.fromkeys([*(listed or ()), *self.outputs])).encode())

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

    def run(
        self,
        pending: Sequence[Trial],
        at_once: int | None,
        audience: Audience,
        overwrite: bool = False,
    ) -> None:
        ours, work = pending[self.ranks.rank :: self.ranks.count], self.workload.work
        at_once = self.workload.at_once(ours, at_once)
        self.ranks.first(self.mark)
        if not ours:
            return

        def job(trial: Trial, advance: Advance) -> Job[None]:
            whole = work(trial)
            return trial.job(lambda share: advance(share * whole), overwrite, audience)

        def task(trial: Trial, advance: Advance) -> None:
            finish(job(trial, advance))

        where = f", over {self.ranks.count} processes" * (self.ranks.count > 1)
        say(f"Runs to train: {len(pending)}{where}, {at_once} at once")
        with Progress("Training", sum(map(work, ours))) as progress, silenced(True):
            if at_once == 1:
                for trial in ours:
                    task(trial, progress.advance)
            elif ours[0].hardware.device.type == "cuda":
                with ours[0].hardware.tuned():  # the lanes belong to the current card
                    list(take_turns((job(trial, progress.advance) for trial in ours), at_once))
            else:
                import torch._dynamo  # every optimizer does, and so each fork would  # noqa: F401

                run_forked((partial(task, trial) for trial in ours), at_once, progress.advance)
