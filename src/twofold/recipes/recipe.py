"""Every setting of a run, and reading, changing and writing them as TOML with the same keys."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import tomli_w

from twofold.data.splits import Selection
from twofold.device.hardware import Precision
from twofold.errors import (
    InputError,
    describe_unknown,
    require,
    require_not_negative,
    require_positive,
)
from twofold.features.encoder import Features
from twofold.media import TABLES, MediaTables
from twofold.media.augment import Augmentation
from twofold.methods.dpl import DPL
from twofold.methods.dpm import DPM
from twofold.storage import STRICT, StrPath, as_path, from_plain, reading, to_plain

Method = Literal["plain", "dpl", "dpm", "dpl+dpm", "mixup", "cutmix", "se"]


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    name: Literal["sgd", "adam", "adamw", "muon"] = "sgd"
    learning_rate: float = 0.1
    relative: bool = False
    """Take `learning_rate` as a share of the trained weights' typical size at the start. Published
    weights differ severalfold in that."""
    muon_rate: float = 0.1
    """Muon's step, as a share of a convolution's size. Its other weights take `learning_rate`."""
    momentum: float = 0.9
    """For Adam, the decay of the first moment."""
    weight_decay: float = 0.0
    """An L2 penalty on every weight, biases and BatchNorm included. For AdamW and Muon, a
    decoupled decay of matrices and filters alone."""
    clip_norm: float | None = None
    """Scale the gradient down when its norm is above this."""

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate", "muon_rate", "clip_norm")
        require_not_negative(self, "weight_decay")
        require(0 <= self.momentum < 1, "momentum", self.momentum, "at least 0 and below 1")


@dataclass(frozen=True, kw_only=True)
class Schedule:
    drops: tuple[int, ...] = ()
    """After this many epochs, the rate is multiplied by `factor`."""
    factor: float = 0.1
    cosine: bool = False
    """Let the rate fall to 0 along half a cosine, an epoch at a time."""
    linear: bool = False
    """Let the rate fall to 0 in a straight line, a step at a time."""
    warmup_epochs: float = 0.0
    """Raise the rate from 0 over this long, a step at a time."""
    unmixed: float = 0.0
    """The share of the run, at its end, in which DPL does not mix."""

    def __post_init__(self) -> None:
        require_positive(self, "factor")
        require_not_negative(self, "warmup_epochs", "unmixed")
        require(all(drop > 0 for drop in self.drops), "drops", list(self.drops), "above 0")

    def scale(self, epoch: int, epochs: int, part: float) -> float:
        """The rate's multiplier for the step that ends `part` of the way through an epoch."""
        scale = self.factor ** sum(epoch >= drop for drop in self.drops)
        if self.cosine:
            scale *= (1 + math.cos(math.pi * epoch / epochs)) / 2
        if self.linear:  # not quite to 0, where the last step would be wasted
            scale *= 1 - 0.98 * (epoch + part) / epochs
        return scale * min((epoch + part) / self.warmup_epochs, 1) if self.warmup_epochs else scale

    def stretched(self, old: int, new: int) -> "Schedule":
        """The same in proportion, for `new` epochs in place of `old`."""
        drops = (math.ceil(drop * new / old) for drop in self.drops)
        return replace(
            self,
            drops=tuple(drop for drop in drops if drop < new),
            warmup_epochs=self.warmup_epochs * new / old,
        )


@dataclass(frozen=True, kw_only=True)
class Sampling:
    classes_per_batch: int | None = None
    """Use load-shuffle-split when there are more classes than this."""
    without_dpm: bool = False
    """Split even when no DPM is attached, which the paper does only in an ablation."""

    def __post_init__(self) -> None:
        require_positive(self, "classes_per_batch")


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """How much of a pretrained model is trained."""

    share: float = 1.0
    """Freeze the front, so that about this share of the model's arithmetic is trained."""
    frozen: str | None = None
    """The front's last module. By default, it follows from `share`."""
    views: int = 0
    """Run the front only on so many fixed views of each sample, and train on its stored outputs.

    The first view is not augmented. With 0, it runs at every step, on fresh augmentation.
    """
    depthwise: bool = True
    """Whether to train depthwise filters. They are few, and on a CPU their gradients are slow."""
    fit_head: bool = False
    """Start the new classifier at a least-squares fit to the pretrained features."""

    def __post_init__(self) -> None:
        require(0 <= self.share <= 1, "share", self.share, "from 0 to 1")
        require_not_negative(self, "views")


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """How the model's confidence is made honest. A large enough validation split is used instead
    of setting any training sample aside."""

    share: float = 0.0
    """Set this share of the training samples aside, and fit a temperature to them. 0 fits none."""
    rejoin: float = 0.75
    """The share of the epochs that come after that, and train on every sample."""
    restart: bool = True
    """Run the schedule down before calibrating, and again after. A model that learns from scratch
    is far from its final confidence while its rate is high."""

    def __post_init__(self) -> None:
        require(0 <= self.share <= 0.5, "share", self.share, "from 0 to 0.5")
        require(0 <= self.rejoin < 1, "rejoin", self.rejoin, "at least 0 and below 1")


@dataclass(frozen=True, kw_only=True)
class Recipe(MediaTables):
    __pydantic_config__ = STRICT

    model: str
    method: Method = "plain"
    epochs: int
    batch_size: int = 128
    seed: int = 0
    pretrained: bool = True
    """Start a model of timm or torchvision from its published weights."""
    init: Literal["default", "he", "uniform-scales"] = "default"
    """How a model without pretrained weights starts. `he` draws convolutions from He's normal, by
    fan-out. `uniform-scales` draws BatchNorm's scales from (0, 1), as PyTorch did until 2019."""
    label_smoothing: float = 0.0
    balance: bool = False
    """Train the model to treat every class as equally likely, however uneven the data."""
    average: float = 0.0
    """Save a moving average of the weights, over about this share of the run."""
    validate_every: int = 1
    """Epochs between scores on the validation split. The last epoch always has one."""
    test_every: int | None = None
    """Epochs between scores on the test split, for a curve. They choose nothing."""
    refit: bool = False
    """After scoring the validation split, train again with it."""
    precision: Precision = "auto"
    compile: Literal["auto", "always", "never"] = "auto"
    data: Selection = field(default_factory=Selection)
    augment: Augmentation = field(default_factory=Augmentation)
    sampler: Sampling = field(default_factory=Sampling)
    optimizer: Optimizer = field(default_factory=Optimizer)
    schedule: Schedule = field(default_factory=Schedule)
    tune: Tuning = field(default_factory=Tuning)
    calibration: Calibration = field(default_factory=Calibration)
    dpl: DPL = field(default_factory=DPL)
    dpm: DPM = field(default_factory=DPM)
    features: Features | None = None
    """If set, nothing is trained by steps, and the settings of those have no effect."""

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "validate_every", "test_every")
        for name in ("label_smoothing", "average"):
            require(
                0 <= getattr(self, name) < 1, name, getattr(self, name), "at least 0 and below 1"
            )
        require(self.batch_size >= 2, "batch_size", self.batch_size, "2 or more")
        if self.features:
            require(self.method == "plain", "method", self.method, "plain with frozen features")
            require(self.epochs == 1, "epochs", self.epochs, "1 with frozen features")
        drops = list(self.schedule.drops)
        early = all(drop < self.epochs for drop in drops)
        require(early, "schedule.drops", drops, f"below epochs ({self.epochs})")

    def uses(self, method: Literal["dpl", "dpm", "se"]) -> bool:
        return method in self.method.split("+")

    @property
    def methods(self) -> tuple[DPL | None, DPM | None]:
        """The settings of each that the run uses."""
        return self.dpl if self.uses("dpl") else None, self.dpm if self.uses("dpm") else None

    @property
    def classes_per_batch(self) -> int | None:
        """The sampler's limit, where it applies."""
        applies = self.uses("dpm") or self.sampler.without_dpm
        return self.sampler.classes_per_batch if applies else None

    def stretched(self, epochs: int) -> "Recipe":
        """The same recipe over another number of epochs, with its schedule in proportion."""
        if epochs == self.epochs:
            return self
        return replace(self, epochs=epochs, schedule=self.schedule.stretched(self.epochs, epochs))


BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def recipe_text(name: StrPath) -> str:
    """The TOML of a built-in recipe, or of the file `name`."""
    path = BUILT_IN.get(str(name)) or as_path(name, "recipe")
    if not path.suffix and not path.is_file():
        raise InputError(f"{describe_unknown('recipe', str(name), BUILT_IN)}, or a .toml file")
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def load_recipe(name: StrPath) -> Recipe:
    """Read and check a built-in recipe or a TOML file.

    >>> load_recipe("dpl-cifar").schedule.drops
    (150, 225)
    """
    text = recipe_text(name)
    with reading(Path(name)):
        plain = tomllib.loads(text)
    return from_plain(Recipe, plain, name)


def as_recipe(given: StrPath | Recipe) -> Recipe:
    return given if isinstance(given, Recipe) else load_recipe(given)


def to_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(to_plain(recipe))


def with_settings(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """Change keys such as `"dpl.alpha"`. A change of `epochs` stretches the schedule too."""
    epochs = settings.get("epochs")
    plain = to_plain(recipe.stretched(epochs) if isinstance(epochs, int) else recipe)
    for dotted, value in settings.items():
        table, _, key = dotted.partition(".")
        if key and (table in (*TABLES.values(), "features") or isinstance(plain.get(table), dict)):
            plain.setdefault(table, {})[key] = value
        else:
            plain[dotted] = value
    # The name of a user's own model carries more than its text.
    return replace(from_plain(Recipe, plain, "settings"), model=settings.get("model", recipe.model))


def differences(old: Recipe, new: Recipe) -> list[str]:
    """A phrase for each key whose value differs."""
    was, now = _flat(old), _flat(new)
    return [
        f"{key} was {was.get(key, 'unset')} and is now {now.get(key, 'unset')}"
        for key in {**was, **now}
        if was.get(key) != now.get(key)
    ]


def _flat(recipe: Recipe) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in to_plain(recipe).items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat
