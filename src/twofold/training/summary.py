"""What a run is about to do, in a few lines."""

from twofold.classifier.classifier import Classifier
from twofold.data.dataset import Dataset
from twofold.device.hardware import Hardware
from twofold.errors import counted, listing
from twofold.methods.dpm import DecisionHead
from twofold.models.cost import count_parameters
from twofold.recipes.recipe import Recipe


def describe_run(recipe: Recipe, dataset: Dataset, classifier: Classifier) -> dict[str, str]:
    splits = {name: split for name, split in dataset.splits.items() if name != "refit"}
    counts = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    data = f"{len(classifier.classes)} classes; {counts}; as {recipe.modality.summary()}"
    if streamed := sum(split.store.streamed for split in splits.values()):
        data += f"; {streamed:,} do not fit --memory, and stream from disk"
    start = "pretrained" if recipe.pretrained else "from scratch"
    if recipe.features:
        start += f", frozen, read at {listing(recipe.features.layers or ())}"
    elif recipe.tune.frozen:
        start += f", frozen up to {recipe.tune.frozen}"
    method: str = recipe.method
    if recipe.uses("dpl"):
        method += f", mixing after {recipe.dpl.cut}"
    if heads := sum(isinstance(layer, DecisionHead) for layer in classifier.backbone.modules()):
        method += f", {heads} DPMs"
    changes = ", ".join(recipe.augment.in_use()) if recipe.tune.views != 1 else ""
    if changes and recipe.tune.views:
        changes += f", in {recipe.tune.views} fixed views"
    calibration = "none: there are too few samples" if recipe.calibration.share else "none"
    if recipe.features:
        calibration = "by cross-validation"
    elif dataset.calibrates_on_validation:
        calibration = "on the validation split"
    elif rows := dataset.calibration_rows:
        calibration = f"on {len(rows):,} training samples, before they are learned"
    return {
        "Classes": listing(classifier.classes, 12),
        "Data": data,
        "Model": f"{recipe.model}, {start}, {count_parameters(classifier.backbone):,} parameters",
        "Method": method,
        "Augmentation": changes or "none",
        "Calibration": calibration,
    }


def describe_training(recipe: Recipe, hardware: Hardware) -> str:
    if recipe.features:
        return f"a linear head by ridge regression, on features from {hardware}"
    return (
        f"{counted(recipe.epochs, 'epoch')} of {recipe.optimizer.name} "
        f"in batches of {recipe.batch_size}, on {hardware}, seed {recipe.seed}"
    )
