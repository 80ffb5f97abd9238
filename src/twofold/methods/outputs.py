"""The logits in what a model returns."""

from typing import Any

from torch import Tensor

from twofold.errors import InputError


def all_logits(output: Any) -> list[Tensor]:
    """The main logits, then those of any auxiliary classifiers, such as GoogLeNet's."""
    # Not `tuple | list`, which torch 2.9 cannot compile.
    parts = output if isinstance(output, (tuple, list)) else [getattr(output, "logits", output)]
    logits = [part for part in parts if part is not None]
    if not logits or not all(
        isinstance(part, Tensor) and part.ndim == 2 and part.shape == logits[0].shape
        for part in logits
    ):
        raise InputError(
            "the model must return logits of shape (batch, classes), or a tuple of such logits"
        )
    return logits
