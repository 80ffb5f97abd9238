"""How many epochs fit in the time that `--minutes` gives."""

import copy
import statistics
import time
from itertools import islice

from twofold.classifier.classifier import Classifier
from twofold.commands.run_data import RunData
from twofold.training.loop import Trainer

SHARE_PLANNED = 0.95
"""Of the time before a deadline. The rest is for saving, and for drift."""


def epochs_until(
    deadline: float, trial: Trainer, classifier: Classifier, data: RunData, ranks: int
) -> int:
    """Time a few of `trial`'s steps, which are undone, and a few predictions."""
    recipe, before = trial.recipe, copy.deepcopy(trial.model.state_dict())
    step = time_a_step(trial) / ranks
    trial.model.load_state_dict(before)
    scoring = time_a_prediction(classifier, data) / ranks
    test, validation, refit = (len(data.stores.get(s, ())) for s in ("test", "validation", "refit"))
    epoch = step * trial.plan.steps / recipe.epochs * (1 + refit / len(trial.labels))
    epoch += scoring * validation / recipe.validate_every
    left = deadline - time.monotonic() - scoring * (test + validation + len(data.held_back))
    # On stored outputs there is little more to learn after a few passes, and more overfits.
    most = (3 if trial.objective.run else 20) * recipe.epochs
    return min(max(int(SHARE_PLANNED * left / epoch), 1), most)


def time_a_step(trainer: Trainer) -> float:
    """Train for a second or so, and return the seconds of a usual step. The first two warm up."""
    times: list[float] = []
    while True:
        job, started = trainer.epoch(0), time.perf_counter()
        for _ in job:
            trainer.labels[0].item()  # wait for the device
            times.append(time.perf_counter() - started)
            started += times[-1]
            if len(times) >= 4 and sum(times[2:]) >= 0.7:
                job.close()
                return statistics.median(times[2:])


def time_a_prediction(classifier: Classifier, data: RunData) -> float:
    count = 2 * classifier.batch_size
    arrays = list(islice(data.stores["train"].arrays(), count))
    for _ in range(2):  # the first time warms up
        started = time.perf_counter()
        list(classifier.probabilities(arrays))
    return (time.perf_counter() - started) / len(arrays)
