"""A model with its class names and preprocessing."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, tee
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from twofold.classifier.description import Description, Temperature
from twofold.console import say
from twofold.data.dataset import Split
from twofold.data.inputs import each_input
from twofold.device.hardware import ONE_PASS_AT_A_TIME, Hardware
from twofold.errors import InputError, listing, require
from twofold.media.items import Unreadable
from twofold.media.modality import Array, Preprocessor
from twofold.media.store import decode_each
from twofold.methods.probe import all_logits
from twofold.models.layers import last_features
from twofold.tasks.score import Answers, Evaluation
from twofold.tasks.task import Probabilities, Values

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

    def __init__(
        self,
        backbone: nn.Module,
        preprocessor: Preprocessor,
        description: Description,
        hardware: Hardware,
    ) -> None:
        self.backbone, self.preprocessor = backbone, preprocessor
        self.description, self.hardware = description, hardware
        self.modality, self.task = preprocessor.modality, description.build_task()
        self.model, self.classes = preprocessor.public_model(backbone), list(description.classes)
        hardware.place_(backbone)
        hardware.place_(preprocessor)

    def calibrated(self, temperature: Temperature | None) -> "Classifier":
        """The same network, with this temperature. Placing it on the device again would move some
        weights, and a CUDA graph would go on training the old ones."""
        calibrated = copy.copy(self)
        calibrated.description = replace(self.description, temperature=temperature)
        return calibrated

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
        items, names = tee(each_input(inputs, self.modality, rate))
        waiting: deque[Prediction] = deque()

        def arrays() -> Iterator[Array]:
            decoded = decode_each(items, self.modality, self.hardware.ahead)
            for array, name in zip(decoded, map(str, names), strict=True):
                error = str(array) if isinstance(array, Unreadable) else None
                waiting.append(Prediction(name, None, None, {}, error))
                if error is None:
                    yield array
                else:
                    say(f"Cannot read {name}: {error}")

        for scores in self.probabilities(arrays(), lead=LEAD_FOR_A_PROBABILITY):
            while (blank := waiting.popleft()).error is not None:
                yield blank
            label, confidence = self.task.decide(scores)
            kept = (-scores).argsort(kind="stable")[:top] if top else range(len(scores))
            by_name = {self.classes[number]: float(scores[number]) for number in kept}
            label = label if confidence >= min_confidence else UNSURE
            yield Prediction(blank.path, label, confidence, by_name)
        yield from waiting

    def embed(self, inputs: Any, *, rate: int | None = None) -> NDArray[np.float32]:
        """`(samples, features)`: what the model's last layer is given, as the weighted mean over
        each input's views. The inputs are those of `predict`, and an unreadable one is an error."""
        run, found = self.hardware.for_inference(self.backbone.eval()), []

        def features(batch: Tensor) -> Tensor:
            with ONE_PASS_AT_A_TIME:
                return last_features(self.backbone, len(self.classes), lambda: run(batch))

        items, names = tee(each_input(inputs, self.modality, rate))
        decoded = zip(decode_each(items, self.modality, self.hardware.ahead), names, strict=True)
        while some := list(islice(decoded, self.batch_size)):
            for array, name in some:
                if isinstance(array, Unreadable):
                    raise InputError(f"cannot read {name}: {array}")
            found.append(self._mean_over_views([array for array, _ in some], features))
        require(bool(found), "inputs", inputs, "one or more")
        return np.concatenate(found)

    def evaluate(self, split: Split, advance: Callable[[int], None] | None = None) -> Evaluation:
        """`advance` is told of each sample that is done."""

        def answer(probabilities: Probabilities, target: Any) -> Any:
            if advance:
                advance(1)
            return self.task.answer(probabilities, target)

        answers = Answers.of(self.map_probabilities(split, answer))
        return Evaluation(self.task.score(answers, **split.remarks), answers)

    def map_probabilities(
        self, split: Split, function: Callable[[Probabilities, Any], Any]
    ) -> list[Any]:
        """The function of each sample's probabilities and target. Each rank does a part."""
        ranks = self.hardware.ranks
        ours = split.subset(ranks.part(len(split)))
        found = self.probabilities(ours.store.arrays(self.hardware.ahead))
        parts = ranks.gather(list(map(function, found, ours.targets.tolist())), soon=True)
        return [row for part in parts for row in part]

    def probabilities(
        self, arrays: Iterable[Array], *, lead: float = LEAD_FOR_A_LABEL
    ) -> Iterator[Probabilities]:
        """For each decoded sample, the weighted mean over its views of each class's probability.

        On a CPU, a sample whose answer leads by less than `lead` is done again in float32.
        """
        model, exact = self.backbone.eval(), self.hardware.at("float32")
        looks_twice = exact != self.hardware and exact.device.type == "cpu"
        run, run_exactly = self.hardware.for_inference(model), exact.for_inference(model)
        rest = iter(arrays)
        while some := list(islice(rest, self.batch_size)):
            scores = self._averaged(some, run)
            unsure = np.flatnonzero(self.task.leads(scores) < lead)
            if looks_twice and len(unsure):
                scores[unsure] = self._averaged([some[n] for n in unsure], run_exactly)
            yield from scores

    @property
    def batch_size(self) -> int:
        return self.hardware.batch_for(self.modality.input_shape)

    def backbone_inputs(self, views: NDArray[Any]) -> Tensor:
        inputs = self.preprocessor(self.hardware.send(torch.from_numpy(views)))
        return inputs.contiguous(memory_format=self.hardware.layout)

    def tempered(self, probabilities: Values) -> Values:
        temperature = self.description.temperature
        return (
            self.task.tempered(probabilities, temperature.value) if temperature else probabilities
        )

    def _averaged(self, arrays: list[Array], run: Callable[[Tensor], Any]) -> Probabilities:
        def probabilities(batch: Tensor) -> Tensor:
            return self.task.activate(all_logits(run(batch))[0].float())

        return self.tempered(self._mean_over_views(arrays, probabilities).clip(max=1))

    def _mean_over_views(
        self, arrays: list[Array], function: Callable[[Tensor], Tensor]
    ) -> NDArray[np.float32]:
        """The function takes a batch of the backbone's inputs."""
        views = ((n, *view) for n, each in enumerate(arrays) for view in self.modality.views(each))
        totals, weights = None, np.zeros((len(arrays), 1), np.float32)
        while batch := list(islice(views, self.batch_size)):
            owners, samples, given = zip(*batch, strict=True)
            with self.hardware.selected():
                found = function(self.backbone_inputs(np.stack(samples))).cpu().numpy()
            if totals is None:
                totals = np.zeros((len(arrays), found.shape[1]), np.float32)
            shares = np.array(given, np.float32)[:, None]
            np.add.at(totals, list(owners), found * shares)
            np.add.at(weights, list(owners), shares)
        assert totals is not None
        return totals / weights
