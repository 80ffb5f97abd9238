"""The choice that `auto` makes: the papers' recipe that fits the model, or else the data."""

from twofold.data.images import is_grey
from twofold.data.table import Table
from twofold.models.catalogue import find_architecture


def choose_recipe(table: Table, model: str | None) -> str:
    """The name of a built-in recipe."""
    if model is not None:
        return find_architecture(model).recipe
    samples = table.splits.get("train", [])
    spread = samples[:: max(len(samples) // 32, 1)]
    # The digit recipe does not mirror, which would harm grey digits and letters.
    return "dpl-mnist" if all(is_grey(sample.picture) for sample in spread) else "dpl-cifar"
