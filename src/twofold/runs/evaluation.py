"""Which samples of some data a stored run may be scored on."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from twofold.classifier.classifier import Classifier
from twofold.data.dataset import Record, Split
from twofold.data.loading import Loaded, account_for_left_out, load
from twofold.data.near_copies import find_originals
from twofold.data.overlaps import find_copies, score_remarks
from twofold.data.sources.any_source import Data, read_table
from twofold.data.table import Table
from twofold.errors import InputError
from twofold.recipes.recipe import load_recipe
from twofold.runs.folder import RunFolder
from twofold.runs.migrations import with_sketches
from twofold.runs.result import Result
from twofold.tasks.score import Score
from twofold.tasks.task import Task


def read_for(
    classifier: Classifier, folder: RunFolder, data: Data, label_column: str | None
) -> Table:
    """Data of the model's kind. The run's own label column serves, if the data has it."""
    table = None
    if label_column is None and folder.recipe.exists():
        own = load_recipe(folder.recipe).data.label_column
        with suppress(InputError):
            table = read_table(data, own) if own else None
    table, kind = table or read_table(data, label_column), classifier.modality.kind
    if table.kind != kind:
        raise InputError(f"the model takes {kind}s, and the data is {table.kind}s")
    return table


def unseen_split(classifier: Classifier, folder: RunFolder, whole: Table) -> Split | Score:
    """The test split, else the validation split, else all; less what the run learned from. If
    the data is just what it learned from, its cross-validated score stands in, if it has one."""
    record, name = folder.read_record(), whole.held_out_split
    loaded = load(whole.only(name), classifier.modality, memory=0)
    table, hashes = loaded.table, loaded.fingerprints
    account_for_left_out(table)
    if record.sketches is None:
        trained = loaded if name == "all" else load(whole.only("train"), classifier.modality, 0)
        record = with_sketches(record, trained)
    is_trained = torch.isin(hashes, record.trained)
    chosen, held_out = ~is_trained, False
    if name == "all" and (own := _held_out(table, hashes, record)):
        name, chosen, held_out = own[0], own[1] & ~is_trained, True
    is_near = chosen & _near_copies(loaded, record, classifier.task)
    if not (rows := torch.where(chosen & ~is_near)[0].tolist()):
        learned = zip(record.trained.tolist(), classifier.task.labels(record.targets), strict=True)
        is_same = sorted(learned) == sorted(zip(hashes.tolist(), loaded.labels, strict=True))
        if is_same and (score := Result.read(folder).cross_validation):
            return score
        raise InputError(
            f"{folder.path} trained on every {table.kind} that would be scored, on a near copy "
            "of it, or on its group"
        )
    near = record.sketches is not None and len(record.sketches) > 0
    remarks = score_remarks(table, find_copies(table, loaded.originals(near), hashes))
    seen = torch.isin(hashes[rows], record.held_out.get("validation", hashes[:0]))
    if name != "validation":
        remarks["in_validation"] = int(seen.sum())
    temperature = classifier.description.temperature
    if name != "test" and temperature and temperature.split == "validation" and seen.any():
        remarks["chose"] = "the temperature"
    remarks |= {"split": name, "held_out": held_out}
    remarks |= {"trained_on": int(is_trained.sum()), "near_copies": int(is_near.sum())}
    targets = classifier.task.targets(table.samples[row].label for row in rows)
    return Split(loaded.store.subset(rows), targets, remarks)


def _near_copies(loaded: Loaded, record: Record, task: Task) -> Tensor:
    """A mask of the near copies of training samples. What the run has judged stays judged so."""
    hashes, count = loaded.fingerprints, len(record.trained)
    is_near, judged = torch.zeros(len(hashes), dtype=torch.bool), [record.trained]
    if record.near_copies is not None:
        is_near = torch.isin(hashes, record.near_copies)
        judged += record.held_out.values()
    is_new = ~torch.isin(hashes, torch.cat(judged))
    if is_new.any() and record.sketches is not None and len(record.sketches):
        labels = task.labels(record.targets) + loaded.labels
        both = torch.cat([record.trained, hashes])
        sketches = np.concatenate([record.sketches.numpy(), loaded.sketches])
        originals = find_originals(both.tolist(), sketches, labels, loaded.store.modality.sketcher)
        is_near |= is_new & torch.from_numpy(np.isin(originals[count:], originals[:count]))
    return is_near


def _held_out(table: Table, hashes: Tensor, record: Record) -> tuple[str, Tensor] | None:
    """If this is the data that the run was trained on, the split that it held out, as a mask."""
    if torch.isin(record.trained, hashes).float().mean() < 0.5:
        return None
    for split in ("test", "validation"):
        if split in record.held_out and (mask := torch.isin(hashes, record.held_out[split])).any():
            return split, mask
    is_trained = torch.isin(hashes, record.trained).tolist()
    heard = {s.group for s, trained in zip(table.samples, is_trained, strict=True) if trained}
    return "all", torch.tensor([not s.group or s.group not in heard for s in table.samples])
