"""Reading every sample once before any training: what is damaged, and what fits in memory."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twofold.console import Progress, say
from twofold.data.cache import Checks, Facts
from twofold.data.near_copies import find_originals
from twofold.data.table import LeftOut, Table
from twofold.errors import InputError, listing, require
from twofold.media.items import Item, Reading, Unreadable, fingerprint
from twofold.media.modality import Modality
from twofold.media.sketcher import SIZE, Sketches
from twofold.media.store import Store, read_each, threads_for

MEMORY = 2.0
"""GiB of decoded samples to hold, by default."""
MOST_DAMAGED = 0.05
"""The share of samples that may be unreadable. A single one always may."""


@dataclass(frozen=True)
class Loaded:
    """A table of readable samples, and for each its array and its facts."""

    table: Table
    store: Store
    fingerprints: Tensor
    extents: Tensor
    """`(count, 2)`: height and width, or frames and rate."""
    sketches: Sketches

    def originals(self, near: bool = True) -> list[int]:
        """For each row, the first row of its set of copies. Unless `near`, of identical ones."""
        sketcher = self.store.modality.sketcher
        sketches = self.sketches if near else np.zeros_like(self.sketches)
        return find_originals(self.fingerprints.tolist(), sketches, self.labels, sketcher).tolist()

    @property
    def labels(self) -> list[str]:
        return [sample.label for sample in self.table.samples]

    def part(self, wanted: Table) -> "Loaded":
        """What `load` would give for some of the samples, without reading them again."""
        row_of = {sample: row for row, sample in enumerate(self.table.samples)}
        rows = [row_of[sample] for sample in wanted.samples if sample in row_of]
        unread = {sample.item for sample in wanted.samples if sample not in row_of}
        left_out = wanted.left_out + [e for e in self.table.left_out if e.item in unread]
        table = replace(wanted, samples=[self.table.samples[r] for r in rows], left_out=left_out)
        facts = self.fingerprints[rows], self.extents[rows], self.sketches[rows]
        return Loaded(table, self.store.subset(rows), *facts)


def load(table: Table, modality: Modality, memory: float = MEMORY) -> Loaded:
    """Check every sample, and hold the first `memory` GiB of them decoded."""
    require(memory >= 0, "memory", memory, "0 or more")
    items, room = [sample.item for sample in table.samples], memory * 2**30
    shape, block = modality.fixed_shape, None
    if shape and len(items) * math.prod(shape) <= room:
        block = np.empty((len(items), *shape), np.uint8)
    checks = Checks(table.root, modality.reading)

    def read(item: Item) -> tuple[int, Facts | tuple[int, Reading]]:
        mark, known = (0, None) if room > 0 else checks.look_up(item)
        if known:
            return mark, known
        reading = modality.survey(item, decode=room > 0)
        return mark, (fingerprint(item), reading)

    def sketch_the_outlines() -> None:
        if outlines:
            sketches[list(outlines)] = modality.sketcher.sketches(list(outlines.values()))
            outlines.clear()

    threads = threads_for(items, modality)
    readable = replace(table, samples=[], left_out=list(table.left_out))
    held: list[Any] = []
    outlines: dict[int, bytes] = {}
    facts, sketches = np.empty((len(items), 4), np.int64), np.empty((len(items), SIZE), np.int8)
    with Progress("Reading", len(items)) as progress:
        for sample, result in zip(table.samples, read_each(read, items, threads), strict=True):
            progress.advance(1)
            if isinstance(result, Unreadable):
                readable.left_out.append(LeftOut.unreadable(sample, result))
                continue
            (mark, found), row = result, len(held)
            array: Any = None
            if isinstance(found, Facts):
                content, extent, sketches[row] = found
            else:
                content, (array, extent, outlines[row]) = found
            facts[row] = mark, content, *extent
            if block is not None:
                block[row] = array
                array = block[row]
            held.append(array if room > 0 else None)
            room -= 0 if array is None else array.nbytes
            readable.samples.append(sample)
            if len(outlines) == 64:  # together they take a fraction of the time
                sketch_the_outlines()
    sketch_the_outlines()
    facts, sketches = facts[: len(held)], sketches[: len(held)]
    checks.save(facts, sketches)
    items, known = [s.item for s in readable.samples], torch.from_numpy(facts)
    places = None if block is None else torch.arange(len(held))
    store = Store(modality, items, held, threads, block, places)
    return Loaded(readable, store, known[:, 1].clone(), known[:, 2:], sketches)


def account_for_left_out(table: Table) -> None:
    """Name what is left out, and stop if that is too much."""
    if others := [table.name(entry.item) for entry in table.left_out if entry.label is None]:
        say(f"Left out, as not labelled {table.kind}s: {listing(others, 5)}")
    for entry in table.damaged:
        say(f"Left out {table.name(entry.item)}: {entry.reason}")
    if fault := too_damaged(table):
        named = (f"{entry.item} ({entry.reason})" for entry in table.damaged)
        raise InputError(f"{fault}; mend or remove {listing(named, 3)}")


def too_damaged(table: Table) -> str | None:
    """Why going on without the damaged samples would mislead, if it would."""
    bad = len(table.damaged)
    total = bad + len(table.samples) + table.passed_over
    if bad > max(MOST_DAMAGED * total, 1):
        return f"{bad:,} of {total:,} samples cannot be read, which is over {MOST_DAMAGED:.0%}"
    lost = {entry.label for entry in table.damaged}.difference(table.classes(None))
    return f"no sample can be read of class {listing(sorted(map(str, lost)))}" if lost else None
