"""`export`: one ONNX file, checked against `predict`."""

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
from PIL import Image

from twofold.classifier.classifier import Classifier, load
from twofold.classifier.portable import Portable
from twofold.console import say, silenced
from twofold.data.depth import Levels
from twofold.data.sounds import Sound
from twofold.errors import TwofoldError, require
from twofold.output import Shown
from twofold.paths import StrPath, as_path
from twofold.storage import require_free, write_whole

TOLERANCE = 0.02


@dataclass(frozen=True)
class Export(Shown):
    path: Path
    input: str
    """`pixels` or `waveform`."""
    checked: int
    difference: float
    """The largest in any probability, between ONNX Runtime and `predict`."""
    rate: int | None = None
    """That a waveform must have."""
    levels: Levels | None = None
    """If the pixels are raw values in float32, those that the model takes for black and white."""

    def __str__(self) -> str:
        text = (
            f"saved {self.path} ({self.path.stat().st_size / 1e6:,.1f} MB); on {self.checked} "
            f"generated inputs it agrees with predict within {self.difference:.4f}"
        )
        if self.rate:
            return f"{text}. It takes mono float32 at {self.rate:,} Hz"
        return f"{text}. It takes the pictures' raw values, as float32" if self.levels else text


def export(run: StrPath, file: StrPath, *, overwrite: bool = False, quiet: bool = False) -> Export:
    """Write the run's model with its preprocessing, views and calibration as one ONNX file.

    Nothing is written unless ONNX Runtime gives what `predict` does, on inputs of several sizes.
    """
    path = as_path(file, "file")
    require(path.suffix.lower() == ".onnx", "the file's name", str(path), "one that ends in .onnx")
    require_free(path, overwrite)
    with silenced(quiet):
        classifier = load(run, device="cpu", precision="float32")
        name, trials = "waveform" if classifier.description.sound else "pixels", _trials(classifier)
        say("Exporting")
        content = _convert(classifier, name, trials[0])
        say("Checking it in ONNX Runtime")
        difference = _compare(classifier, content, name, trials)
    if not difference <= TOLERANCE:
        raise TwofoldError(
            f"the exported model differs from predict by {difference:.3f}, so it is not saved"
        )
    write_whole(path, content)
    sound = classifier.description.sound
    rate = sound.rate if sound else None
    return Export(path, name, sum(map(len, trials)), difference, rate, _levels(classifier))


def _convert(classifier: Classifier, name: str, example: Any) -> bytes:
    sound = classifier.description.sound
    axes = ("batch", "samples") if sound else ("batch", "height", "width")
    model = Portable(classifier).to(memory_format=torch.contiguous_format).eval()
    try:
        with _hushed():
            program = torch.onnx.export(
                model,
                (torch.from_numpy(example),),
                input_names=[name],
                output_names=["probabilities"],
                dynamic_shapes=(dict(enumerate(axes)),),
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
    program.model.metadata_props["class_names"] = json.dumps(classifier.classes)
    if sound:
        program.model.metadata_props["sample_rate"] = str(sound.rate)
    if levels := _levels(classifier):
        program.model.metadata_props["levels"] = json.dumps(levels)
    return program.model_proto.SerializeToString()


def _levels(classifier: Classifier) -> Levels | None:
    preprocessing = classifier.description.preprocessing
    return preprocessing.framing.levels if preprocessing else None


def _compare(classifier: Classifier, content: bytes, name: str, trials: list[Any]) -> float:
    import onnxruntime

    sound, gaps = classifier.description.sound, []
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        outputs = [session.run(None, {name: batch})[0] for batch in trials]
    except Exception as error:  # its errors have no base of their own
        raise TwofoldError(f"ONNX Runtime cannot run the exported model: {error}") from error
    for batch, exported in zip(trials, outputs, strict=True):
        native = classifier.predict(list(batch), rate=sound.rate if sound else None)
        gaps.append(np.abs(exported - [list(each.probabilities.values()) for each in native]).max())
    return float(np.max(gaps))


def _trials(classifier: Classifier) -> list[Any]:
    """Batches of several sizes and shapes: coloured blots, or chirps in bursts."""
    luck, decoder = np.random.default_rng(0), classifier.decoder

    def blots(height: int, width: int) -> Any:
        coarse = Image.fromarray(luck.integers(256, size=(5, 5, 3), dtype=np.uint8))
        smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
        return (1.6 * smooth - 80 + luck.normal(0, 8, smooth.shape)).clip(0, 255).astype(np.uint8)

    def chirps(length: int, rate: int) -> Any:
        time = np.arange(length) / rate
        wave = np.sin(luck.uniform(500, 5000) * time * (1 + np.sin(3 * time) / 4))
        wave = wave * np.sin(luck.uniform(2, 9) * time) ** 4 + luck.normal(0, 0.01, length)
        return (wave / 2).astype(np.float32)

    if isinstance(decoder, Sound):
        lengths = [(3, 2.3), (1, 1), (2, 0.4), (1, 1.2)]
        return [
            np.stack([chirps(int(decoder.length * share), decoder.rate) for _ in range(count)])
            for count, share in lengths
        ]
    _, height, width = decoder.input_shape
    sizes = [(2, 2 * height + 7, 3 * width + 2), (1, height, width), (3, 97, 19), (1, 480, 640)]
    batches = [np.stack([blots(*size) for _ in range(count)]) for count, *size in sizes]
    if decoder.levels:
        low, high = np.array(decoder.levels).T
        return [(low + batch / 255 * (high - low)).astype(np.float32) for batch in batches]
    return batches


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
