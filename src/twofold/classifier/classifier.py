"""A model with its class names and preprocessing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, tee
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from twofold.classifier.calibration import tempered
from twofold.classifier.description import Description, Temperature
from twofold.console import say
from twofold.data.batches import ImageBatcher
from twofold.data.inputs import each_input
from twofold.data.sound_batches import SoundBatcher
from twofold.data.store import decode_each
from twofold.errors import InputError, listing, require
from twofold.methods.outputs import all_logits
from twofold.models.layers import chain
from twofold.paths import StrPath
from twofold.storage import FORMAT_VERSION, from_plain, to_plain, write_json, write_tensors
from twofold.training.hardware import Hardware
from twofold.training.run_folder import RunFolder

UNSURE = "unsure"
LEAD_FOR_A_LABEL, LEAD_FOR_A_PROBABILITY = 0.04, 0.9
"""bfloat16 can move a probability by 0.02 or more, unless it is near 0 or 1."""


@dataclass(frozen=True)
class Prediction:
    path: str
    """For a sample in memory, `sample#N`, by its place among the inputs."""
    label: str | None
    confidence: float | None
    probabilities: dict[str, float]
    error: str | None = None
    """Why the input cannot be read. It then has no label, confidence or probabilities."""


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

    def __repr__(self) -> str:
        return f"<Classifier: {self.description.architecture}, of {listing(self.classes)}>"

    def predict(
        self,
        inputs: Any,
        *,
        rate: int | None = None,
        top: int | None = None,
        min_confidence: float = 0.0,
    ) -> list[Prediction]:
        """Classify one input or many, in order.

        An input is a file, a folder, a glob, a manifest, a PIL image, an array, or a waveform
        with its `rate`. `top` keeps so many probabilities, the highest first. Below
        `min_confidence` the label is "unsure". An unreadable file gets an `error`.
        """
        return list(self.stream(inputs, rate=rate, top=top, min_confidence=min_confidence))

    def stream(
        self,
        inputs: Any,
        *,
        rate: int | None = None,
        top: int | None = None,
        min_confidence: float = 0.0,
    ) -> Iterator[Prediction]:
        """As `predict`, with results as they come and memory that does not grow."""
        require(top is None or top > 0, "top", top, "above 0")
        require(0 <= min_confidence <= 1, "min_confidence", min_confidence, "from 0 to 1")
        items, names = tee(each_input(inputs, self.decoder, rate))
        waiting: deque[Prediction] = deque()

        def arrays() -> Iterator[Any]:
            decoded = decode_each(items, self.decoder, self.hardware.ahead)
            for array, name in zip(decoded, map(str, names), strict=True):
                error = array if isinstance(array, str) else None
                waiting.append(Prediction(name, None, None, {}, error))
                if error is None:
                    yield array
                else:
                    say(f"Cannot read {name}: {error}")

        with self.hardware.tuned():
            for scores in self.probabilities(arrays(), lead=LEAD_FOR_A_PROBABILITY):
                while (blank := waiting.popleft()).error is not None:
                    yield blank
                best = int(scores.argmax())
                label = self.classes[best] if scores[best] >= min_confidence else UNSURE
                kept = (-scores).argsort(kind="stable")[:top] if top else range(len(scores))
                by_name = {self.classes[number]: float(scores[number]) for number in kept}
                yield Prediction(blank.path, label, float(scores[best]), by_name)
        yield from waiting

    def probabilities(
        self, arrays: Iterable[Any], *, calibrated: bool = True, lead: float = LEAD_FOR_A_LABEL
    ) -> Iterator[NDArray[np.float32]]:
        """For each decoded sample, the weighted mean over its views of each class's probability.

        On a CPU, a sample whose best class leads by less than `lead` is done again in float32.
        """
        temperature, model = self.description.temperature if calibrated else None, self.model.eval()
        exact = replace(self.hardware, dtype=torch.float32)
        looks_twice = exact != self.hardware and exact.device.type == "cpu"
        run, run_exactly = self.hardware.for_inference(model), exact.for_inference(model)
        rest = iter(arrays)
        while some := list(islice(rest, self.batch_size)):
            scores = self._averaged(some, run, temperature)
            unsure = np.flatnonzero(np.ptp(np.sort(scores)[:, -2:], axis=1) < lead)
            if looks_twice and len(unsure):
                scores[unsure] = self._averaged([some[n] for n in unsure], run_exactly, temperature)
            yield from scores

    @property
    def batch_size(self) -> int:
        return self.hardware.batch_for(self.decoder.input_shape)

    def _averaged(
        self, arrays: list[Any], run: Callable[[Tensor], Any], temperature: Temperature | None
    ) -> NDArray[np.float32]:
        views = ((n, *view) for n, array in enumerate(arrays) for view in self.decoder.views(array))
        totals = np.zeros((len(arrays), len(self.classes)), np.float32)
        while batch := list(islice(views, self.batch_size)):
            owners, samples, weights = zip(*batch, strict=True)
            scores = self._forward(run, np.stack(samples))
            np.add.at(totals, list(owners), scores * np.array(weights, np.float32)[:, None])
        return tempered(totals / totals.sum(1)[:, None], temperature.value if temperature else 1)

    def backbone_inputs(self, samples: NDArray[Any]) -> Tensor:
        """From a batch of views to what the backbone takes."""
        inputs = self._inputs(samples)
        return self.batcher.front_end(inputs) if isinstance(self.batcher, SoundBatcher) else inputs

    def _inputs(self, samples: NDArray[Any]) -> Tensor:
        inputs = self.batcher.inputs(self.hardware.send(torch.from_numpy(samples)))
        return inputs.contiguous(memory_format=self.hardware.layout) if inputs.ndim == 4 else inputs

    def _forward(self, run: Callable[[Tensor], Any], samples: NDArray[Any]) -> NDArray[np.float32]:
        return all_logits(run(self._inputs(samples)))[0].float().softmax(-1).cpu().numpy()

    def save(self, folder: RunFolder) -> None:
        write_tensors(
            folder.weights, self.backbone.state_dict(), {"format_version": FORMAT_VERSION}
        )
        write_json(folder.description, to_plain(self.description))


def load(run: StrPath, *, device: str = "auto", precision: str = "auto") -> Classifier:
    """Open a run folder. It needs only `model.json` and `model.safetensors`, and runs no code."""
    folder = RunFolder(run)
    folder.require_finished()
    hardware = Hardware.choose(device, precision)
    plain, weights = folder.read_model()
    description = from_plain(Description, plain, folder.description).as_trained()
    model = description.build_backbone()
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{folder.weights} does not fit {folder.description}: {error}") from error
    classifier = Classifier(model, description, hardware)
    classifier.model.eval()
    return classifier
