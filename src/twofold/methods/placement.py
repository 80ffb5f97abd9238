"""A model's own word on where the methods go."""

from dataclasses import dataclass

from twofold.methods.dpm import Units


@dataclass(frozen=True, kw_only=True)
class Placement:
    """`attach_` reads this from a model's `twofold_placement`, and finds what is None itself."""

    cut: str | None = None
    units: Units | None = None
