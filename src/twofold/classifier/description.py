"""`model.json`: all that is needed to rebuild a model around its weights."""

from dataclasses import dataclass, field

import torch
from torch import nn

from twofold.data.batches import Preprocessing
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
    preprocessing: Preprocessing

    def build(self) -> nn.Module:
        """The model, with weights still to be loaded. DPL leaves nothing to rebuild."""
        shape = self.preprocessing.framing.input_shape
        with seeded_globally(0, "weights to be replaced"):
            model = create_model(self.architecture, len(self.classes), channels=shape[0])
            if self.attachments.dpm:
                attach_(model, torch.zeros(2, *shape), dpm=self.attachments.dpm)
        return model
