"""The command line: parse, call, print."""

import atexit
import gc
import io
import os
import signal
import sys
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import twofold
from twofold.errors import InputError, TwofoldError
from twofold.output import json_line, print_predictions, print_table, saved_in
from twofold.process import keep_freed_memory, leave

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


app = typer.Typer(
    help=twofold.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


@app.callback(invoke_without_command=True)
def about(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"twofold {twofold.__version__}")
        raise typer.Exit


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="A folder to keep the runs and the report in.")] = None,
    seed: int = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Compare LeNet-5 with and without DPL on 30 digits a class. Needs no network."""
    print(twofold.demo(out, seed=seed, device=device, quiet=quiet))
    lines = twofold.paper_table("dpl-table10").lines
    plain, dpl = (100 - (line.paper or 0) for line in lines if "-30-" in line.row)
    print(f"The paper's Table 10 has {plain:.2f} and {dpl:.2f}, on MNIST's own test set.")


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The run folder to write.")],
    recipe: Recipe = "auto",
    model: Model = None,
    method: Annotated[str | None, Option(help=f"{METHODS}.")] = None,
    epochs: Epochs = None,
    per_class: PerClass = None,
    seed: Annotated[int | None, Option(help="Fixes the subset and all else random.")] = None,
    pretrained: Pretrained = None,
    effort: Effort = None,
    minutes: Minutes = None,
    refit: Refit = None,
    label_column: LabelColumn = None,
    settings: Settings = None,
    device: Device = "auto",
    memory: Memory = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the run in --out, at the end.")
    ] = False,
    report: Report = True,
    tensorboard: TensorBoard = False,
    quiet: Quiet = False,
) -> None:
    """Train a classifier. By default all is chosen from the data; options override their part."""
    _print_once(twofold.train(**_arguments(locals())))


@app.command()
def compare(
    data: Data,
    out: StudyFolder,
    methods: Annotated[str, Option(help=f"With commas: {METHODS}.")] = "plain,dpl,dpm",
    seeds: Annotated[int, Option(help="How many. More can be added later.")] = 5,
    validation: Annotated[
        float | None, Option(help="A share to hold out for advice, if there is no such split.")
    ] = None,
    recipe: Recipe = "auto",
    model: Model = None,
    epochs: Epochs = None,
    per_class: PerClass = None,
    seed: Annotated[int | None, Option(help="The first seed. [default: 0]")] = None,
    pretrained: Pretrained = None,
    effort: Effort = None,
    minutes: Minutes = None,
    refit: Refit = None,
    label_column: LabelColumn = None,
    settings: Settings = None,
    device: Device = "auto",
    memory: Memory = None,
    at_once: AtOnce = None,
    resume: Annotated[bool, Option("--resume", help="As for train; a study always does.")] = True,
    overwrite: Annotated[bool, Option("--overwrite", help="Train finished runs again.")] = False,
    report: Annotated[bool, Option(help="Whether to write the results, beside the runs.")] = True,
    tensorboard: TensorBoard = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Train methods over paired seeds, and say which differ from plain, and how surely."""
    found = twofold.compare(**_arguments(locals(), "resume", "json"))
    _print_once(json_line(found) if json else f"{found}\n\n{saved_in(out, report)}")


@app.command()
def reproduce(
    table: Annotated[
        str | None, Argument(help="Such as dpl-table10. Without it, lists them.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="For the results and the runs. Without it, lists the rows.")
    ] = None,
    data: Annotated[
        list[str] | None, Option(help="Once for each data set. By default, they are downloaded.")
    ] = None,
    dataset: Annotated[str | None, Option(help="Which of the table's data sets to run.")] = None,
    rows: Annotated[str | None, Option(help="Names or patterns, with commas: '*-100-*'.")] = None,
    seeds: int = 1,
    epochs: Annotated[int | None, Option(help="Shorten the schedule; results say so.")] = None,
    settings: Settings = None,
    estimate: Annotated[
        bool, Option("--estimate", help="Only say how long it would take.")
    ] = False,
    device: Device = "auto",
    memory: Memory = None,
    at_once: AtOnce = None,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Train the rows of one of the papers' tables, and put our figures beside theirs."""
    arguments = _arguments(locals(), "json")
    if table is None:
        from twofold.studies.papers import TITLES

        print(*(f"{name:<12} {title}" for name, title in TITLES.items()), sep="\n")
        return
    if out is None and not estimate and (data or rows or epochs or settings):
        raise InputError("give --out for the results, or --estimate")
    found = twofold.reproduce(**arguments) if out or estimate else twofold.paper_table(table)
    text = f"about {timedelta(seconds=round(found.seconds or 0))}" if estimate else str(found)
    _print_once(json_line(found) if json else text)


@app.command()
def inspect(
    data: Data, label_column: LabelColumn = None, json: Json = False, quiet: Quiet = False
) -> None:
    """Show what is understood of the data: classes, splits, sizes, duplicates and bad files."""
    found = twofold.inspect(data, label_column=label_column, quiet=quiet)
    print(json_line(found) if json else found)


@app.command()
def evaluate(
    run: Run,
    data: Data,
    label_column: LabelColumn = None,
    json: Json = False,
    device: Device = "auto",
    precision: Precision = "auto",
    quiet: Quiet = False,
) -> None:
    """Score a run on the test split, else validation, else all that it did not train on."""
    score = twofold.evaluate(
        run, data, label_column=label_column, device=device, precision=precision, quiet=quiet
    )
    print(json_line(score) if json else score.details())


@app.command()
def predict(
    run: Run,
    inputs: Annotated[list[Path], Argument(help="Files, folders, globs, or CSV lists of files.")],
    top: Annotated[int | None, Option("--top", "--top-k", help="Give so many classes.")] = None,
    min_confidence: Annotated[float, Option(help='Answer "unsure" below this.')] = 0.0,
    json: Json = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Classify images or sounds, and print CSV. The status is 1 if any file cannot be read."""
    classifier = twofold.load(run, device=device, precision=precision)
    predictions = classifier.stream(inputs, top=top, min_confidence=min_confidence)
    if failed := print_predictions(predictions, json, top and min(top, len(classifier.classes))):
        raise InputError(f"{failed:,} of the inputs cannot be read")


@app.command()
def export(
    run: Run,
    file: Annotated[Path, Argument(help="FILE.onnx")],
    overwrite: OverwriteFile = False,
    quiet: Quiet = False,
) -> None:
    """Write one ONNX file with the preprocessing inside, and check it against predict."""
    print(twofold.export(run, file, overwrite=overwrite, quiet=quiet))


@app.command()
def decisions(
    run: Run,
    data: Data,
    file: Annotated[Path, Argument(help="FILE.png")],
    label_column: LabelColumn = None,
    device: Device = "auto",
    overwrite: OverwriteFile = False,
    quiet: Quiet = False,
) -> None:
    """Draw what a run's DPMs decide, as the DPN paper's Figure 5 does."""
    found = twofold.decisions(**locals())
    print(f"{found}; saved {file}")


@app.command()
def models(
    classes: Annotated[int | None, Option(help="By default, each paper's number.")] = None,
    json: Json = False,
) -> None:
    """List the models, with parameters and multiply-accumulates, without and with DPMs."""
    rows = twofold.list_models(classes)
    if json:
        for row in rows:
            print(json_line(row))
        return
    header = ["model", "input", "classes", "parameters", "MMACs", "with DPMs", "MMACs"]
    cells = [
        [
            *(row.name, "x".join(map(str, row.input_shape)), str(row.classes)),
            *(f"{row.parameters:,}", f"{row.macs / 1e6:,.1f}"),
            *(f"{row.dpm_parameters:,}", f"{row.dpm_macs / 1e6:,.1f}"),
        ]
        for row in rows
    ]
    print_table(header, cells)


@app.command()
def recipes(name: Annotated[str | None, Argument(help="The recipe to print.")] = None) -> None:
    """List the papers' recipes, or print one to copy and edit."""
    from twofold.recipes.recipe import BUILT_IN, recipe_text

    print(recipe_text(name).rstrip() if name else "\n".join(BUILT_IN))


def _arguments(options: dict[str, Any], *others: str) -> dict[str, Any]:
    """A command's options, as those of the function of its name."""
    kept = {name: value for name, value in options.items() if name not in others}
    return kept | {"settings": parse_settings(options["settings"])}


def _print_once(result: object) -> None:
    """Under torchrun, every process has the result."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0":
        print(result)


def main() -> None:
    # Sweeping torch's million objects, while they are imported and at the end, takes a second.
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # redirected, Windows would take a code page
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    keep_freed_memory()
    before = signal.signal(signal.SIGTERM, leave)
    try:
        app(prog_name="twofold")
    except (TwofoldError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        signal.signal(signal.SIGTERM, before)
