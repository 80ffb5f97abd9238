"""The `auto` recipe. It follows counts and sizes, and never timings, so it repeats.

Each modality chooses its own model, input and augmentation. docs/auto.md says which of the figures
here were tuned, and on what.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from twofold.data.splits import Selection
from twofold.errors import InputError
from twofold.features.encoder import Features
from twofold.media import TABLES
from twofold.media.defaults import Backbone, Defaults, Effort, Goal
from twofold.methods.dpm import DPM
from twofold.recipes.duration import Counts, Rates, epochs_between_scores
from twofold.recipes.recipe import Calibration, Optimizer, Recipe, Schedule, Tuning, with_settings

MOST_FOR_FROZEN_FEATURES = 20_000
"""Training samples. Their features are all held at once, in float64."""
FEWEST_TO_HOLD_OUT = 2000
"""Of fewer samples, all train a model that is cross-validated."""
_MOST_EPOCHS: dict[Effort, int] = {"quick": 60, "normal": 700, "best": 2000}


@dataclass(frozen=True)
class AutoRecipe:
    """What there is to work with, and what the user fixed."""

    defaults: Defaults
    counts: Counts
    effort: Effort
    model: str | None
    epochs: int | None
    pretrained: bool
    on_gpu: bool
    memory: float
    """Bytes that a training step may take."""
    frozen: bool | None = False
    """Whether to fit a head to frozen features. None leaves that to the effort and the data."""
    takes_subset: bool = False

    def recipe(self) -> str | Recipe:
        """One of the papers' models gets the name of its paper's recipe."""
        architecture = self.backbone.architecture
        if architecture.recipe:
            return architecture.recipe
        if self._takes_frozen_features():
            return self._frozen_features()
        recipe = (
            self._fine_tuning() if self.pretrained and architecture.weights else self._scratch()
        )
        kept = self.backbone.cost(recipe.modality.input_shape).activation_bytes
        fitting = self.memory / kept / (recipe.tune.share if recipe.tune.views else 1)
        views = self.counts.validation * recipe.modality.view_count
        return replace(
            recipe,
            batch_size=_power_of_two(max(min(recipe.batch_size, fitting), 2)),
            balance=True,
            validate_every=epochs_between_scores(views, recipe.tune.share * self.counts.train),
            data=Selection(by_content=True),
            dpm=DPM(min_hidden=8),  # narrower ones die, and a comparison would test nothing
        )

    def within(self, seconds: float, speed: float) -> str | Recipe:
        """The recipe of the most effort of which a shortened run fits in that time. `speed` is in
        multiply-accumulates a second."""
        efforts: list[Effort] = ["best", "normal"]
        for auto in (replace(self, effort=effort) for effort in efforts):
            if isinstance(recipe := auto.recipe(), str):
                return recipe
            forward = auto.backbone.cost(recipe.modality.input_shape).macs / speed
            shortened = recipe.stretched(math.ceil(0.6 * recipe.epochs))
            if Rates.from_forward(forward, recipe).seconds(shortened, self.counts) <= seconds:
                return recipe
        return replace(self, effort="quick").recipe()

    @cached_property
    def goal(self) -> Goal:
        return Goal(self.counts.train, self.effort, self.pretrained, self.on_gpu)

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.model or self.defaults.model(self.goal), self.model is not None)

    def _takes_frozen_features(self) -> bool:
        has_weights = self.pretrained and self.backbone.architecture.weights is not None
        if self.frozen and not has_weights:
            raise InputError(
                f"features.* needs pretrained weights, and {self.backbone.name} would start from "
                "scratch; give --model timm/NAME"
            )
        if self.frozen is not None:
            return self.frozen
        fits = self.defaults.most_views > 0 and self.counts.train <= MOST_FOR_FROZEN_FEATURES
        return self.effort == "quick" and has_weights and fits

    def _frozen_features(self) -> Recipe:
        is_small = self.counts.train + self.counts.test < FEWEST_TO_HOLD_OUT
        holdout = 0 if is_small and not self.takes_subset else Selection().holdout
        recipe = Recipe(
            model=self.backbone.name,
            epochs=1,
            balance=True,
            data=Selection(by_content=True, holdout=holdout),
            features=Features(),
        )
        settings = self.defaults.for_fine_tuning(self.goal, self.backbone, views=1).items()
        inputs = {key: value for key, value in settings if key.split(".")[0] in TABLES.values()}
        return with_settings(recipe, inputs)

    def _fine_tuning(self) -> Recipe:
        count, effort, is_enlarged = self.counts.train, self.effort, self.defaults.is_enlarged
        epochs = min(max(round(5000 / count), 2), 10)
        views = min(1 if effort == "quick" else max(2000 // count, 1), self.defaults.most_views)
        # Blurred inputs gain from training more of the network, where the time allows.
        share = 0.4 if is_enlarged and effort != "quick" and count <= 2500 else 0.18
        tune = Tuning(share=share, views=views, depthwise=False, fit_head=True)
        # Enlarged inputs, and few samples, do best close to the pretrained weights.
        rate = 0.0015 if is_enlarged else 0.012 * min(count / 1500, 1) ** 0.5
        if effort == "best" or (self.on_gpu and effort == "normal"):
            epochs *= 6 if effort == "best" and self.on_gpu else 3
            tune, rate = Tuning(share=0.5, depthwise=self.on_gpu, fit_head=True), min(rate, 0.003)
        recipe = Recipe(
            model=self.backbone.name,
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
        settings = self.defaults.for_fine_tuning(self.goal, self.backbone, tune.views)
        return with_settings(recipe, settings)

    def _scratch(self) -> Recipe:
        count, backbone = self.counts.train, self.backbone
        settings, work = self.defaults.for_scratch(self.goal, backbone)
        recipe = with_settings(Recipe(model=backbone.name, epochs=1), settings)
        macs = backbone.cost(recipe.modality.input_shape).macs / backbone.architecture.members
        passes = 1e12 * work * (8 if self.on_gpu else 1) / max(macs, 1) / count
        epochs = self.epochs or min(max(round(passes), 2), _MOST_EPOCHS[self.effort])
        most = 512 if self.on_gpu and count >= 10_000 else 128
        batch_size = _power_of_two(min(max(count / 8, 16), most))
        # Each step also forgets a little, so a longer run takes smaller ones.
        stride = min(0.15 * (1300 * batch_size / (epochs * count)) ** 0.25, 0.2)
        recipe = replace(
            recipe,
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
        return with_settings(recipe, self.defaults.scratch_augmentation(backbone, epochs))

    def _calibration(self, share: float, rejoin: float, restart: bool) -> Calibration:
        """A thousand samples are plenty for one number."""
        share = min(share, round(1000 / self.counts.train, 6))
        return Calibration(share=share, rejoin=rejoin, restart=restart)


def _power_of_two(most: float) -> int:
    return 2 ** int(math.log2(most))
