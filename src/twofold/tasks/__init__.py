"""What a classifier answers. All that tells the tasks apart is in their own modules."""

from collections.abc import Sequence

from twofold.tasks.classes import Classes
from twofold.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classes": Classes,
}
"""A line here registers a task, under the name that `model.json` gives it. The first is the
default, and any other that accepts the labels takes its place."""


def choose_task(labels: Sequence[str]) -> Task:
    """For these distinct labels of the training samples, in the data's order."""
    return next(task for task in reversed(TASKS.values()) if task.accepts(labels)).of(labels)
