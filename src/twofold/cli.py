"""The command line: parse, call, print."""

import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import twofold
from twofold.errors import InputError, TwofoldError
from twofold.output import print_csv_row, print_json, print_table

app = typer.Typer(
    help=twofold.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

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


@app.command()
def demo(seed: int = 0, device: Device = "auto", quiet: Quiet = False) -> None:
    """Train LeNet-5 with and without DPL on 30 digits a class. Needs no network."""
    rows = twofold.demo(seed=seed, device=device, quiet=quiet)
    print("\nLeNet-5 trained on 30 digits a class\n")
    cells = [[row.method, f"{row.error:.2%}", f"{row.paper_error:.2%}"] for row in rows]
    print_table(["method", "error here", "in the paper"], cells)
    print(f"\nHere: one seed, on the other {rows[0].count:,} digits of the bundled sample.")
    print("The paper: Table 10, on MNIST's test set.")


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The run folder to write.")],
    recipe: Annotated[str, Option(help="auto, a name from `recipes`, or a TOML file.")] = "auto",
    model: Annotated[
        str | None, Option(help="From `models`, or timm/NAME, torchvision/NAME.")
    ] = None,
    method: Annotated[str | None, Option(help="plain, dpl, dpm or dpl+dpm.")] = None,
    epochs: Annotated[int | None, Option(help="Stretches the schedule to match.")] = None,
    per_class: Annotated[int | None, Option(help="Train on this many samples a class.")] = None,
    seed: Annotated[int | None, Option(help="Fixes the subset and all else random.")] = None,
    pretrained: Annotated[
        bool | None, Option(help="Whether to start from published weights.")
    ] = None,
    effort: Annotated[str | None, Option(help="quick, normal (the default) or best.")] = None,
    minutes: Annotated[float | None, Option(help="Fit the run into about this long.")] = None,
    refit: Annotated[
        bool | None, Option("--refit", help="End by training on the validation split too.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any recipe key, such as dpl.alpha=0.5."),
    ] = None,
    device: Device = "auto",
    memory: Annotated[
        float | None, Option(help="GiB of decoded samples to hold; the rest stream. [default: 2]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last saved epoch.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    quiet: Quiet = False,
) -> None:
    """Train a classifier. By default all is chosen from the data; options override their part."""
    result = twofold.train(
        data,
        out,
        recipe=recipe,
        model=model,
        method=method,
        epochs=epochs,
        per_class=per_class,
        seed=seed,
        pretrained=pretrained,
        effort=effort,
        minutes=minutes,
        refit=refit,
        settings=dict(map(_parse_setting, settings or [])),
        device=device,
        memory=memory,
        resume=resume,
        overwrite=overwrite,
        quiet=quiet,
    )
    scores = [str(score) for score in (result.validation, result.test) if score]
    print(*scores or ["no score: the run trained on every sample"], sep="\n")
    print(f"saved in {result.out}")


@app.command()
def inspect(data: Data, json: Json = False, quiet: Quiet = False) -> None:
    """Show what is understood of the data: classes, splits, sizes, duplicates and bad files."""
    (print_json if json else print)(twofold.inspect(data, quiet=quiet))


@app.command()
def evaluate(
    run: Run,
    data: Data,
    json: Json = False,
    device: Device = "auto",
    precision: Precision = "auto",
    quiet: Quiet = False,
) -> None:
    """Score a run on the test split, else validation, else all that it did not train on."""
    score = twofold.evaluate(run, data, device=device, precision=precision, quiet=quiet)
    (print_json if json else print)(score)


@app.command()
def predict(
    run: Run,
    inputs: Annotated[list[Path], Argument(help="Files, and folders to search.")],
    json: Json = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Classify images or sounds, and print CSV."""
    classifier = twofold.load(run, device=device, precision=precision)
    for number, prediction in enumerate(classifier.stream(inputs)):
        if json:
            print_json(prediction)
            continue
        if number == 0:
            print_csv_row("path", "label", "confidence")
        print_csv_row(prediction.path, prediction.label, f"{prediction.confidence:.4f}")


@app.command()
def models(
    classes: Annotated[int | None, Option(help="By default, each paper's number.")] = None,
    json: Json = False,
) -> None:
    """List the models, with parameters and multiply-accumulates, without and with DPMs."""
    rows = twofold.list_models(classes)
    if json:
        for row in rows:
            print_json(row)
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
    from twofold.recipes.files import BUILT_IN, recipe_text

    print(recipe_text(name).rstrip() if name else "\n".join(BUILT_IN))


def _parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value  # a word, whose quotes the shell would have removed


def main() -> None:
    try:
        app(prog_name="twofold")
    except (TwofoldError, OSError) as error:
        sys.exit(f"error: {error}")
