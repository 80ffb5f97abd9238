"""`evaluate` and `predict`."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from twofold.classifier.classifier import Prediction, load
from twofold.classifier.scoring import Score, score
from twofold.console import Progress, silenced
from twofold.data.images import Decoded
from twofold.data.sources import StrPath, read_table
from twofold.data.table import class_indices
from twofold.errors import InputError
from twofold.training.run_folder import RunFolder


def evaluate(
    run: StrPath,
    data: StrPath,
    *,
    device: str = "auto",
    precision: str = "auto",
    quiet: bool = False,
) -> Score:
    """Score a run on `data`'s test split, else its validation split, else all of it.

    Samples that the run trained on never count, so the folder that was trained on gives the
    score on what the run held out.
    """
    with silenced(quiet):
        classifier = load(run, device=device, precision=precision)
        trained = RunFolder(run).trained_fingerprints()
        splits = read_table(data).splits
        split = next((name for name in ("test", "validation") if name in splits), "all")
        samples = splits["train" if split == "all" else split]
        labels = torch.tensor(class_indices(samples, classifier.classes))

        def parts() -> Iterator[tuple[Decoded, Tensor]]:
            with Progress("Scoring", len(samples)) as progress:
                for start, decoded in classifier.decode_in_parts([s.picture for s in samples]):
                    yield decoded, labels[start : start + len(decoded.pixels)]
                    progress.advance(len(decoded.pixels))

        result = score(classifier, parts(), trained, split)
    if result is None:
        raise InputError(f"{run} trained on every image that would be scored in {data}")
    return result


def predict(
    run: StrPath,
    inputs: StrPath | Iterable[StrPath],
    *,
    device: str = "auto",
    precision: str = "auto",
) -> list[Prediction]:
    """Classify image files, and the images below folders, with a run's model."""
    return load(run, device=device, precision=precision).predict(inputs)
