"""The choice that `auto` makes. It follows counts and sizes, and never timings, so it repeats.

docs/auto.md says which of the figures here were tuned, and on what.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import torch

from twofold.data.batches import Augmentation
from twofold.data.images import Framing
from twofold.data.sounds import Sound
from twofold.data.spectra import SPEECH_RATE
from twofold.data.splits import Selection
from twofold.errors import InputError
from twofold.methods.dpl import DPL
from twofold.methods.dpm import DPM
from twofold.models.architecture import Architecture
from twofold.models.catalogue import ARCHITECTURES, create_model, find_architecture
from twofold.models.cost import Cost, measure_cost
from twofold.recipes.profile import Profile
from twofold.recipes.recipe import Calibration, Optimizer, Recipe, Schedule, Tuning
from twofold.seeds import seeded_globally

Effort = Literal["quick", "normal", "best"]

PRETRAINED = "timm/convnext_tiny.fb_in22k"
"""By Meta, under the Apache 2.0 licence."""
THUMBNAIL = 48
"""Up to this side, grey pictures are taken for digits or the like, which photos teach little."""
LONG_SOUND = 2.5
"""From this many seconds, clips are taken for everyday sounds and not for words."""

# From scratch: multiply-accumulates of forward passes for 1,000 samples on a CPU, in trillions,
# for each member of a committee.
_WORK: dict[str, dict[Effort, float]] = {
    "photo": {"quick": 1.6, "normal": 7.2, "best": 14},
    "colour": {"quick": 1.6, "normal": 10, "best": 20},
    "grey": {"quick": 0.4, "normal": 1.0, "best": 20},
    "sound": {"quick": 0.8, "normal": 3.5, "best": 25},
}
_STRONGEST = {"rotate": 30, "zoom": 0.35, "colour": 0.8, "solarize": 0.2, "erase": 0.4}
_MOST_EPOCHS: dict[Effort, int] = {"quick": 60, "normal": 700, "best": 2000}


@dataclass(frozen=True)
class Choice:
    """What the user fixed, and what there is to work with."""

    data: Profile
    effort: Effort
    model: str | None
    epochs: int | None
    pretrained: bool
    on_gpu: bool
    memory: float
    """Bytes that a training step may take."""

    def recipe(self) -> str | Recipe:
        """One of the papers' models gets the name of its paper's recipe."""
        if self.architecture.recipe:
            return self.architecture.recipe
        is_tuned = self.pretrained and self.architecture.weights
        recipe = self._fine_tuning() if is_tuned else self._scratch()
        kept = self._cost(recipe.decoder.input_shape).activation_bytes
        fitting = self.memory / kept / (recipe.tune.share if recipe.tune.views else 1)
        batch_size = _power_of_two(max(min(recipe.batch_size, fitting), 2))
        views = self.data.validation_count * recipe.decoder.view_count
        every = epochs_between_scores(views, recipe.tune.share * self.data.count)
        return replace(
            recipe,
            batch_size=batch_size,
            balance=True,
            validate_every=every,
            data=Selection(by_content=True),
            dpm=DPM(min_hidden=8),  # narrower ones die, and a comparison would test nothing
        )

    def within(self, macs: float) -> str | Recipe:
        """The recipe of the most effort of which a shortened run fits in so much arithmetic."""
        efforts: list[Effort] = ["best", "normal"]
        for choice in (replace(self, effort=effort) for effort in efforts):
            if isinstance(recipe := choice.recipe(), str):
                return recipe
            share, views, epochs = recipe.tune.share, recipe.tune.views, 0.6 * recipe.epochs
            passes = views + 3 * share * epochs if views else (1 + 2 * share) * epochs
            work = passes * self.data.count + self.data.held_out_count * recipe.decoder.view_count
            if work * choice._cost(recipe.decoder.input_shape).macs <= macs:
                return recipe
        return replace(self, effort="quick").recipe()

    @cached_property
    def name(self) -> str:
        data = self.data
        if self.model:
            return self.model
        if data.kind == "sound":
            return PRETRAINED if self.pretrained and data.seconds >= LONG_SOUND else "compact-sound"
        if data.is_grey and data.side <= THUMBNAIL:
            return "compact" if self.effort == "best" or self.on_gpu else "compact-small"
        if self.pretrained:
            return PRETRAINED
        if data.side > THUMBNAIL:
            return "compact-photo"
        if self.effort == "quick":
            return "compact"
        # On few samples a committee gains more than a wider or longer-trained network.
        if self.effort == "best" or data.count <= 2000:
            return "compact-fine-x4"
        return "compact-fine-x2" if data.count <= 6000 else "compact-fine"

    @cached_property
    def architecture(self) -> Architecture:
        return find_architecture(self.name)

    def _fine_tuning(self) -> Recipe:
        count, effort = self.data.count, self.effort
        epochs = min(max(round(5000 / count), 2), 10)
        views = 1 if effort == "quick" else min(max(2000 // count, 1), 4)
        if self.data.kind == "sound":  # fixed views would miss most of a long recording
            views = min(views, 2) if self.data.seconds <= 1.2 * self._sound().seconds else 0
        is_enlarged = self.data.kind == "image" and self.data.side <= 2 * THUMBNAIL
        # Blurred pictures gain from training more of the network, where the time allows.
        share = 0.4 if is_enlarged and effort != "quick" and count <= 2500 else 0.18
        tune = Tuning(share=share, views=views, depthwise=False, fit_head=True)
        # Enlarged thumbnails, and few photos, do best close to the pretrained weights.
        rate = 0.0015 if is_enlarged else 0.012 * min(count / 1500, 1) ** 0.5
        if effort == "best" or (self.on_gpu and effort == "normal"):
            epochs *= 6 if effort == "best" and self.on_gpu else 3
            tune, rate = Tuning(share=0.5, depthwise=self.on_gpu, fit_head=True), min(rate, 0.003)
        recipe = Recipe(
            model=self.name,
            epochs=epochs,
            batch_size=32 if count >= 256 else 16,
            label_smoothing=0.1,
            tune=tune,
            calibration=self._calibration(0.08, rejoin=0.45, restart=False),
            optimizer=Optimizer(
                name="adamw", learning_rate=round(rate, 5), relative=True, weight_decay=0.05
            ),
            schedule=Schedule(linear=True, warmup_epochs=epochs / 10),
        )
        if self.data.kind == "sound":
            sound = replace(self._sound(), bands=128, decibels=80, channels=3)
            return replace(recipe, sound=sound, augment=Augmentation(shift=0.2, gain=6, erase=0.1))
        if self.name == PRETRAINED and tune.views and not is_enlarged:  # where it was seen to win
            recipe = replace(recipe, method="dpl", dpl=DPL(share=0.5))
        augment = Augmentation(shift=0.06, rotate=10, zoom=0.15, colour=0.2)
        framing = Framing(size=self._size(self._fine_tuning_side(), 32), channels=3)
        return replace(
            recipe, input=framing, augment=Augmentation() if tune.views == 1 else augment
        )

    def _fine_tuning_side(self) -> float:
        """The weights' own size, but less for thumbnails, and for many samples or little effort."""
        own = math.sqrt(math.prod(self.architecture.size))
        side = min(own, max(160 if self.effort == "quick" else 192, 2 * self.data.side))
        if self.on_gpu or self.effort == "best":
            return own
        macs = self._cost((3, *self.architecture.size)).macs
        allowed = 2.3e9 if self.effort == "quick" else 4.6e9
        allowed *= min(2500 / self.data.count, 1) ** 0.5
        return min(side, max(own * math.sqrt(allowed / macs), 128))

    def _scratch(self) -> Recipe:
        data, architecture = self.data, self.architecture
        # The libraries' models halve the side five times.
        least = 24 if self.name in ARCHITECTURES else 80
        side = min(max(data.side, least), max(architecture.size[0], THUMBNAIL), 128)
        channels = architecture.channels_for(1 if data.is_grey else 3)
        framing = Framing(size=self._size(side, 1 if side <= THUMBNAIL else 8), channels=channels)
        sound = self._sound() if data.kind == "sound" else None
        pictures = "photo" if side > THUMBNAIL else "grey" if data.is_grey else "colour"
        kind = "sound" if sound else pictures
        # More samples earn more time: less than in proportion, unless they are hard to fit.
        thousands = min(data.count / 1000, 9)
        growth = max(thousands**0.6, thousands if kind in ("photo", "colour") else 0)
        work = 1e12 * _WORK[kind][self.effort] * growth
        macs = self._cost((sound or framing).input_shape).macs / architecture.members
        passes = work * (8 if self.on_gpu else 1) / macs / data.count
        epochs = self.epochs or min(max(round(passes), 2), _MOST_EPOCHS[self.effort])
        most = 512 if self.on_gpu and data.count >= 10_000 else 128
        batch_size = _power_of_two(min(max(data.count / 8, 16), most))
        # Each step also forgets a little, so a longer run takes smaller ones.
        stride = min(0.15 * (1300 * batch_size / (epochs * data.count)) ** 0.25, 0.2)
        recipe = Recipe(
            model=self.name,
            epochs=epochs,
            batch_size=batch_size,
            pretrained=False,
            label_smoothing=0.2,
            average=0.02,
            calibration=self._calibration(0.2, rejoin=0.75, restart=True),
            optimizer=Optimizer(
                name="muon", learning_rate=0.02, muon_rate=round(stride, 3), momentum=0.8
            ),
            schedule=Schedule(linear=True),
        )
        if sound:
            pitch = 0 if data.treble or data.hums else 0.06  # there the frequency is the class
            augment = Augmentation(shift=0.1, speed=0.5, pitch=pitch, gain=5, noise=20, erase=0.15)
            return replace(recipe, sound=sound, augment=augment)
        if kind == "grey":
            augment = Augmentation(shift=0.08, rotate=15, zoom=0.15, elastic=0.06)
            return replace(recipe, input=framing, augment=augment)
        strength = min(epochs / 500, 1) ** 0.5  # a short run cannot learn from much of it
        amounts: Any = {name: round(strength * most, 3) for name, most in _STRONGEST.items()}
        augment = Augmentation(shift=0.1, **amounts)
        return replace(recipe, input=replace(framing, nudge=1), augment=augment)

    def _calibration(self, share: float, rejoin: float, restart: bool) -> Calibration:
        """A thousand samples are plenty for one number."""
        share = min(share, round(1000 / self.data.count, 6))
        return Calibration(share=share, rejoin=rejoin, restart=restart)

    def _sound(self) -> Sound:
        seconds = min(max(math.ceil(12 * self.data.seconds) / 10, 0.4), 5)
        data, rate = self.data, max(SPEECH_RATE, 8000 * math.ceil(2.5 * self.data.treble / 8000))
        sound = Sound(rate=min(data.rate, rate), seconds=seconds, decibels=40)
        if data.treble:
            sound = replace(sound, bands=64, decibels=70)  # wind may be far louder
        if data.hums:
            low, high = data.hums
            sound = replace(sound, bass=(round(max(low / 1.5, 1), 1), round(2 * high, 1)))
        return sound

    def _size(self, side: float, step: int) -> tuple[int, int]:
        """The data's own shape, up to 4:1, at about `side` squared pixels."""
        if not self.architecture.any_size:
            return self.architecture.size
        stretch = min(max(self.data.height / self.data.width, 1 / 4), 4) ** 0.5
        height, width = (
            max(round(s / step) * step, step, 16) for s in (side * stretch, side / stretch)
        )
        if self.model and self.data.kind == "image":
            try:
                self._cost((3, height, width))
            except InputError:  # its patches or windows divide only some sizes
                return self.architecture.size
        return height, width

    def _cost(self, shape: tuple[int, int, int]) -> Cost:
        channels = self.architecture.channels_for(shape[0])
        build = partial(create_model, self.name, 2, channels=channels)
        # The meta device costs nothing, but some models read a tensor's values as they are built
        # or run.
        with suppress(Exception), torch.device("meta"):
            return measure_cost(build().eval(), torch.zeros(2, channels, *shape[1:]))
        with seeded_globally(0, "weights to be measured"):
            model = build().eval()
        try:
            return measure_cost(model, torch.zeros(1, channels, *shape[1:]))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{self.name} does not take this data, as {shape[1]}x{shape[2]} ({error}); "
                "choose another model"
            ) from error


def epochs_between_scores(views: int, trained: float) -> int:
    """So that scoring takes about a tenth of the time. A step costs three forward passes."""
    return max(math.ceil(10 * views / (3 * trained)), 1)


def _power_of_two(most: float) -> int:
    return 2 ** int(math.log2(most))
