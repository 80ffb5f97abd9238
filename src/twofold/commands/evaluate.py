"""`evaluate`: a run's score on samples that it did not learn from."""

from twofold.commands.predict import load
from twofold.console import Progress, silenced
from twofold.data.sources.any_source import Data
from twofold.models.own import ModelFunction
from twofold.runs.evaluation import read_for, unseen_split
from twofold.runs.folder import RunFolder
from twofold.storage import StrPath
from twofold.tasks.score import Score


def evaluate(
    run: StrPath,
    data: Data,
    *,
    label_column: str | None = None,
    model: ModelFunction | None = None,
    device: str = "auto",
    precision: str = "auto",
    quiet: bool = False,
) -> Score:
    """Score a run on `data`'s test split, else its validation split, else all of it.

    Samples that the run trained on never count, nor do near copies of them, so the folder that was
    trained on gives the score on what the run held out, or else its cross-validated one.
    `label_column` is by default the run's.
    """
    with silenced(quiet):
        classifier = load(run, model=model, device=device, precision=precision)
        folder = RunFolder(run)
        split = unseen_split(classifier, folder, read_for(classifier, folder, data, label_column))
        if isinstance(split, Score):
            return split
        with Progress("Scoring", len(split)) as progress:
            return classifier.evaluate(split, progress.advance).score
