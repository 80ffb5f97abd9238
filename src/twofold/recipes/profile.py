"""What `auto` knows of the data before it is read. Of its labels, only their counts."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from twofold.data.images import Framing
from twofold.data.sounds import Sound
from twofold.data.splits import Selection
from twofold.data.table import Kind, Table
from twofold.data.workers import peek

_LOOKS = 32


@dataclass(frozen=True)
class Profile:
    kind: Kind
    count: int
    """About how many samples will be trained on."""
    validation_count: int
    held_out_count: int
    height: float = 224
    """The median, as is `width`."""
    width: float = 224
    is_grey: bool = False
    seconds: float = 1.0
    """The length that nine clips in ten stay within."""
    rate: int = 16_000
    """The highest."""

    @property
    def side(self) -> float:
        return (self.height * self.width) ** 0.5


def profile(table: Table, selection: Selection) -> Profile:
    samples = [sample for sample in table.samples if sample.split == "train"]
    counts = Counter(sample.label for sample in samples).values()
    count: float = len(samples) * (1 if table.is_split else 1 - selection.holdout)
    if selection.per_class:
        count = sum(min(each, selection.per_class) for each in counts)
    validation = len(table.rows("validation")) or round(count * selection.validation)
    held_out = len(table.samples) - (len(samples) if table.is_split else round(count))
    extents, grey, facts = [], True, dict[str, Any]()
    for sample in peek(samples, _LOOKS):
        with suppress(Exception):  # a damaged file is named later
            if table.kind == "sound":
                extents.append(Sound().check(sample.item))
            else:
                pixels, extent = Framing(size=(16, 16), channels=3).decode(sample.item)
                grey &= bool((pixels == pixels[..., :1]).all())
                extents.append(extent)
    if extents:
        first, second = np.array(extents).T
        facts = {"height": np.median(first), "width": np.median(second), "is_grey": grey}
        if table.kind == "sound":
            facts = {"seconds": np.quantile(first / second, 0.9).item(), "rate": int(second.max())}
    return Profile(table.kind, max(round(count), 2), validation, held_out, **facts)
