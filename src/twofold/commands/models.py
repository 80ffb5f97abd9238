"""`models`: the backbones and what they cost."""

from dataclasses import dataclass

import torch

from twofold.methods.attach import attach_
from twofold.models.catalogue import ARCHITECTURES, create_model
from twofold.models.cost import measure_cost


@dataclass(frozen=True)
class ModelRow:
    name: str
    input_shape: tuple[int, int, int]
    classes: int
    parameters: int
    macs: int
    dpm_parameters: int
    """Of the whole model with its DPMs, as is `dpm_macs`."""
    dpm_macs: int


def list_models(classes: int | None = None) -> list[ModelRow]:
    """Every backbone, by default with its paper's number of classes."""
    rows = []
    for name, architecture in ARCHITECTURES.items():
        shape = architecture.channels, *architecture.size
        count = architecture.classes if classes is None else classes
        with torch.device("meta"):  # shapes only: no memory and no arithmetic
            model, example = create_model(name, count), torch.zeros(2, *shape)
            plain = measure_cost(model, example)[:2]
            attach_(model, example, dpm=True)
            rows.append(ModelRow(name, shape, count, *plain, *measure_cost(model, example)[:2]))
    return rows
