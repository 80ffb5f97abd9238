"""What a finished run's report holds."""

from typing import Any

import numpy as np
from torch import Tensor

from twofold.classifier.insight import DECIDED_SAMPLES, decisions_on
from twofold.classifier.metrics import Answers
from twofold.classifier.scoring import Score
from twofold.commands.introduction import describe_training, introduction
from twofold.commands.learner import Learner
from twofold.commands.run_scores import Scores
from twofold.console import say
from twofold.data.overlaps import (
    across_splits,
    groups_across_splits,
    under_two_labels,
    worst_first,
)
from twofold.models.cost import count_parameters
from twofold.report import plots
from twofold.report.exhibits import exhibits
from twofold.report.pages import write_page
from twofold.storage import write_csv
from twofold.training.checkpoint import History
from twofold.training.run_folder import RunFolder

SHOWN = 12
MOST_LISTED = 50
MOST_CLASSES = 120
"""In the page's matrix and table of classes. Of more, it shows those with the lowest F1."""
THRESHOLDS = 0.5, 0.7, 0.8, 0.9, 0.95, 0.99


def write_report(
    folder: RunFolder,
    learner: Learner,
    history: History,
    scores: Scores,
    margins: tuple[Tensor, Tensor],
    command: str,
) -> None:
    score, curves = scores.test or scores.validation, {"run": [history]}
    answers = scores.answers.get(score.split) if score else None
    keys = [k for k in ("validation_accuracy", "test_accuracy") if plots.has_curve(curves, k)]
    seconds = sum(entry["train_seconds"] for entry in history)
    training = f"{describe_training(learner)}; {seconds:,.0f} s of steps"
    is_guessing = bool(score and score.no_better_than_guessing)  # and so no judge of labels
    write_page(
        folder.report,
        "run.html",
        name=folder.home.path.resolve().name,
        score=score,
        classes=_shown_classes(score) if score else [],
        temperature=learner.classifier.description.temperature,
        mixes=learner.objective.dpl is not None,
        curves=[plots.by_epoch(curves, key) for key in ("loss", *keys)],
        answered=_answered(learner, score.split, answers) if score and answers else None,
        doubts=None if is_guessing else _doubts(folder, learner, *margins),
        findings=_findings(learner),
        decisions=_decisions(learner, score.split if score else "train"),
        facts=introduction(learner) | {"Training": training},
        command=command,
        most_listed=MOST_LISTED,
    )


def _shown_classes(score: Score) -> list[str]:
    worst = sorted(score.classes, key=lambda n: 2 if (f1 := score.classes[n].f1) is None else f1)
    kept = set(worst[:MOST_CLASSES])
    return [name for name in score.classes if name in kept]


def _answered(learner: Learner, split: str, answers: Answers) -> dict[str, Any]:
    data, store = learner.data, learner.data.stores[split]
    wrong = np.flatnonzero(~answers.are_right)
    rows = wrong[np.argsort(-answers.confidences[wrong], kind="stable")[:SHOWN]].tolist()
    shown = exhibits(learner.classifier, store, rows, answers.guesses[rows].tolist())
    mistakes = [
        {"exhibit": exhibit, "path": data.table.name(store.items[row])}
        | {"label": data.classes[answers.labels[row]], "guess": data.classes[answers.guesses[row]]}
        | {"confidence": answers.confidences[row]}
        for row, exhibit in zip(rows, shown, strict=True)
    ]
    kept = ((least, answers.confidences >= least) for least in THRESHOLDS)
    thresholds = [
        (p, sure.mean(), answers.are_right[sure].mean()) for p, sure in kept if sure.any()
    ]
    plot = plots.coverage(answers)
    return {"plot": plot, "thresholds": thresholds, "mistakes": mistakes, "wrong": len(wrong)}


def _doubts(folder: RunFolder, learner: Learner, margins: Tensor, rivals: Tensor) -> dict[str, Any]:
    """Write every training sample as CSV, the most doubtful first, and return those to show."""
    data, store, order = learner.data, learner.store, margins.argsort(stable=True)
    columns = (
        order.tolist(),
        learner.labels[order].tolist(),
        rivals[order].tolist(),
        margins[order].tolist(),
    )
    names = [*data.classes, ""]  # for a rival of -1
    lines = [
        (data.table.name(store.items[row]), names[label], names[rival], f"{margin:.3f}")
        for row, label, rival, margin in zip(*columns, strict=True)
    ]
    write_csv(folder.doubts, ("path", "label", "suggested", "margin"), lines)
    if count := int((margins < 0).sum()):
        say(f"Training labels that may be wrong: {count:,}; see {folder.home.doubts}")
    shown = exhibits(learner.classifier, store, columns[0][: min(count, SHOWN)])
    return {
        "count": count,
        "file": folder.doubts.name,
        "shown": list(zip(shown, lines, strict=False)),
    }


def _findings(learner: Learner) -> dict[str, Any]:
    table, copies = learner.data.table, learner.data.copies
    return {
        "copies": worst_first(copies),
        "conflicting": len(under_two_labels(copies)),
        "leaking": len(across_splits(copies)),
        "notes": table.notes,
        "groups": groups_across_splits(table),
        "left_out": [(table.name(entry.item), entry.reason) for entry in table.damaged_first],
    }


def _decisions(learner: Learner, split: str) -> dict[str, Any] | None:
    if not learner.recipe.uses("dpm"):
        return None
    data, classifier = learner.data, learner.classifier
    # A large network on a CPU would take longer over all of them than the report is worth.
    is_slow = learner.hardware.device.type == "cpu" and count_parameters(classifier.model) > 5e6
    count = DECIDED_SAMPLES // 6 if is_slow else DECIDED_SAMPLES
    found = decisions_on(classifier, data.stores[split], data.labels[split], count)
    return {"plot": plots.decisions(found), "found": found, "split": split}
