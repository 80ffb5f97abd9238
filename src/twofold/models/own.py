"""A user's own model, given as a function from the number of classes to a module."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from twofold.errors import InputError
from twofold.methods.placement import Placement
from twofold.methods.probe import all_logits
from twofold.models.architecture import Architecture, Weights
from twofold.seeds import seeded_globally

ModelFunction = Callable[[int], nn.Module]

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PREFIX = "own/"
_FORM = (
    "model must be a name, or a function from the number of classes to a new torch.nn.Module, as "
    "in model=lambda classes: MyNet(classes)"
)


class OwnModel(str):
    """Its name, such as `own/MyNet`, which is all that is stored. In memory the name carries the
    architecture with it, and so serves wherever another model's name does."""

    architecture: Architecture
    layers: str
    """As printing the model shows them."""
    _behaviours: dict[object, str]

    def __new__(cls, function: ModelFunction) -> "OwnModel":
        if isinstance(function, nn.Module):
            raise InputError(_FORM)
        try:
            inspect.signature(function).bind(2)
        except TypeError as error:
            raise InputError(f"{_FORM} ({error})") from error
        with seeded_globally(0, "weights to be measured"):
            model, other = function(2), function(3)
        if not isinstance(model, nn.Module):
            raise InputError(f"{_FORM}; it gave a {type(model).__name__}")
        if not set(model.parameters()).isdisjoint(other.parameters()):
            raise InputError(
                "the model's function gives the same layers at each call, so one run would start "
                "where another ended. Build them inside it, or use copy.deepcopy"
            )

        def build(_: int, classes: int) -> nn.Module:
            return function(classes)

        convolutions = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
        channels = next((layer.in_channels for layer in convolutions), None)
        name = super().__new__(cls, f"{_PREFIX}{type(model).__name__}")
        name.layers, name._behaviours = repr(model), {}
        name.architecture = Architecture(
            build,
            getattr(model, "twofold_placement", Placement()),
            channels=1 if channels == 1 else 3,
            size=(224, 224),
            any_channels=channels not in (1, 3),
            weights=Weights(build, _IMAGENET_MEAN, _IMAGENET_STD),
            is_own=True,
        )
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # a lambda cannot be pickled, and each process has its own

    def behaviour(self, classes: int, shape: tuple[int, ...]) -> str:
        """Text that changes when the model's code or its starting weights do."""
        if (classes, shape) not in self._behaviours:
            with seeded_globally(0, "behaviour"), torch.no_grad():
                model = self.architecture.build(shape[0], classes)
                logits = all_logits(model.train()(torch.randn(2, *shape)))[0]
                figures = [*logits[0, :8], *(weight.abs().sum() for weight in model.parameters())]
            self._behaviours[classes, shape] = self.layers + " ".join(f"{f:.3g}" for f in figures)
        return self._behaviours[classes, shape]


def is_own_name(name: str) -> bool:
    return name.startswith(_PREFIX)
