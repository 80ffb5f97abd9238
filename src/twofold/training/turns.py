"""Running jobs that pause after each step: one alone, or several in turns on one card."""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import torch

Outcome = TypeVar("Outcome")
Job = Generator[float, None, Outcome]
"""After each step it yields the share of an epoch that the step was."""


def finish(job: Job[Outcome]) -> Outcome:
    """Run a job to its end."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        return end.value
    finally:
        job.close()


def take_turns(jobs: Iterable[Job[Outcome]], at_once: int) -> Iterator[Outcome]:
    """Run CUDA jobs side by side, and yield what each returns when it ends.

    One small network leaves most of a card idle. Here each job queues its steps on a stream of its
    own, so the card runs several at once. Each draws the random numbers that it would alone.
    """
    waiting = iter(jobs)
    running = [(job, _Lane()) for job in islice(waiting, at_once)]
    try:
        while running:
            job, lane = running.pop(0)
            try:
                lane.advance(job)
                running.append((job, lane))
            except StopIteration as end:
                running += [(following, lane) for following in islice(waiting, 1)]
                yield end.value
    finally:
        for job, _ in running:
            job.close()


class _Lane:
    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.generator = torch.cuda.default_generators[torch.cuda.current_device()]
        # Graphs read their seed from memory that belongs to the state they were recorded under.
        self.cuda_state, self.cpu_state = self.generator.clone_state(), torch.get_rng_state()
        self.queued = [torch.cuda.Event() for _ in range(3)]

    def advance(self, job: Job[Any]) -> None:
        """Take one step, unless enough are queued that another job should go first."""
        if not self.queued[0].query():
            return
        shared = self.generator.graphsafe_get_state()
        self.generator.graphsafe_set_state(self.cuda_state)
        torch.set_rng_state(self.cpu_state)
        try:
            with torch.cuda.stream(self.stream):
                next(job)
        finally:
            self.generator.graphsafe_set_state(shared)
        self.cpu_state = torch.get_rng_state()
        self.queued.append(self.queued.pop(0))
        self.queued[-1].record(self.stream)
