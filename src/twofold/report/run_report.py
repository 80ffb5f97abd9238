"""What a finished run's report holds."""

from typing import Any

import numpy as np

from twofold.classifier.explain import DECIDED_SAMPLES, decisions_on
from twofold.console import say
from twofold.data.dataset import Dataset
from twofold.data.overlaps import (
    across_splits,
    groups_across_splits,
    under_two_labels,
    worst_first,
)
from twofold.methods.controls import BLENDS
from twofold.models.cost import count_parameters
from twofold.report import plots
from twofold.report.examples import examples
from twofold.report.pages import write_page
from twofold.runs.result import SCORES
from twofold.runs.run import Finished
from twofold.storage import write_csv
from twofold.tasks.score import Answers, Score
from twofold.training.summary import describe_run, describe_training

SHOWN = 12
MOST_LISTED = 50
MOST_CLASSES = 120
"""In the page's matrix and table of classes. Of more, it shows those with the lowest F1."""
THRESHOLDS = 0.5, 0.7, 0.8, 0.9, 0.95, 0.99


def write_report(run: Finished, command: str) -> None:
    (folder, setup, classifier, log, evaluations), recipe = run, run.setup.recipe
    score, answers = next((evaluations[n] for n in SCORES if n in evaluations), (None, None))
    curves = {"run": [log.history]}
    keys = [k for k in ("validation_accuracy", "test_accuracy") if plots.has_curve(curves, k)]
    seconds = sum(entry["train_seconds"] for entry in log.history)
    training = f"{describe_training(recipe, setup.hardware)}; {seconds:,.0f} s"
    is_guessing = bool(score and score.no_better_than_guessing)  # and so no judge of labels
    write_page(
        folder.report,
        "run.html",
        name=folder.home.path.resolve().name,
        score=score,
        classes=_shown_classes(score) if score else [],
        temperature=classifier.description.temperature,
        mixes=recipe.uses("dpl") or recipe.method in BLENDS,
        curves=[] if recipe.features else [plots.by_epoch(curves, key) for key in ("loss", *keys)],
        answered=_answered(run, score.split, answers) if score and answers else None,
        doubts=None if is_guessing else _doubts(run),
        findings=_findings(setup.dataset),
        decisions=_decisions(run, score.split if score else "train"),
        facts=describe_run(recipe, setup.dataset, classifier) | {"Training": training},
        command=command,
        most_listed=MOST_LISTED,
    )


def _shown_classes(score: Score) -> list[str]:
    worst = sorted(score.classes, key=lambda n: 2 if (f1 := score.classes[n].f1) is None else f1)
    kept = set(worst[:MOST_CLASSES])
    return [name for name in score.classes if name in kept]


def _answered(run: Finished, split: str, answers: Answers) -> dict[str, Any]:
    dataset, classes = run.setup.dataset, run.classifier.classes
    scored = dataset.splits.get(split) or dataset.learned.subset(run.log.cross_validated_rows)
    table, store = dataset.table, scored.store
    wrong = np.flatnonzero(~answers.are_right)
    rows = wrong[np.argsort(-answers.confidences[wrong], kind="stable")[:SHOWN]].tolist()
    shown = examples(run.classifier, store, rows, answers.guesses[rows].tolist())
    mistakes = [
        {"example": example, "path": table.name(store.items[row])}
        | {"label": classes[answers.labels[row]], "guess": classes[answers.guesses[row]]}
        | {"confidence": answers.confidences[row]}
        for row, example in zip(rows, shown, strict=True)
    ]
    kept = ((least, answers.confidences >= least) for least in THRESHOLDS)
    thresholds = [
        (p, sure.mean(), answers.are_right[sure].mean()) for p, sure in kept if sure.any()
    ]
    plot = plots.coverage(answers)
    return {"plot": plot, "thresholds": thresholds, "mistakes": mistakes, "wrong": len(wrong)}


def _doubts(run: Finished) -> dict[str, Any]:
    """Write every training sample as CSV, the most doubtful first, and return those to show."""
    assert run.log.margins
    folder, dataset, (margins, rivals) = run.folder, run.setup.dataset, run.log.margins
    table, store, order = dataset.table, dataset.learned.store, margins.argsort(stable=True)
    columns = (
        order.tolist(),
        dataset.task.labels(dataset.learned.targets[order]),
        rivals[order].tolist(),
        margins[order].tolist(),
    )
    names = [*dataset.task.classes, ""]  # for a rival of -1
    lines = [
        (table.name(store.items[row]), label, names[rival], f"{margin:.3f}")
        for row, label, rival, margin in zip(*columns, strict=True)
    ]
    write_csv(folder.wrong_labels, ("path", "label", "suggested", "margin"), lines)
    if count := int((margins < 0).sum()):
        say(f"Training labels that may be wrong: {count:,}; see {folder.home.wrong_labels}")
    shown = examples(run.classifier, store, columns[0][: min(count, SHOWN)])
    return {
        "count": count,
        "file": folder.wrong_labels.name,
        "shown": list(zip(shown, lines, strict=False)),
    }


def _findings(dataset: Dataset) -> dict[str, Any]:
    table, copies = dataset.table, dataset.copies
    return {
        "copies": worst_first(copies),
        "conflicting": len(under_two_labels(copies)),
        "leaking": len(across_splits(copies)),
        "notes": table.notes,
        "groups": groups_across_splits(table),
        "left_out": [(table.name(entry.item), entry.reason) for entry in table.damaged_first],
    }


def _decisions(run: Finished, split: str) -> dict[str, Any] | None:
    if not run.setup.recipe.uses("dpm"):
        return None
    classifier = run.classifier
    # A large network on a CPU would take longer over all of them than the report is worth.
    is_slow = classifier.hardware.device.type == "cpu" and count_parameters(classifier.model) > 5e6
    count = DECIDED_SAMPLES // 6 if is_slow else DECIDED_SAMPLES
    found = decisions_on(classifier, run.setup.dataset.splits[split], count)
    return {"plot": plots.decisions(found), "found": found, "split": split}
