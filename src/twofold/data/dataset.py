"""Decoded samples with their targets, divided into the splits that a run uses."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twofold.console import say
from twofold.data.loading import MEMORY, Loaded, account_for_left_out
from twofold.data.overlaps import copies_among, find_copies, score_remarks
from twofold.data.splits import Selection, calibration_rows, choose_splits, find_clusters
from twofold.data.table import SPLITS
from twofold.media.defaults import Invariances
from twofold.media.store import Store
from twofold.tasks import choose_task

MOST_FOLDS = 10
FEWEST_TO_CALIBRATE = 8
FEWEST_IN_VALIDATION = 50
"""To calibrate on it, and not on training samples that are set aside for a while."""


@dataclass(frozen=True)
class Split:
    store: Store
    targets: Tensor
    remarks: Mapping[str, Any] = field(default_factory=dict)
    """The fields of its `Score` that follow from the data."""

    def __len__(self) -> int:
        return len(self.store)

    def subset(self, rows: Sequence[int]) -> "Split":
        return Split(self.store.subset(rows), self.targets[list(rows)])


class Record(NamedTuple):
    """The hashes of a run's samples, by which it knows them again under any name."""

    trained: Tensor
    targets: Tensor
    classes: list[str]
    held_out: dict[str, Tensor]
    """Of `validation` and `test`."""
    calibration: Tensor
    """Of the training samples that the temperature is fitted to."""
    sketches: Tensor | None
    """Of the training samples, by which their near copies are known. Earlier runs have none."""
    near_copies: Tensor | None
    """Of the held-out samples that are near copies of training ones. Earlier runs have none."""


class Dataset:
    """`splits` has those of `train`, `validation` and `test` that have samples, less any held-out
    copies of training samples. With `refit`, the split of that name is the first two together.

    `calibration_rows` are the rows of `train` that calibrate the model before it learns from them.
    """

    def __init__(
        self,
        loaded: Loaded,
        selection: Selection,
        seed: int = 0,
        *,
        calibration_share: float = 0.0,
        refit: bool = False,
        memory: float = MEMORY,
        keep_copies_together: bool = True,
    ) -> None:
        """`memory` is the GiB that may be held of what is computed from the samples."""
        account_for_left_out(loaded.table)
        self.memory, self._hashes = memory, loaded.fingerprints
        self._own_splits = {sample.split for sample in loaded.table.samples}
        near = selection.near_copies is not False
        self._originals = originals = loaded.originals(near)
        ties = originals if keep_copies_together else range(len(originals))
        self.table = choose_splits(loaded.table, self._hashes.tolist(), ties, selection, seed)
        self.copies = find_copies(self.table, originals, self._hashes)
        self.task = choose_task(self.table.classes())

        rows = {name: self.table.rows(name) for name in SPLITS}
        learned = rows["train"] + rows["validation"] if refit else rows["train"]
        validation = self._without_copies(rows["validation"], rows["train"])
        test = self._without_copies(rows["test"], learned)
        self._near_copies = validation.near_copies + test.near_copies

        # A subset is all that the run may choose by, and the data's own validation is beyond it.
        is_allowed = not (selection.per_class and "validation" in self._own_splits)
        is_enough = len(validation.kept) >= FEWEST_IN_VALIDATION
        self.calibrates_on_validation = bool(calibration_share) and is_allowed and is_enough
        self.calibration_rows: list[int] = []
        if calibration_share and not self.calibrates_on_validation:
            aside = set(calibration_rows(self.table, ties, calibration_share, seed))
            if len(aside) >= FEWEST_TO_CALIBRATE:
                self.calibration_rows = [n for n, row in enumerate(rows["train"]) if row in aside]

        def split(some: list[int], **remarks: Any) -> Split:
            targets = self.task.targets(self.table.samples[row].label for row in some)
            return Split(loaded.store.subset(some), targets, remarks)

        self.splits = {"train": split(rows["train"])}
        for name, part in {"validation": validation, "test": test}.items():
            if part.kept:
                self.splits[name] = split(part.kept, **self._remarks(name, part))
            elif rows[name]:
                say(f"Every {name} sample is a copy of a training sample, so none is scored")
        if refit:
            self.splits["refit"] = split(learned)
        self.record = Record(
            trained=self._hashes[learned],
            targets=self.learned.targets,
            classes=list(self.task.classes),
            held_out={name: self._hashes[rows[name]] for name in SPLITS[1:]},
            calibration=self._hashes[rows["train"]][self.calibration_rows],
            sketches=torch.from_numpy(loaded.sketches[learned if near else []]),
            near_copies=self._hashes[self._near_copies],
        )

    @property
    def learned(self) -> Split:
        """What the final model trains on."""
        return self.splits.get("refit", self.splits["train"])

    def folds(self, split: str) -> Tensor:
        """Each sample's fold in a cross-validation of `train` or `refit`. Copies and groups stay
        whole, and each fold takes about the same share of every class: leaving out one sample at a
        time would handicap its class, and understate the accuracy by points."""
        from sklearn.model_selection import StratifiedGroupKFold

        rows = self.table.rows("train")
        if split == "refit":
            rows += self.table.rows("validation")
        clusters = torch.tensor(find_clusters(self.table, self._originals))[rows]
        strata = self.task.strata(self.splits[split].targets)
        sizes, folds = strata.unique(return_counts=True)[1], torch.zeros_like(strata)
        count = min(
            max(int(sizes.median()), 2), MOST_FOLDS, int(sizes.max()), len(clusters.unique())
        )
        if count > 1:
            with warnings.catch_warnings(action="ignore"):  # that some class is smaller
                parts = StratifiedGroupKFold(count).split(strata, strata.numpy(), clusters.numpy())
                for number, (_, members) in enumerate(parts):
                    folds[members] = number
        return folds

    def count(self, split: str) -> int:
        return len(self.splits.get(split, ()))

    @cached_property
    def digest(self) -> str:
        """Stands for every sample's content, label and split, in order."""
        samples = [(sample.label, sample.split, sample.group) for sample in self.table.samples]
        facts = samples, list(self.task.classes), self._hashes.tolist(), *self._near_copies
        return sha256(repr(facts).encode()).hexdigest()

    @cached_property
    def invariances(self) -> Invariances:
        """Of the training samples, with one of each set of copies."""
        originals = (self._originals[row] for row in self.table.rows("train"))
        rows = sorted({original: row for row, original in enumerate(originals)}.values())
        distinct = self.splits["train"].subset(rows)
        strata = self.task.strata(distinct.targets)
        return distinct.store.modality.invariances(distinct.store, strata)

    def _without_copies(self, rows: list[int], learned: list[int]) -> "_HeldOut":
        identical, near = copies_among(rows, learned, self._hashes, self._originals)
        left_out = {*identical, *near}
        return _HeldOut([row for row in rows if row not in left_out], identical, near)

    def _remarks(self, name: str, part: "_HeldOut") -> dict[str, Any]:
        remarks = score_remarks(self.table, self.copies)
        if name == "validation":
            remarks["in_validation"] = 0
            remarks["chose"] = "the temperature" if self.calibrates_on_validation else ""
        remarks |= {"trained_on": len(part.identical), "near_copies": len(part.near_copies)}
        return remarks | {"split": name, "held_out": name not in self._own_splits}


class _HeldOut(NamedTuple):
    kept: list[int]
    identical: list[int]
    near_copies: list[int]
