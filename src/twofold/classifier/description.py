"""`model.json`: all that is needed to rebuild a model around its weights."""

from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import nn

from twofold.data.batches import Preprocessing
from twofold.data.sounds import Sound
from twofold.data.store import Decoder
from twofold.errors import require, require_positive
from twofold.methods.attach import attach_
from twofold.methods.controls import SE, add_gates_
from twofold.methods.dpl import DPL
from twofold.methods.dpm import DPM
from twofold.models.catalogue import create_model
from twofold.seeds import seeded_globally
from twofold.storage import FORMAT_VERSION, STRICT


@dataclass(frozen=True, kw_only=True)
class Attachments:
    dpl: DPL | None = None
    dpm: DPM | None = None
    se: SE | None = None


@dataclass(frozen=True, kw_only=True)
class Temperature:
    """Probabilities are raised to the power of one over `value`, and scaled to sum to one."""

    value: float
    count: int
    """Of the samples that it was fitted to."""
    split: Literal["train", "validation"]
    """Where those came from. The training ones had not been trained on until then."""

    def __post_init__(self) -> None:
        require_positive(self, "value")


@dataclass(frozen=True, kw_only=True)
class Description:
    __pydantic_config__ = STRICT

    format_version: int = FORMAT_VERSION
    architecture: str
    attachments: Attachments = field(default_factory=Attachments)
    classes: tuple[str, ...]
    preprocessing: Preprocessing | None = None
    sound: Sound | None = None
    temperature: Temperature | None = None

    def __post_init__(self) -> None:
        is_one = (self.preprocessing is None) != (self.sound is None)
        require(is_one, "sound", self.sound, "given unless preprocessing is")

    @property
    def decoder(self) -> Decoder:
        decoder = self.preprocessing.framing if self.preprocessing else self.sound
        assert decoder
        return decoder

    def as_trained(self) -> "Description":
        """With the setting that makes this release read pictures as the run's release did."""
        if self.format_version > 4 or not self.preprocessing:
            return self
        framing = replace(self.preprocessing.framing, partial_reading=True)
        return replace(self, preprocessing=replace(self.preprocessing, framing=framing))

    def build_backbone(self) -> nn.Module:
        """With weights still to be loaded. DPL leaves nothing to rebuild."""
        shape = self.decoder.input_shape
        with seeded_globally(0, "weights to be replaced"):
            model = create_model(self.architecture, len(self.classes), channels=shape[0])
            if self.attachments.dpm:
                attach_(model, torch.zeros(2, *shape), dpm=self.attachments.dpm)
            if self.attachments.se:
                add_gates_(model, torch.zeros(2, *shape), self.attachments.se)
        return model
