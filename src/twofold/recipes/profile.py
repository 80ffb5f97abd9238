"""What is known of the data before it is read: counts, and a look at some of every class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from twofold.data.depth import Levels, choose_levels, ranges_of, white_of
from twofold.data.images import Framing
from twofold.data.items import Item
from twofold.data.recordings import read_sound
from twofold.data.spectra import hums_of, treble_of
from twofold.data.splits import Selection
from twofold.data.table import Kind, Sample, Table
from twofold.data.workers import peek

Found = TypeVar("Found")

_LOOKS = 32
_HEARD_SECONDS = 20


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
    treble: float = 0
    """The highest frequency above the band of speech that stands out in some class, or 0."""
    hums: tuple[float, float] | None = None
    """The lowest and the highest of the classes' steady low tones, if those differ."""

    @property
    def side(self) -> float:
        return (self.height * self.width) ** 0.5


def profile(table: Table, selection: Selection, framing: Framing | None = None) -> Profile:
    """`framing` says how pictures are read."""
    samples = [sample for sample in table.samples if sample.split == "train"]
    counts = Counter(sample.label for sample in samples).values()
    count: float = len(samples) * (1 if table.is_split else 1 - selection.holdout)
    if selection.per_class:
        count = sum(min(each, selection.per_class) for each in counts)
    validation = len(table.rows("validation")) or round(count * selection.validation)
    held_out = len(table.samples) - (len(samples) if table.is_split else round(count))
    facts = _of_sounds(samples) if table.kind == "sound" else _of_pictures(samples, framing)
    return Profile(table.kind, max(round(count), 2), validation, held_out, **facts)


def find_levels(table: Table, framing: Framing) -> Levels | None:
    """One scale for the training pictures, if they have over 8 bits and use little of the range."""
    samples = [sample for sample in table.samples if sample.split == "train"] or table.samples
    if all(isinstance(s.item, Path) and s.item.name.lower().endswith("jpg") for s in samples):
        return None

    def measure(item: Item) -> tuple[Any, float] | None:
        values = framing.read(item).content
        return None if isinstance(values, Image.Image) else (ranges_of(values), white_of(values))

    by_class = list(_by_class(samples, measure, 16))
    # A stray 16-bit file among ordinary pictures decides nothing.
    if not any(2 * sum(map(bool, found)) > len(found) for found in by_class):
        return None
    deep = [measured for found in by_class if (measured := list(filter(None, found)))]
    white = max(white for found in deep for _, white in found)
    return choose_levels([[ranges for ranges, _ in found] for found in deep], white)


def _of_pictures(samples: list[Sample], framing: Framing | None) -> dict[str, Any]:
    read = (framing or Framing()).read

    def has_colour(item: Item) -> bool:
        pixels = np.atleast_3d(np.asarray(read(item).content))
        return not np.array_equal(pixels[..., 1:], pixels[..., :-1], equal_nan=True)

    if not (extents := list(_each(peek(samples, _LOOKS), lambda item: read(item).extent))):
        return {}
    height, width = np.median(extents, axis=0)
    is_grey = not any(map(any, _by_class(samples, has_colour, _LOOKS)))
    return {"height": height, "width": width, "is_grey": is_grey}


def _of_sounds(samples: list[Sample]) -> dict[str, Any]:
    def listen(item: Item) -> tuple[float, ...]:
        start, whole = read_sound(item, _HEARD_SECONDS)
        rate = whole.rate
        return whole.frames / rate, rate, treble_of(start, rate), *hums_of(start, rate)

    if not (overall := list(_each(peek(samples, _LOOKS), listen))):
        return {}
    by_class = [np.array(found) for found in _by_class(samples, listen, 8)]
    rate = int(max(np.array(found)[:, 1].max() for found in (overall, *by_class)))
    trebles = [np.median(found[:, 2]).item() for found in by_class] or [0]
    hums = np.array([np.median(f[:, 3:], 0) for f in by_class if np.mean(f[:, 3] > 0) > 0.75])
    # A screen's whine and the hum of the mains are the same in every class. But nobody records at
    # a rate meant for ultrasound by accident.
    has_treble = rate > 48_000 or max(trebles) > 1.04 * min(trebles)
    # For an engine or two among dozens of everyday sounds, bass bands cost time and gained nothing.
    has_hums = len(hums) >= max(len(by_class) / 5, 2) and (hums.max(0) > 1.04 * hums.min(0)).any()
    return {
        "seconds": np.quantile([seconds for seconds, *_ in overall], 0.9).item(),
        "rate": rate,
        "treble": max(trebles) if has_treble else 0,
        "hums": (hums.min().item(), hums.max().item()) if has_hums else None,
    }


def _by_class(
    samples: list[Sample], look: Callable[[Item], Found], most: int
) -> Iterator[list[Found]]:
    """What is found in up to `most` samples of each class, however rare; in fewer, of many."""
    members = defaultdict(list)
    for sample in samples:
        members[sample.label].append(sample)
    count = max(min(most, 16 * most // max(len(members), 1)), 3)
    return filter(None, (list(_each(peek(some, count), look)) for some in members.values()))


def _each(samples: Sequence[Sample], look: Callable[[Item], Found]) -> Iterator[Found]:
    for sample in samples:
        with suppress(Exception):  # a damaged file is named later
            yield look(sample.item)
