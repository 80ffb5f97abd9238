"""A classifier as one ONNX file, checked against `predict`."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from twofold.classifier.classifier import Classifier
from twofold.console import say
from twofold.errors import TwofoldError
from twofold.methods.probe import all_logits
from twofold.output import Shown
from twofold.storage import write_whole

TOLERANCE = 0.02


@dataclass(frozen=True)
class Export(Shown):
    path: Path
    input: str
    """`pixels` or `waveform`."""
    checked: int
    difference: float
    """The largest in any probability, between ONNX Runtime and `predict`."""
    note: str = ""
    """What else one must know to call it."""
    rate: int | None = None
    """That a waveform must have."""
    levels: tuple[tuple[float, float], ...] | None = None
    """If the pixels are raw values in float32, those that the model takes for black and white."""

    def __str__(self) -> str:
        text = (
            f"saved {self.path} ({self.path.stat().st_size / 1e6:,.1f} MB); on {self.checked} "
            f"generated inputs it agrees with predict within {self.difference:.4f}"
        )
        return f"{text}. {self.note}" if self.note else text


class EndToEnd(nn.Module):
    """A classifier as one module, from raw samples to probabilities."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier
        self.preprocessor, self.backbone = classifier.preprocessor, classifier.backbone

    def forward(self, raw: Tensor) -> Tensor:
        views, weights = self.classifier.modality.exported_views(raw)
        logits = all_logits(self.backbone(self.preprocessor(views.flatten(0, 1))))[0]
        scores = self.classifier.task.activate(logits).reshape(*views.shape[:2], logits.shape[1])
        weights = weights.expand(*views.shape[:2], 1)
        return self.classifier.tempered((weights * scores).sum(1) / weights.sum(1))


def export_classifier(classifier: Classifier, path: Path) -> Export:
    """The classifier must be on the CPU, in float32."""
    batches = classifier.modality.export_checks(np.random.default_rng(0))
    say("Exporting")
    content = _convert(classifier, batches[0])
    say("Checking it in ONNX Runtime")
    if not (difference := _compare(classifier, content, batches)) <= TOLERANCE:
        raise TwofoldError(
            f"the exported model differs from predict by {difference:.3f}, so it is not saved"
        )
    write_whole(path, content)
    name, _, metadata, note = classifier.modality.signature
    rate, levels = metadata.get("sample_rate"), metadata.get("levels")
    return Export(path, name, sum(map(len, batches)), difference, note, rate, levels)


def _convert(classifier: Classifier, example: Any) -> bytes:
    signature = classifier.modality.signature
    model = EndToEnd(classifier).to(memory_format=torch.contiguous_format).eval()
    try:
        with _hushed():
            program = torch.onnx.export(
                model,
                (torch.from_numpy(example),),
                input_names=[signature.name],
                output_names=["probabilities"],
                dynamic_shapes=(dict(enumerate(signature.axes)),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise TwofoldError(
            f"{classifier.description.architecture} cannot be exported: {cause}"
        ) from error
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold tracebacks, with this machine's paths
    for key, value in {"class_names": classifier.classes, **signature.metadata}.items():
        program.model.metadata_props[key] = json.dumps(value)
    return program.model_proto.SerializeToString()


def _compare(classifier: Classifier, content: bytes, batches: list[Any]) -> float:
    import onnxruntime

    signature, gaps = classifier.modality.signature, []
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        outputs = [session.run(None, {signature.name: batch})[0] for batch in batches]
    except Exception as error:  # its errors have no base of their own
        raise TwofoldError(f"ONNX Runtime cannot run the exported model: {error}") from error
    for batch, exported in zip(batches, outputs, strict=True):
        native = classifier.predict(list(batch), rate=signature.metadata.get("sample_rate"))
        gaps.append(np.abs(exported - [list(each.probabilities.values()) for each in native]).max())
    return float(np.max(gaps))


@contextmanager
def _hushed() -> Iterator[None]:
    """The exporter has much to say about itself."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
