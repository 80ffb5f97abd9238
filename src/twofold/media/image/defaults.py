"""What `auto` chooses for pictures. docs/auto.md says which figures were tuned, and on what."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twofold.errors import InputError
from twofold.media.defaults import (
    PRETRAINED,
    Backbone,
    Defaults,
    Goal,
    Settings,
    in_table,
)
from twofold.media.image.decoding import Picture
from twofold.media.items import Examples, Item

THUMBNAIL = 48
"""Up to this side, grey pictures are taken for digits or the like, which photos teach little."""
_WORK = {
    "photo": {"quick": 1.6, "normal": 7.2, "best": 14},
    "colour": {"quick": 1.6, "normal": 10, "best": 20},
    "grey": {"quick": 0.4, "normal": 1.0, "best": 20},
}
"""For 1,000 samples."""
_STRONGEST = {"rotate": 30, "zoom": 0.35, "colour": 0.8, "solarize": 0.2, "erase": 0.4}


@dataclass(frozen=True)
class ImageDefaults(Defaults):
    height: float = 224
    """The median, as is `width`."""
    width: float = 224
    is_grey: bool = False
    given_size: tuple[int, int] | None = None
    """The user's `input.size`, which may be the only one that their own model takes."""

    @classmethod
    def of(
        cls, examples: Examples, read: Callable[[Item], Picture], size: tuple[int, int] | None
    ) -> "ImageDefaults":
        def has_colour(item: Item) -> bool:
            pixels = np.atleast_3d(np.asarray(read(item).content))
            return not np.array_equal(pixels[..., 1:], pixels[..., :-1], equal_nan=True)

        if not (extents := examples.overall(lambda item: read(item).extent, 32)):
            return cls(given_size=size)
        height, width = np.median(extents, axis=0).tolist()
        return cls(height, width, not any(map(any, examples.by_class(has_colour, 32))), size)

    @property
    def side(self) -> float:
        return (self.height * self.width) ** 0.5

    @property
    def is_enlarged(self) -> bool:
        return self.side <= 2 * THUMBNAIL

    def model(self, goal: Goal) -> str:
        if self.is_grey and self.side <= THUMBNAIL:
            return "compact" if goal.effort == "best" or goal.on_gpu else "compact-small"
        if goal.pretrained:
            return PRETRAINED
        if self.side > THUMBNAIL:
            return "compact-photo"
        if goal.effort == "quick":
            return "compact"
        # On few samples an ensemble gains more than a wider or longer-trained network.
        if goal.effort == "best" or goal.count <= 2000:
            return "compact-fine-x4"
        return "compact-fine-x2" if goal.count <= 6000 else "compact-fine"

    def for_fine_tuning(self, goal: Goal, backbone: Backbone, views: int) -> Settings:
        size = self._size(backbone, self._fine_tuning_side(goal, backbone), 32)
        channels = backbone.architecture.channels_for(3)
        settings = in_table("input", size=size, channels=channels)
        if backbone.name == PRETRAINED and views and not self.is_enlarged:  # DPL won there
            settings |= {"method": "dpl", "dpl.share": 0.5}
        if views != 1:
            settings |= in_table("augment", shift=0.06, rotate=10, zoom=0.15, colour=0.2)
        return settings

    def for_scratch(self, goal: Goal, backbone: Backbone) -> tuple[Settings, float]:
        side, content = self._scratch_side(backbone), self._content(backbone)
        size = self._size(backbone, side, 1 if side <= THUMBNAIL else 8)
        channels = backbone.architecture.channels_for(1 if self.is_grey else 3)
        # More samples earn more time: less than in proportion, unless they are hard to fit.
        growth = goal.thousands**0.6
        growth = growth if content == "grey" else max(growth, goal.thousands)
        return in_table("input", size=size, channels=channels), _WORK[content][goal.effort] * growth

    def scratch_augmentation(self, backbone: Backbone, epochs: int) -> Settings:
        if self._content(backbone) == "grey":
            return in_table("augment", shift=0.08, rotate=15, zoom=0.15, elastic=0.06)
        strength = min(epochs / 500, 1) ** 0.5  # a short run cannot learn from much of it
        amounts = {name: round(strength * most, 3) for name, most in _STRONGEST.items()}
        return in_table("augment", shift=0.1, **amounts) | {"input.nudge": 1}

    def _content(self, backbone: Backbone) -> str:
        if self._scratch_side(backbone) > THUMBNAIL:
            return "photo"
        return "grey" if self.is_grey else "colour"

    def _scratch_side(self, backbone: Backbone) -> float:
        least = 80 if backbone.architecture.full_name else 24  # libraries' halve it five times
        return min(max(self.side, least), max(backbone.architecture.size[0], THUMBNAIL), 128)

    def _fine_tuning_side(self, goal: Goal, backbone: Backbone) -> float:
        """The weights' own size, but less for thumbnails, and for many samples or little effort."""
        size = backbone.architecture.size
        own = math.sqrt(math.prod(size))
        if goal.on_gpu or goal.effort == "best" or backbone.architecture.is_own:
            return own
        side = min(own, max(160 if goal.effort == "quick" else 192, 2 * self.side))
        allowed = 2.3e9 if goal.effort == "quick" else 4.6e9
        allowed *= min(2500 / goal.count, 1) ** 0.5
        return min(side, max(own * math.sqrt(allowed / backbone.cost((3, *size)).macs), 128))

    def _size(self, backbone: Backbone, side: float, step: int) -> tuple[int, int]:
        """The data's own shape, up to 4:1, with about `side` squared pixels, if that fits."""
        is_own, usual = backbone.architecture.is_own, backbone.architecture.size
        if is_own and self.given_size:
            return self.given_size
        if not backbone.architecture.any_size:
            return usual
        stretch = min(max(self.height / self.width, 1 / 4), 4) ** 0.5
        height, width = (
            max(round(s / step) * step, step, 16) for s in (side * stretch, side / stretch)
        )
        if backbone.is_users_choice:
            try:
                backbone.cost((3, height, width))
            except InputError:  # its patches, windows or linear layers fit only some sizes
                is_small = max(self.height, self.width) <= max(usual)
                return (round(self.height), round(self.width)) if is_own and is_small else usual
        return height, width
