"""A model with its class names and preprocessing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike

import torch
from torch import Tensor, nn

from twofold.classifier.description import Description
from twofold.data.batches import Batcher
from twofold.data.images import Decoded, decode
from twofold.data.sources import StrPath, list_images
from twofold.data.table import Picture
from twofold.errors import InputError
from twofold.methods.outputs import all_logits
from twofold.storage import (
    check_version,
    from_plain,
    read_json,
    read_tensors,
    to_plain,
    write_json,
    write_tensors,
)
from twofold.training.hardware import Hardware
from twofold.training.run_folder import RunFolder


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    confidence: float
    probabilities: dict[str, float]


class Classifier:
    """What `twofold.load` returns. `model` is the `nn.Module`, and `classes` names its outputs."""

    def __init__(self, model: nn.Module, description: Description, hardware: Hardware) -> None:
        self.model, self.description, self.hardware = model, description, hardware
        self.classes = list(description.classes)
        self._framing = description.preprocessing.framing
        self._batcher = Batcher(description.preprocessing, hardware.device)
        _, height, width = self._framing.input_shape
        # On a CPU, small batches keep the maps in cache.
        pixels_a_batch = 1 << (17 if hardware.device.type == "cpu" else 21)
        self._batch_size = max(pixels_a_batch // (height * width), 8)
        hardware.place_(model)

    def predict(self, inputs: StrPath | Iterable[StrPath]) -> list[Prediction]:
        """Classify image files, and the images below folders, in order."""
        return list(self.stream(inputs))

    def stream(self, inputs: StrPath | Iterable[StrPath]) -> Iterator[Prediction]:
        """As `predict`, with results as they come and memory that does not grow."""
        paths = list_images([inputs] if isinstance(inputs, str | PathLike) else inputs)
        for start, decoded in self.decode_in_parts(paths):
            for row, scores in enumerate(self.probabilities(decoded.pixels).tolist(), start):
                by_name = dict(zip(self.classes, scores, strict=True))
                label = max(by_name, key=by_name.__getitem__)
                yield Prediction(str(paths[row]), label, by_name[label], by_name)

    def decode_in_parts(self, pictures: Sequence[Picture]) -> Iterator[tuple[int, Decoded]]:
        """Each part's first row, and its pixels."""
        size = 8 * self._batch_size
        with self.hardware.tuned():
            for start in range(0, len(pictures), size):
                yield start, decode(pictures[start : start + size], self._framing)

    @torch.no_grad()
    def probabilities(self, pixels: Tensor) -> Tensor:
        """`(count, classes)` on the CPU, from decoded `(count, height, width, channels)` pixels."""
        self.model.eval()
        parts = []
        with self.hardware.autocast():
            for batch in pixels.split(self._batch_size):
                views = self._batcher.views(self.hardware.send(batch))
                outputs = [
                    self.model(v.contiguous(memory_format=self.hardware.layout)) for v in views
                ]
                logits = [all_logits(output)[0] for output in outputs]
                parts.append(torch.stack(logits).float().softmax(-1).mean(0))
        return torch.cat(parts).cpu()

    def save(self, folder: RunFolder) -> None:
        write_tensors(folder.weights, self.model.state_dict())
        write_json(folder.description, to_plain(self.description))


def load(run: StrPath, *, device: str = "auto", precision: str = "auto") -> Classifier:
    """Open a run folder. It needs only `model.json` and `model.safetensors`, and runs no code."""
    folder = RunFolder(run)
    if not folder.is_finished:
        unfinished = "holds an unfinished run; go on with train --resume"
        raise InputError(f"{run} {unfinished if folder.is_begun else 'holds no model.json'}")
    hardware = Hardware.choose(device, precision)
    plain = read_json(folder.description)
    check_version(plain, folder.description)
    description = from_plain(Description, plain, folder.description)
    model = description.build()
    try:
        model.load_state_dict(read_tensors(folder.weights)[0])
    except RuntimeError as error:
        raise InputError(f"{folder.weights} does not fit {folder.description}: {error}") from error
    return Classifier(model.eval(), description, hardware)
