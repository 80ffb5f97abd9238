"""What the rest of twofold asks of a kind of data, such as images or sounds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from twofold.media.augment import Augmentation
from twofold.media.defaults import Defaults, Invariances
from twofold.media.items import Examples, Item, Reading
from twofold.media.sketcher import Sketcher
from twofold.models.architecture import Architecture, Weights


class Preview(NamedTuple):
    pixels: NDArray[np.uint8]
    """`(height, width, channels)`."""
    is_upside_down: bool = False
    """Against the backbone's input, and so against a heat map of that."""
    wav: bytes | None = None


def false_colour(shares: NDArray[Any]) -> Image.Image:
    """From values between 0 and 1."""
    from matplotlib import colormaps

    return Image.fromarray(colormaps["inferno"](shares.clip(0, 1), bytes=True)[..., :3])


if TYPE_CHECKING:
    from twofold.media.store import Store

Array = Any
"""A decoded sample. If it has no `nbytes`, it reads its parts from disk as they are needed."""


class Signature(NamedTuple):
    """The input of an exported model."""

    name: str
    axes: tuple[str, ...]
    """Those that may have any length."""
    metadata: dict[str, Any]
    note: str
    """What the user must know to call it, if anything."""


class Modality(ABC):
    """How a sample becomes a network's input. A subclass is a frozen dataclass, whose fields are a
    recipe's table and all have defaults."""

    kind: ClassVar[str]
    suffixes: ClassVar[list[str]]
    """Of the files that are read."""
    second_choices: ClassVar[list[str]] = []
    """Those of the suffixes that give way to a file of the same name in another format."""
    unsupported: ClassVar[dict[str, str]] = {}
    """Suffixes of this kind that are not read, each with what to do about it."""
    threaded_bytes: ClassVar[int] = 8 << 10
    """On smaller files the interpreter does most of the work, and threads slow each other down."""
    in_memory_form: ClassVar[str]
    """Says how to give a sample that is not in a file."""
    description_key: ClassVar[str]
    """Under which `model.json` holds the preprocessor."""
    sketcher: ClassVar[Sketcher]

    # Settings

    def for_data(self, examples: Examples) -> Self:
        """With the settings filled in that follow from the data."""
        return self

    @abstractmethod
    def for_model(self, architecture: Architecture) -> Self:
        """With the settings filled in that follow from the model."""

    @abstractmethod
    def defaults(self, examples: Examples) -> Defaults:
        """What `auto` chooses for data like this."""

    def invariances(self, store: "Store", strata: Tensor) -> Invariances:
        """The store holds no copies, and `strata` has the same number for samples of one class."""
        return Invariances()

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, int, int]:
        """Channels, height and width of the backbone's input."""

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """Of every decoded sample, if all are bytes of one shape."""
        return None

    @property
    def view_count(self) -> int:
        """Of a usual sample."""
        return 1

    @property
    def reading(self) -> object:
        """The settings that decide whether a file can be read, and what its sketch is."""
        return self.kind

    @abstractmethod
    def summary(self) -> str:
        """What the network is given, in a few words."""

    # Reading

    @classmethod
    def recognises(cls, content: bytes) -> bool:
        """Whether a file without a name is of this kind. If none is, it is of the first."""
        return False

    @classmethod
    @abstractmethod
    def takes(cls, thing: object, rate: int | None) -> bool:
        """Whether a sample in memory, with the rate that came with it, is of this kind."""

    @abstractmethod
    def is_batch(self, array: NDArray[Any]) -> bool:
        """Whether the array holds several samples. An ambiguous one is refused."""

    @abstractmethod
    def content_of(self, thing: Any, rate: Any) -> NDArray[Any] | bytes:
        """A sample in memory, as a `Member` holds it."""

    @abstractmethod
    def survey(self, item: Item, decode: bool) -> Reading:
        """Read all of a sample. Its sketch is the same whether or not it is decoded."""

    @abstractmethod
    def decode(self, item: Item) -> Array: ...

    @abstractmethod
    def sizes(self, extents: Tensor) -> Mapping[str, Tensor]:
        """What `inspect` shows of `(count, 2)` extents, by name."""

    @abstractmethod
    def window(self, array: Array, down: float, along: float) -> NDArray[Any]:
        """The part that a training step sees, at a place that two numbers from 0 to 1 give."""

    @abstractmethod
    def views(self, array: Array) -> Iterator[tuple[NDArray[Any], float]]:
        """What a prediction averages over, with weights."""

    # Batches

    @abstractmethod
    def fit_preprocessor(self, store: "Store", weights: Weights | None) -> "Preprocessor":
        """For these training samples, and for pretrained weights if there are any."""

    @classmethod
    @abstractmethod
    def restore_preprocessor(cls, plain: Any, source: object) -> "Preprocessor":
        """From what `Preprocessor.describe` gave. An error names `source`."""

    @abstractmethod
    def preview(self, view: NDArray[Any], inputs: Tensor) -> Preview:
        """For the report, from a view and what the backbone gets of it."""

    # Export

    @property
    @abstractmethod
    def signature(self) -> Signature: ...

    @abstractmethod
    def exported_views(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """As `decode` and `views`, in tensors and with no branch on a size: `(batch, views, ...)`,
        and weights that broadcast to `(batch, views, 1)`."""

    @abstractmethod
    def export_checks(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        """Generated batches of several sizes, on which an exported model is checked."""


class Preprocessor(nn.Module, ABC):
    """Makes the backbone's inputs a whole batch at a time, on their device, and reads nothing back.
    Calling it takes views."""

    def __init__(self, modality: Modality) -> None:
        super().__init__()
        self.modality = modality

    def window_places(self, augmentation: Augmentation, draws: Tensor) -> Tensor:
        """`(batch, 2)`, for `Modality.window`. `draws` is `(batch, 5)`, uniform from 0 to 1."""
        return draws[:, 1:3]

    @abstractmethod
    def augment(self, windows: Tensor, augmentation: Augmentation, draws: Tensor) -> Tensor:
        """The backbone's inputs in training."""

    def public_model(self, backbone: nn.Module) -> nn.Module:
        """What users get as `Classifier.model`."""
        return backbone

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Plain data, for `model.json`."""


def length_of(tensor: Tensor, axis: int) -> Tensor:
    """Of an axis, as a tensor, so that an exported graph computes with it."""
    return torch.arange(tensor.shape[axis]).max().double() + 1
