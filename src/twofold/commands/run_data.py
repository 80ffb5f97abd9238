"""A run's samples: read, checked and split."""

from functools import cached_property
from hashlib import sha256

import torch

from twofold.classifier.classifier import Classifier
from twofold.classifier.metrics import Answers, answer
from twofold.classifier.scoring import Score, findings, score
from twofold.console import say
from twofold.data.labels import require_no_measurements
from twofold.data.loading import MEMORY, Loaded, account_for_left_out, load
from twofold.data.mirroring import Mirroring, judge_mirroring
from twofold.data.overlaps import copies_among, find_copies
from twofold.data.splits import choose_splits, hold_back, require_classes, wanted
from twofold.data.table import SPLITS, Table, class_indices
from twofold.errors import InputError, listing
from twofold.recipes.recipe import Recipe
from twofold.training.ranks import ALONE, Ranks
from twofold.training.run_folder import Record

FEWEST_TO_CALIBRATE = 8
FEWEST_IN_VALIDATION = 50
"""To calibrate on it, and not on training samples that are held back."""


class RunData:
    """`stores` and `labels` are by split. Held-out copies of training files are in neither.

    Where the recipe refits, the split `refit` is `train` and `validation` together.
    `held_back` are the rows of `train` that calibrate the model before it learns from them.
    """

    def __init__(
        self,
        table: Table,
        recipe: Recipe,
        memory: float | None,
        *,
        part_copies: bool = False,
        shelf: Loaded | None = None,
    ) -> None:
        """`part_copies` splits as format version 1 did, with no regard for identical files.
        `shelf` holds the samples, if they have been read already."""
        self.own_splits = {sample.split for sample in table.samples}
        self.memory = MEMORY if memory is None else memory
        if not table.damaged:  # else they may be the cause, and are named first
            require_classes(table)
        require_no_measurements([sample.label for sample in table.samples])
        needed = wanted(table, recipe.data, recipe.seed)
        loaded = shelf.part(needed) if shelf else load(needed, recipe.decoder, self.memory)
        account_for_left_out(loaded.table)
        self.fingerprints = prints = loaded.fingerprints
        near = recipe.data.near_copies is not False
        originals = loaded.originals(near)
        ties = range(len(prints)) if part_copies else originals
        self.table = choose_splits(loaded.table, prints.tolist(), ties, recipe.data, recipe.seed)
        self.copies = find_copies(self.table, originals, prints)
        self.classes, self.findings = self.table.classes(), findings(self.table, self.copies)

        rows = {split: self.table.rows(split) for split in SPLITS}
        if recipe.refit:
            rows["refit"] = rows["train"] + rows["validation"]
        learned = "refit" if recipe.refit else "train"
        seen = {"validation": rows["train"], "test": rows[learned]}
        self.stores, self.labels, self.trained_on, self.near_copies = {}, {}, {}, {}
        for split, all_rows in rows.items():
            identical, near_only = copies_among(all_rows, seen.get(split, []), prints, originals)
            left_out = {*identical, *near_only}
            kept = [row for row in all_rows if row not in left_out]
            self.trained_on[split], self.near_copies[split] = len(identical), near_only
            if kept:
                samples = (self.table.samples[row] for row in kept)
                self.labels[split] = class_indices(samples, self.classes)
                self.stores[split] = loaded.store.subset(kept)
            elif all_rows:
                say(f"Every {split} sample is a copy of a training sample, so none is scored")
        self._originals = [originals[row] for row in rows["train"]]
        self.held_back: list[int] = []
        # A subset is all that the run may choose by, and the data's own validation is beyond it.
        is_allowed = not (recipe.data.per_class and "validation" in self.own_splits)
        is_enough = len(self.stores.get("validation", ())) >= FEWEST_IN_VALIDATION
        self.calibrates_on_validation = bool(recipe.calibration.share) and is_allowed and is_enough
        if recipe.calibration.share and not self.calibrates_on_validation:
            held = set(hold_back(self.table, ties, recipe.calibration.share, recipe.seed))
            if len(held) >= FEWEST_TO_CALIBRATE:
                self.held_back = [place for place, row in enumerate(rows["train"]) if row in held]
        held_out, labels = (
            {s: prints[rows[s]] for s in SPLITS[1:]},
            torch.tensor(self.labels[learned]),
        )
        held_back = prints[rows["train"]][self.held_back]
        self._unscored = self.near_copies["validation"] + self.near_copies["test"]
        sketches = torch.from_numpy(loaded.sketches[rows[learned]])
        self.record = Record(
            prints[rows[learned]],
            labels,
            self.classes,
            held_out,
            held_back,
            sketches if near else sketches[:0],
            prints[self._unscored],
        )

    @cached_property
    def digest(self) -> str:
        """Stands for every sample's content, label and split, in order."""
        samples = [(sample.label, sample.split, sample.group) for sample in self.table.samples]
        facts = samples, self.classes, self.fingerprints.tolist(), *self._unscored
        return sha256(repr(facts).encode()).hexdigest()

    @cached_property
    def mirroring(self) -> Mirroring:
        """Of the training pictures, each counted once."""
        rows = sorted({original: row for row, original in enumerate(self._originals)}.values())
        labels = torch.tensor(self.labels["train"])[rows]
        return judge_mirroring(self.stores["train"].subset(rows), labels)

    def require_same_on_all(self, ranks: Ranks) -> None:
        digests = ranks.gather(self.digest) if ranks.count > 1 else []
        if others := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise InputError(f"the data that rank {listing(others)} sees differs from rank 0's")

    def answers(self, classifier: Classifier, split: str, ranks: Ranks = ALONE) -> Answers:
        """Each rank answers for its own part of the split."""
        rows, labels = ranks.part(len(self.labels[split])), self.labels[split]
        arrays = self.stores[split].subset(rows).arrays(classifier.hardware.ahead)
        found = zip(classifier.probabilities(arrays), rows, strict=True)
        parts = ranks.gather([answer(scores, labels[row]) for scores, row in found], soon=True)
        return Answers.of(row for part in parts for row in part)

    def score(self, answers: Answers, split: str) -> Score:
        return score(
            answers,
            self.classes,
            split=split,
            trained_on=self.trained_on[split],
            near_copies=len(self.near_copies[split]),
            held_out=split not in self.own_splits,
            chose="the temperature" * (split == "validation" and self.calibrates_on_validation),
            **self.findings | ({} if split == "test" else {"in_validation": 0}),
        )
