"""Samples as the report shows them: pictures and sounds, as addresses that hold their own data."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from twofold.classifier.classifier import Classifier
from twofold.classifier.explain import heat_maps, main_views
from twofold.media.modality import false_colour
from twofold.media.store import Store
from twofold.report.pages import address

LONGEST_SIDE = 256


@dataclass(frozen=True)
class Example:
    picture: str
    heat: str | None
    clip: str | None


def examples(
    classifier: Classifier, store: Store, rows: Sequence[int], answers: Sequence[int] | None = None
) -> list[Example]:
    """With `answers`, each also shows where the model found that class."""
    if not rows:
        return []
    views = main_views(store, rows)
    inputs = classifier.backbone_inputs(views)
    heats = None if answers is None else heat_maps(classifier, inputs, answers)
    found = []
    for number, view in enumerate(views):
        pixels, is_upside_down, wav = store.modality.preview(view, inputs[number])
        heat = None
        if heats is not None:
            heat = _picture(pixels, heats[number].numpy()[:: -1 if is_upside_down else 1])
        found.append(Example(_picture(pixels), heat, address(wav, "audio/wav") if wav else None))
    return found


def _picture(pixels: NDArray[np.uint8], heat: NDArray[Any] | None = None) -> str:
    """`heat` runs from 0 to 1, and is laid over the picture in grey."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    scale = LONGEST_SIDE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    image = image.resize(size, Image.Resampling.BICUBIC)
    if heat is not None:
        smooth = Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BICUBIC)
        grey = image.convert("L").convert("RGB")
        image = Image.blend(grey, false_colour(np.asarray(smooth)), 0.55)
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return address(file.getvalue(), "image/jpeg")
