"""A run's samples: read, checked and split."""

import torch

from twofold.classifier.classifier import Classifier
from twofold.classifier.scoring import Score, accuracy, findings, guesses
from twofold.console import say
from twofold.data.loading import MEMORY, account_for_left_out, load
from twofold.data.splits import choose_splits, require_classes, wanted
from twofold.data.table import SPLITS, Table, class_indices
from twofold.recipes.recipe import Recipe
from twofold.training.run_folder import Record


class RunData:
    """`stores` and `labels` are by split. Held-out copies of training files are in neither.

    Where the recipe refits, the split `refit` is `train` and `validation` together.
    """

    def __init__(
        self, table: Table, recipe: Recipe, memory: float | None, part_copies: bool
    ) -> None:
        """`part_copies` splits as format version 1 did, with no regard for identical files."""
        self.own_splits = {sample.split for sample in table.samples}
        self.memory = MEMORY if memory is None else memory
        if not table.damaged:  # else they may be the cause, and are named first
            require_classes(table)
        loaded = load(wanted(table, recipe.data, recipe.seed), recipe.decoder, self.memory)
        account_for_left_out(loaded.table)
        prints = loaded.fingerprints
        ties = range(len(prints)) if part_copies else prints.tolist()
        self.table = choose_splits(loaded.table, ties, recipe.data, recipe.seed)
        self.classes, self.findings = self.table.classes(), findings(self.table, prints)

        rows = {split: self.table.rows(split) for split in SPLITS}
        if recipe.refit:
            rows["refit"] = rows["train"] + rows["validation"]
        learned = "refit" if recipe.refit else "train"
        seen = {"validation": prints[rows["train"]], "test": prints[rows[learned]]}
        self.stores, self.labels, self.trained_on = {}, {}, {}
        for split, all_rows in rows.items():
            copies = torch.isin(prints[all_rows], seen.get(split, prints[:0])).tolist()
            kept = [row for row, is_copy in zip(all_rows, copies, strict=True) if not is_copy]
            if kept:
                samples = (self.table.samples[row] for row in kept)
                self.labels[split] = class_indices(samples, self.classes)
                self.stores[split] = loaded.store.subset(kept)
                self.trained_on[split] = len(all_rows) - len(kept)
            elif all_rows:
                say(f"Every {split} sample is a copy of a training sample, so none is scored")
        held_out = {split: prints[rows[split]] for split in SPLITS[1:]}
        self.record = Record(
            seen["test"], torch.tensor(self.labels[learned]), self.classes, held_out
        )

    def score(self, classifier: Classifier, split: str) -> Score | None:
        if split not in self.stores:
            return None
        guessed = guesses(classifier, self.stores[split].arrays(classifier.hardware.ahead))
        remarks = self.findings | ({} if split == "test" else {"in_validation": 0})
        return Score(
            accuracy(guessed, self.labels[split]),
            len(guessed),
            split,
            self.trained_on[split],
            held_out=split not in self.own_splits,
            **remarks,
        )
