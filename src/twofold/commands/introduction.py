"""What a run is about to do, in a few lines."""

from twofold.commands.learner import Learner
from twofold.errors import counted, listing
from twofold.models.cost import count_parameters


def introduction(learner: Learner) -> dict[str, str]:
    recipe, data, objective = learner.recipe, learner.data, learner.objective
    channels, height, width = recipe.decoder.input_shape
    splits = [split for split in data.stores if split != "refit"]
    counts = ", ".join(f"{len(data.stores[split]):,} {split}" for split in splits)
    form = f"{height}x{width} {'grey' if channels == 1 else 'colour'}"
    if levels := recipe.input.levels:
        form += ", from values " + " and ".join(f"{low:,g} to {high:,g}" for low, high in levels)
    if sound := recipe.sound:
        form = f"{sound.seconds:g} s windows at {sound.rate:,} Hz, {sound.front_end}"
        if sound.bass:
            form += " and bass bands from {:g} to {:g} Hz".format(*sound.bass)
    streamed = sum(data.stores[split].streamed for split in splits)
    form += f"; {streamed:,} do not fit --memory, and stream from disk" * bool(streamed)
    start = "pretrained" if recipe.pretrained else "from scratch"
    start += f", frozen up to {recipe.tune.frozen}" if recipe.tune.frozen else ""
    places = [f"mixing after {recipe.dpl.cut}"] * recipe.uses("dpl")
    places += [f"{len(objective.units)} DPMs"] * recipe.uses("dpm")
    changes = ", ".join(recipe.augment.in_use()) if recipe.tune.views != 1 else ""
    views = f", in {recipe.tune.views} fixed views" * (recipe.tune.views > 1)
    calibration = "none: there are too few samples" if recipe.calibration.share else "none"
    if data.calibrates_on_validation:
        calibration = "on the validation split"
    elif data.held_back:
        calibration = f"on {len(data.held_back):,} training samples, before they are learned"
    return {
        "Classes": listing(data.classes, 12),
        "Data": f"{len(data.classes)} classes; {counts}; as {form}",
        "Model": f"{recipe.model}, {start}, {count_parameters(objective.model):,} parameters",
        "Method": ", ".join([recipe.method, *places]),
        "Augmentation": changes + views if changes else "none",
        "Calibration": calibration,
    }


def describe_training(learner: Learner) -> str:
    recipe, hardware, count = learner.recipe, learner.hardware, learner.ranks.count
    where = f"{hardware.device} in {hardware.precision}" + f", over {count} processes" * (count > 1)
    return (
        f"{counted(recipe.epochs, 'epoch')} of {recipe.optimizer.name} "
        f"in batches of {recipe.batch_size}, on {where}, seed {recipe.seed}"
    )
