"""Reading every sample once before any training: what is damaged, and what fits in memory."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from twofold.console import Progress, say
from twofold.data.checks import Checks, Facts
from twofold.data.items import Item, fingerprint
from twofold.data.store import Decoder, Store, reason
from twofold.data.table import LeftOut, Table
from twofold.data.workers import map_items, threads_for
from twofold.errors import InputError, listing, require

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

    def part(self, wanted: Table) -> "Loaded":
        """What `load` would give for some of the samples, without reading them again."""
        row_of = {sample: row for row, sample in enumerate(self.table.samples)}
        rows = [row_of[sample] for sample in wanted.samples if sample in row_of]
        unread = {sample.item for sample in wanted.samples if sample not in row_of}
        left_out = wanted.left_out + [e for e in self.table.left_out if e.item in unread]
        table = replace(wanted, samples=[self.table.samples[r] for r in rows], left_out=left_out)
        return Loaded(table, self.store.subset(rows), self.fingerprints[rows], self.extents[rows])


def load(table: Table, decoder: Decoder, memory: float = MEMORY) -> Loaded:
    """Check every sample, and hold the first `memory` GiB of them decoded."""
    require(memory >= 0, "memory", memory, "0 or more")
    items, room = [sample.item for sample in table.samples], memory * 2**30
    shape, block = decoder.fixed_shape, None
    if shape and len(items) * math.prod(shape) <= room:
        block = np.empty((len(items), *shape), np.uint8)
    checks = Checks(table.root, table.kind)

    def read(item: Item) -> tuple[Any, Facts] | str:
        try:
            if room > 0:
                array, extent = decoder.decode(item)
                return array, Facts(fingerprint(item), extent)
            mark, facts = checks.look_up(item)
            if facts is None:
                extent = decoder.check(item)
                facts = Facts(fingerprint(item), extent)
            checks.add(mark, facts)
            return None, facts
        except Exception as error:
            return reason(error)

    threads = threads_for(items, table.kind)
    readable = replace(table, samples=[], left_out=list(table.left_out))
    held: list[Any] = []
    facts = np.empty((len(items), 3), np.int64)
    with Progress("Reading", len(items)) as progress:
        for sample, result in zip(table.samples, map_items(read, items, threads), strict=True):
            progress.advance(1)
            if isinstance(result, str):
                readable.left_out.append(LeftOut.unreadable(sample, result))
                continue
            array, found = result
            facts[len(held)] = found.fingerprint, *found.extent
            if block is not None:
                block[len(held)] = array
                array = block[len(held)]
            held.append(array if room > 0 else None)
            room -= 0 if array is None else array.nbytes
            readable.samples.append(sample)
    checks.save()
    items, known = [s.item for s in readable.samples], torch.from_numpy(facts[: len(held)])
    places = None if block is None else torch.arange(len(held))
    store = Store(decoder, items, held, threads, block, places)
    return Loaded(readable, store, known[:, 0].clone(), known[:, 1:])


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
