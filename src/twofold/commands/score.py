"""`evaluate` and `predict`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier, Prediction, load
from twofold.classifier.scoring import Score, accuracy, findings, guesses
from twofold.console import Progress, silenced
from twofold.data.items import fingerprint
from twofold.data.loading import account_for_left_out
from twofold.data.sources.any_source import Data, read_table
from twofold.data.store import decode_each, reason
from twofold.data.table import LeftOut, Sample, Table, class_indices
from twofold.errors import InputError
from twofold.storage import StrPath
from twofold.training.run_folder import Record, RunFolder


def evaluate(
    run: StrPath,
    data: Data,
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
        record, table = RunFolder(run).read_record(), read_table(data)
        if table.kind != classifier.decoder.kind:
            raise InputError(
                f"{run} takes {classifier.decoder.kind}s, and the data is {table.kind}s"
            )
        split = next((name for name in ("test", "validation") if table.rows(name)), "all")
        table, prints = _fingerprinted(table, split)
        is_trained = torch.isin(prints, record.trained)
        chosen, held_out = ~is_trained, False
        if split == "all" and (own := _held_out(table, prints, record)):
            (split, chosen), held_out = own, True
        samples = [table.samples[row] for row in torch.where(chosen & ~is_trained)[0].tolist()]
        class_indices(samples, classifier.classes)  # refuse an unknown class before any work
        remarks = findings(table, prints)
        guessed, read = _guess(classifier, samples, table)
        passed_over = len(table.samples) - len(samples)
        account_for_left_out(replace(table, samples=read, passed_over=passed_over))
    if not read:
        raise InputError(
            f"{run} trained on every {table.kind} that would be scored, or on its group"
        )
    remarks |= {"unreadable": len(table.damaged), "held_out": held_out}
    if split != "validation" and "validation" in record.held_out:
        seen = torch.isin(prints, record.held_out["validation"]) & chosen & ~is_trained
        remarks["in_validation"] = int(seen.sum())
    right = accuracy(guessed, class_indices(read, classifier.classes))
    return Score(right, len(read), split, int(is_trained.sum()), **remarks)


def _fingerprinted(table: Table, split: str) -> tuple[Table, Tensor]:
    """The table of that split alone, and the fingerprint of each of its samples."""
    part = replace(table, samples=[], left_out=[])
    part.left_out += (e for e in table.left_out if e.label is None or split in ("all", e.split))
    prints = []
    for sample in (s for s in table.samples if split in ("all", s.split)):
        try:
            prints.append(fingerprint(sample.item))
            part.samples.append(sample)
        except (OSError, ValueError) as error:
            part.left_out.append(LeftOut.unreadable(sample, reason(error)))
    return part, torch.tensor(prints, dtype=torch.int64)


def _held_out(table: Table, prints: Tensor, record: Record) -> tuple[str, Tensor] | None:
    """If this is the data that the run was trained on, the split that it held out, as a mask."""
    if torch.isin(record.trained, prints).float().mean() < 0.5:
        return None
    for split in ("test", "validation"):
        if split in record.held_out and (mask := torch.isin(prints, record.held_out[split])).any():
            return split, mask
    is_trained = torch.isin(prints, record.trained).tolist()
    heard = {s.group for s, trained in zip(table.samples, is_trained, strict=True) if trained}
    return "all", torch.tensor([not s.group or s.group not in heard for s in table.samples])


def _guess(
    classifier: Classifier, samples: list[Sample], table: Table
) -> tuple[list[int], list[Sample]]:
    """The guesses, and the samples that they are for. The others are left out of `table`."""
    read = []

    def arrays(progress: Progress) -> Iterator[Any]:
        items = [sample.item for sample in samples]
        decoded = decode_each(items, classifier.decoder, classifier.hardware.ahead)
        for sample, array in zip(samples, decoded, strict=True):
            progress.advance(1)
            if isinstance(array, str):
                table.left_out.append(LeftOut.unreadable(sample, array))
            else:
                read.append(sample)
                yield array

    with classifier.hardware.tuned(), Progress("Scoring", len(samples)) as progress:
        return guesses(classifier, arrays(progress)), read


def predict(
    run: StrPath,
    inputs: StrPath | Iterable[StrPath],
    *,
    device: str = "auto",
    precision: str = "auto",
) -> list[Prediction]:
    """Classify files, and those below folders, with a run's model."""
    return load(run, device=device, precision=precision).predict(inputs)
