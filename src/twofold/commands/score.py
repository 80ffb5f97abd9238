"""`evaluate` and `predict`."""

from contextlib import suppress
from dataclasses import replace
from os import fspath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier, Prediction, load
from twofold.classifier.metrics import Answers, answer
from twofold.classifier.scoring import Score, findings, score
from twofold.console import Progress, silenced
from twofold.data import loading
from twofold.data.loading import Loaded, account_for_left_out
from twofold.data.near_copies import find_originals
from twofold.data.overlaps import find_copies
from twofold.data.sources.any_source import Data, read_table
from twofold.data.table import Table, class_indices
from twofold.errors import InputError
from twofold.paths import StrPath
from twofold.recipes.files import load_recipe
from twofold.training.run_folder import Record, RunFolder


def evaluate(
    run: StrPath,
    data: Data,
    *,
    label_column: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    quiet: bool = False,
) -> Score:
    """Score a run on `data`'s test split, else its validation split, else all of it.

    Samples that the run trained on never count, nor do near copies of them, so the folder that was
    trained on gives the score on what the run held out. `label_column` is by default the run's.
    """
    with silenced(quiet):
        classifier, folder = load(run, device=device, precision=precision), RunFolder(run)
        record, whole = folder.read_record(), read_for(classifier, folder, data, label_column)
        split = held_out_split(whole)
        loaded = loading.load(_part(whole, split), classifier.decoder, memory=0)
        table, prints = loaded.table, loaded.fingerprints
        account_for_left_out(table)
        if record.sketches is None:
            trained = loaded
            if split != "all":
                trained = loading.load(_part(whole, "train"), classifier.decoder, memory=0)
            record = _with_sketches(record, trained)
        is_trained = torch.isin(prints, record.trained)
        chosen, held_out = ~is_trained, False
        if split == "all" and (own := _held_out(table, prints, record)):
            (split, chosen), held_out = own, True
        chosen = chosen & ~is_trained
        is_near = chosen & _near_copies(loaded, record)
        if not (rows := torch.where(chosen & ~is_near)[0].tolist()):
            raise InputError(
                f"{fspath(run)} trained on every {table.kind} that would be scored, on a near copy "
                "of it, or on its group"
            )
        answers = _answer(classifier, loaded, rows)
    near = record.sketches is not None and len(record.sketches) > 0
    remarks = findings(table, find_copies(table, loaded.originals(near), prints))
    seen = torch.isin(prints[rows], record.held_out.get("validation", prints[:0]))
    if split != "validation":
        remarks["in_validation"] = int(seen.sum())
    temperature = classifier.description.temperature
    if split != "test" and temperature and temperature.split == "validation" and seen.any():
        remarks["chose"] = "the temperature"
    remarks |= {"split": split, "held_out": held_out}
    remarks |= {"trained_on": int(is_trained.sum()), "near_copies": int(is_near.sum())}
    return score(answers, classifier.classes, **remarks)


def read_for(
    classifier: Classifier, folder: RunFolder, data: Data, label_column: str | None
) -> Table:
    """Data of the model's kind. The run's own label column serves, if the data has it."""
    table = None
    if label_column is None and folder.recipe.exists():
        own = load_recipe(folder.recipe).data.label_column
        with suppress(InputError):
            table = read_table(data, own) if own else None
    table, kind = table or read_table(data, label_column), classifier.decoder.kind
    if table.kind != kind:
        raise InputError(f"the model takes {kind}s, and the data is {table.kind}s")
    return table


def held_out_split(table: Table) -> str:
    return next((name for name in ("test", "validation") if table.rows(name)), "all")


def _part(table: Table, split: str) -> Table:
    samples = [sample for sample in table.samples if split in ("all", sample.split)]
    left_out = [e for e in table.left_out if e.label is None or split in ("all", e.split)]
    return replace(table, samples=samples, left_out=left_out)


def _with_sketches(record: Record, loaded: Loaded) -> Record:
    """A run from before format version 5 has none, but its training samples may be at hand."""
    row_of = {each: row for row, each in enumerate(loaded.fingerprints.tolist())}
    sketches = np.zeros((len(record.trained), loaded.sketches.shape[1]), np.int8)
    for place, each in enumerate(record.trained.tolist()):
        if each in row_of:
            sketches[place] = loaded.sketches[row_of[each]]
    return record._replace(sketches=torch.from_numpy(sketches))


def _near_copies(loaded: Loaded, record: Record) -> Tensor:
    """A mask of the near copies of training samples. What the run has judged stays judged so."""
    prints, count = loaded.fingerprints, len(record.trained)
    is_near, judged = torch.zeros(len(prints), dtype=torch.bool), [record.trained]
    if record.near_copies is not None:
        is_near = torch.isin(prints, record.near_copies)
        judged += record.held_out.values()
    is_new = ~torch.isin(prints, torch.cat(judged))
    if is_new.any() and record.sketches is not None and len(record.sketches):
        labels = [record.classes[label] for label in record.labels.tolist()]
        labels += [sample.label for sample in loaded.table.samples]
        both = torch.cat([record.trained, prints])
        sketches = np.concatenate([record.sketches.numpy(), loaded.sketches])
        originals = find_originals(both.tolist(), sketches, labels, loaded.table.kind)
        is_near |= is_new & torch.from_numpy(np.isin(originals[count:], originals[:count]))
    return is_near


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


def _answer(classifier: Classifier, loaded: Loaded, rows: list[int]) -> Answers:
    labels = class_indices((loaded.table.samples[row] for row in rows), classifier.classes)
    arrays, answers = loaded.store.subset(rows).arrays(classifier.hardware.ahead), []
    with classifier.hardware.tuned(), Progress("Scoring", len(rows)) as progress:
        for scores, label in zip(classifier.probabilities(arrays), labels, strict=True):
            answers.append(answer(scores, label))
            progress.advance(1)
    return Answers.of(answers)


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
