"""`inspect`: what twofold understands of some data."""

from twofold.console import silenced
from twofold.data.inspection import Inspection, inspect_table
from twofold.data.sources.any_source import Data, read_table


def inspect(data: Data, *, label_column: str | None = None, quiet: bool = False) -> Inspection:
    """Read every sample of `data`, as `train` does before it starts, and say what was found."""
    with silenced(quiet):
        return inspect_table(read_table(data, label_column))
