"""Commands for a user to copy."""

import json
import shlex
from os import PathLike

from twofold.data.sources.any_source import Data
from twofold.recipes.recipe import Recipe
from twofold.recipes.request import Request
from twofold.storage import as_path


def repeating_command(name: str, data: Data, *options: object) -> str:
    """Each word is quoted for a POSIX shell."""
    return shlex.join(["twofold", name, as_word(data), "--out", "NEW_FOLDER", *map(str, options)])


def repeating_call(name: str, data: Data, request: Request, **options: object) -> str:
    """The same in Python, which alone can be given the function that builds the user's model."""
    recipe = "RECIPE.toml" if isinstance(request.recipe, Recipe) else str(request.recipe)
    settings = {key: value for key, value in request.settings.items() if key != "model"}
    options |= {"recipe": recipe, "effort": request.effort, "minutes": request.minutes}
    given = "".join(f", {k}={v!r}" for k, v in (options | {"settings": settings}).items() if v)
    return f"twofold.{name}({as_word(data)!r}, 'NEW_FOLDER', model=YOUR_FUNCTION{given})"


def as_word(data: Data) -> str:
    """Data from Python has no name, and stands as DATA."""
    source = str(as_path(data, "data")) if isinstance(data, str | PathLike) else "DATA"
    return f"./{source}" if source.startswith("-") else source


def as_options(request: Request) -> list[str]:
    recipe = "RECIPE.toml" if isinstance(request.recipe, Recipe) else request.recipe
    named = {"recipe": not request.is_auto and recipe, "effort": request.effort}
    named["minutes"] = request.minutes
    options = [word for name, value in named.items() if value for word in (f"--{name}", str(value))]
    for key, value in request.settings.items():
        is_word = isinstance(value, str) and value[:1].isalpha()
        options += ["--set", f"{key}={value if is_word else _as_toml(value)}"]
    return options


def _as_toml(value: object) -> str:
    """Within a line, TOML differs from JSON only in its tables."""
    return json.dumps(value, separators=(",", "="), default=str)


def reproducing_command(
    table: str, data: Data, dataset: str | None, rows: list[str], seeds: int, request: Request
) -> str:
    words = ["twofold", "reproduce", table, "--out", "NEW_FOLDER", "--seeds", str(seeds)]
    if data is not None:
        for source in data if isinstance(data, list) else [data]:
            words += ["--data", as_word(source)]
    words += ["--dataset", dataset] if dataset else []
    words += ["--rows", ",".join(rows)] if rows else []
    return shlex.join([*words, *as_options(request)])
