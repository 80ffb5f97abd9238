"""A model with its class names and preprocessing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from twofold.classifier.description import Description
from twofold.data.batches import ImageBatcher
from twofold.data.inputs import list_files
from twofold.data.sound_batches import SoundBatcher
from twofold.data.store import decode_each
from twofold.errors import InputError
from twofold.methods.outputs import all_logits
from twofold.models.layers import chain
from twofold.storage import (
    StrPath,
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
    """What `twofold.load` returns. `model` is the `nn.Module`, and `classes` names its outputs.

    A sound model takes `(batch, samples)` waveforms, and has a `front_end` and a `backbone`.
    """

    def __init__(self, backbone: nn.Module, description: Description, hardware: Hardware) -> None:
        self.model = self.backbone = backbone
        self.description, self.hardware = description, hardware
        self.classes, self.decoder = list(description.classes), description.decoder
        self.batcher: ImageBatcher | SoundBatcher
        if description.preprocessing:
            self.batcher = ImageBatcher(description.preprocessing, hardware.device)
        elif description.sound:
            self.batcher = SoundBatcher(description.sound.build_front_end())
            self.model = chain(front_end=self.batcher.front_end, backbone=backbone)
        hardware.place_(self.model)

    def predict(self, inputs: StrPath | Iterable[StrPath]) -> list[Prediction]:
        """Classify files, and those below folders, in order."""
        return list(self.stream(inputs))

    def stream(self, inputs: StrPath | Iterable[StrPath]) -> Iterator[Prediction]:
        """As `predict`, with results as they come and memory that does not grow."""
        named = [inputs] if isinstance(inputs, str | PathLike) else inputs
        paths = list_files(named, self.decoder.kind)

        def arrays() -> Iterator[Any]:
            decoded = decode_each(paths, self.decoder, self.hardware.ahead)
            for path, array in zip(paths, decoded, strict=True):
                if isinstance(array, str):
                    raise InputError(f"cannot read {path} ({array})")
                yield array

        with self.hardware.tuned():
            for path, scores in zip(paths, self.probabilities(arrays()), strict=True):
                by_name = dict(zip(self.classes, scores.tolist(), strict=True))
                label = max(by_name, key=by_name.__getitem__)
                yield Prediction(str(path), label, by_name[label], by_name)

    def probabilities(self, arrays: Iterable[Any]) -> Iterator[NDArray[np.float32]]:
        """For each decoded sample, the weighted mean over its views of each class's probability."""
        views = ((n, *view) for n, array in enumerate(arrays) for view in self.decoder.views(array))

        size = self.hardware.batch_for(self.decoder.input_shape)
        run = self.hardware.for_inference(self.model.eval())

        def scored() -> Iterator[tuple[int, float, NDArray[np.float32]]]:
            while batch := list(islice(views, size)):
                owners, samples, weights = zip(*batch, strict=True)
                yield from zip(owners, weights, self._forward(run, np.stack(samples)), strict=True)

        for _, rows in groupby(scored(), itemgetter(0)):
            total: Any = sum(weight * scores for _, weight, scores in rows)
            yield total / total.sum()

    def _forward(self, run: Callable[[Tensor], Any], samples: NDArray[Any]) -> NDArray[np.float32]:
        inputs = self.batcher.inputs(self.hardware.send(torch.from_numpy(samples)))
        if inputs.ndim == 4:
            inputs = inputs.contiguous(memory_format=self.hardware.layout)
        return all_logits(run(inputs))[0].float().softmax(-1).cpu().numpy()

    def save(self, folder: RunFolder) -> None:
        write_tensors(folder.weights, self.backbone.state_dict())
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
    model = description.build_backbone()
    try:
        model.load_state_dict(read_tensors(folder.weights)[0])
    except RuntimeError as error:
        raise InputError(f"{folder.weights} does not fit {folder.description}: {error}") from error
    classifier = Classifier(model, description, hardware)
    classifier.model.eval()
    return classifier
