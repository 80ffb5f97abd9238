"""The command line's arguments and options, as several commands share them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from twofold.errors import InputError

Data = Annotated[
    str,
    Argument(
        help="Class folders of images or sounds, a CSV of paths and labels, parquet shards, an "
        "archive, or a name: mnist, fashion-mnist, cifar10, cifar100, speech-commands."
    ),
]
Run = Annotated[Path, Argument(help="A folder that train wrote.")]
Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="auto, float32, bfloat16 or float16.")]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]

LabelColumn = Annotated[
    str | None, Option(help="The table's column of labels; or folder or filename, for those names.")
]
OverwriteFile = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]

Recipe = Annotated[str, Option(help="auto, a name from `recipes`, or a TOML file.")]
Model = Annotated[str | None, Option(help="From `models`, or timm/NAME, torchvision/NAME.")]
Epochs = Annotated[int | None, Option(help="Stretches the schedule to match.")]
PerClass = Annotated[int | None, Option(help="Train on this many samples a class.")]
Pretrained = Annotated[bool | None, Option(help="Whether to start from published weights.")]
Effort = Annotated[str | None, Option(help="quick, normal (the default) or best.")]
Minutes = Annotated[float | None, Option(help="Fit a run into about this long.")]
Refit = Annotated[
    bool | None, Option("--refit", help="End by training on the validation split too.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any recipe key, such as dpl.alpha=0.5."),
]
Memory = Annotated[
    float | None, Option(help="GiB of decoded samples to hold; the rest stream. [default: 2]")
]
Report = Annotated[bool, Option(help="Whether to write report.html.")]
TensorBoard = Annotated[bool, Option("--tensorboard", help="Log each epoch to RUN/tensorboard.")]
StudyFolder = Annotated[Path, Option(help="For the results, and the runs, which are used again.")]
AtOnce = Annotated[int | None, Option(help="Runs that share the hardware. By default, as fit.")]
METHODS = "plain, dpl, dpm, dpl+dpm, mixup, cutmix or se"


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    return dict(map(_parse_setting, settings or []))


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value  # a word, whose quotes the shell would have removed
