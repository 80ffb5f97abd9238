"""`evaluate` and `predict`."""

from collections.abc import Iterator
from dataclasses import replace
from os import fspath
from typing import Any

import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier, Prediction, load
from twofold.classifier.metrics import Answers, answer
from twofold.classifier.scoring import Score, findings, score
from twofold.console import Progress, silenced
from twofold.data.items import fingerprint
from twofold.data.loading import account_for_left_out
from twofold.data.sources.any_source import Data, read_table
from twofold.data.store import decode_each, reason
from twofold.data.table import LeftOut, Sample, Table, class_indices
from twofold.errors import InputError
from twofold.paths import StrPath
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
        record, table = RunFolder(run).read_record(), read_for(classifier, data)
        split = held_out_split(table)
        table, prints = _fingerprinted(table, split)
        is_trained = torch.isin(prints, record.trained)
        chosen, held_out = ~is_trained, False
        if split == "all" and (own := _held_out(table, prints, record)):
            (split, chosen), held_out = own, True
        samples = [table.samples[row] for row in torch.where(chosen & ~is_trained)[0].tolist()]
        class_indices(samples, classifier.classes)  # refuse an unknown class before any work
        remarks = findings(table, prints)
        answers, read = _answer(classifier, samples, table)
        passed_over = len(table.samples) - len(samples)
        account_for_left_out(replace(table, samples=read, passed_over=passed_over))
    if not read:
        raise InputError(
            f"{fspath(run)} trained on every {table.kind} that would be scored, or on its group"
        )
    remarks |= {"unreadable": len(table.damaged), "held_out": held_out}
    seen = torch.isin(prints, record.held_out.get("validation", prints[:0])) & chosen & ~is_trained
    if split != "validation":
        remarks["in_validation"] = int(seen.sum())
    temperature = classifier.description.temperature
    if split != "test" and temperature and temperature.split == "validation" and seen.any():
        remarks["chose"] = "the temperature"
    remarks |= {"split": split, "trained_on": int(is_trained.sum())}
    return score(Answers.of(answers), classifier.classes, **remarks)


def read_for(classifier: Classifier, data: Data) -> Table:
    table, kind = read_table(data), classifier.decoder.kind
    if table.kind != kind:
        raise InputError(f"the model takes {kind}s, and the data is {table.kind}s")
    return table


def held_out_split(table: Table) -> str:
    return next((name for name in ("test", "validation") if table.rows(name)), "all")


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


def _answer(
    classifier: Classifier, samples: list[Sample], table: Table
) -> tuple[list[Any], list[Sample]]:
    """The answers, and the samples that they are for. The others are left out of `table`."""
    read, index = [], {name: number for number, name in enumerate(classifier.classes)}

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
        found = enumerate(classifier.probabilities(arrays(progress)))
        return [answer(scores, index[read[row].label]) for row, scores in found], read


def predict(
    run: StrPath,
    inputs: Any,
    *,
    rate: int | None = None,
    top: int | None = None,
    min_confidence: float = 0.0,
    device: str = "auto",
    precision: str = "auto",
) -> list[Prediction]:
    """Classify with a run's model; see `Classifier.predict`."""
    classifier = load(run, device=device, precision=precision)
    return classifier.predict(inputs, rate=rate, top=top, min_confidence=min_confidence)
