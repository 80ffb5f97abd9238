"""`load` and `predict`."""

from typing import Any

from twofold.classifier.classifier import Classifier, Prediction
from twofold.device.hardware import Hardware
from twofold.models.own import ModelFunction
from twofold.runs.folder import RunFolder
from twofold.storage import StrPath


def load(
    run: StrPath,
    *,
    model: ModelFunction | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Classifier:
    """Open a run folder. It needs only `model.json` and `model.safetensors`, and runs no code.

    For a model of your own, `model` is the function that `train` was given.
    """
    return RunFolder(run).read_classifier(Hardware.choose(device, precision), model)


def predict(
    run: StrPath,
    inputs: Any,
    *,
    rate: int | None = None,
    top: int | None = None,
    min_confidence: float = 0.0,
    model: ModelFunction | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> list[Prediction]:
    """Classify with a run's model; see `Classifier.predict`."""
    classifier = load(run, model=model, device=device, precision=precision)
    return classifier.predict(inputs, rate=rate, top=top, min_confidence=min_confidence)
