"""Samples as the report shows them."""

from collections.abc import Sequence
from dataclasses import dataclass

from twofold.classifier.classifier import Classifier
from twofold.classifier.insight import heat_maps, main_views
from twofold.data.store import Store
from twofold.report import media


@dataclass(frozen=True)
class Exhibit:
    picture: str
    heat: str | None
    clip: str | None


def exhibits(
    classifier: Classifier, store: Store, rows: Sequence[int], answers: Sequence[int] | None = None
) -> list[Exhibit]:
    """With `answers`, each also shows where the model found that class."""
    if not rows:
        return []
    views, sound = main_views(classifier, store, rows), classifier.description.sound
    inputs = classifier.backbone_inputs(views)
    heats = None if answers is None else heat_maps(classifier, inputs, answers)
    found = []
    for number, view in enumerate(views):
        pixels = media.spectrogram(inputs[number, 0].cpu().numpy()) if sound else view
        heat = None
        if heats is not None:
            heat = media.picture(pixels, heats[number].numpy()[:: -1 if sound else 1])
        found.append(
            Exhibit(media.picture(pixels), heat, media.clip(view, sound.rate) if sound else None)
        )
    return found
