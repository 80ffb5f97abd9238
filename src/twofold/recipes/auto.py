"""The choice that `auto` makes: the recipe that fits the model, or else the data."""

from twofold.data.batches import Augmentation
from twofold.data.images import Framing
from twofold.data.store import decode_each
from twofold.data.table import Table
from twofold.data.workers import peek
from twofold.models.catalogue import find_architecture
from twofold.recipes.recipe import Optimizer, Recipe, Schedule


def choose_recipe(table: Table, model: str | None, pretrained: bool) -> str | Recipe:
    """The name of one of the papers' recipes, or a short fine-tuning for pretrained weights."""
    if model is None and table.kind == "sound":
        return "dpl-speech"
    if model is None:
        # The digit recipe does not mirror, which would harm grey digits and letters.
        return "dpl-mnist" if _looks_grey(table) else "dpl-cifar"
    architecture = find_architecture(model)
    if not (pretrained and architecture.weights):
        return architecture.recipe
    return Recipe(
        model=model,
        epochs=10,
        batch_size=32,
        augment=Augmentation(crop="random", flip=not _looks_grey(table)),
        optimizer=Optimizer(name="adam", learning_rate=3e-4),
        schedule=Schedule(cosine=True, warmup_epochs=1),
    )


def _looks_grey(table: Table) -> bool:
    items = peek([sample.item for sample in table.samples if sample.split == "train"], 32)
    pictures = decode_each(items, Framing(size=(16, 16), channels=3))
    return all((p == p[..., :1]).all() for p in pictures if not isinstance(p, str))
