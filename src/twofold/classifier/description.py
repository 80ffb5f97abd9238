"""`model.json`: all that is needed to rebuild a model around its weights."""

from dataclasses import dataclass, field

import torch
from torch import nn

from twofold.data.batches import Preprocessing
from twofold.data.sounds import Sound
from twofold.data.store import Decoder
from twofold.errors import require
from twofold.methods.attach import attach_
from twofold.methods.dpl import DPL
from twofold.methods.dpm import DPM
from twofold.models.catalogue import create_model
from twofold.seeds import seeded_globally
from twofold.storage import FORMAT_VERSION, STRICT


@dataclass(frozen=True, kw_only=True)
class Attachments:
    dpl: DPL | None = None
    dpm: DPM | None = None


@dataclass(frozen=True, kw_only=True)
class Description:
    __pydantic_config__ = STRICT

    format_version: int = FORMAT_VERSION
    architecture: str
    attachments: Attachments = field(default_factory=Attachments)
    classes: tuple[str, ...]
    preprocessing: Preprocessing | None = None
    sound: Sound | None = None

    def __post_init__(self) -> None:
        is_one = (self.preprocessing is None) != (self.sound is None)
        require(is_one, "sound", self.sound, "given unless preprocessing is")

    @property
    def decoder(self) -> Decoder:
        decoder = self.preprocessing.framing if self.preprocessing else self.sound
        assert decoder
        return decoder

    def build_backbone(self) -> nn.Module:
        """With weights still to be loaded. DPL leaves nothing to rebuild."""
        shape = self.decoder.input_shape
        with seeded_globally(0, "weights to be replaced"):
            model = create_model(self.architecture, len(self.classes), channels=shape[0])
            if self.attachments.dpm:
                attach_(model, torch.zeros(2, *shape), dpm=self.attachments.dpm)
        return model
