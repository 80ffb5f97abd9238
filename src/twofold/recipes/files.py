"""Recipes as TOML: reading, changing by dotted key, comparing and writing."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from twofold.errors import InputError, describe_unknown
from twofold.media import TABLES
from twofold.paths import StrPath, as_path
from twofold.recipes.recipe import Recipe
from twofold.storage import from_plain, reading, to_plain

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def recipe_text(name: StrPath) -> str:
    """The TOML of a built-in recipe, or of the file `name`."""
    path = BUILT_IN.get(str(name)) or as_path(name, "recipe")
    if not path.suffix and not path.is_file():
        raise InputError(f"{describe_unknown('recipe', str(name), BUILT_IN)}, or a .toml file")
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def load_recipe(name: StrPath) -> Recipe:
    """Read and check a built-in recipe or a TOML file.

    >>> load_recipe("dpl-cifar").schedule.drops
    (150, 225)
    """
    text = recipe_text(name)
    with reading(Path(name)):
        plain = tomllib.loads(text)
    return from_plain(Recipe, plain, name)


def as_recipe(given: StrPath | Recipe) -> Recipe:
    return given if isinstance(given, Recipe) else load_recipe(given)


def to_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(to_plain(recipe))


def with_settings(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """Change keys such as `"dpl.alpha"`. A change of `epochs` stretches the schedule too."""
    epochs = settings.get("epochs")
    plain = to_plain(recipe.stretched(epochs) if isinstance(epochs, int) else recipe)
    for dotted, value in settings.items():
        table, _, key = dotted.partition(".")
        if key and (table in TABLES.values() or isinstance(plain.get(table), dict)):
            plain.setdefault(table, {})[key] = value
        else:
            plain[dotted] = value
    # The name of a user's own model carries more than its text.
    return replace(from_plain(Recipe, plain, "settings"), model=settings.get("model", recipe.model))


def differences(old: Recipe, new: Recipe) -> list[str]:
    """A phrase for each key whose value differs."""
    was, now = _flat(old), _flat(new)
    return [
        f"{key} was {was.get(key, 'unset')} and is now {now.get(key, 'unset')}"
        for key in {**was, **now}
        if was.get(key) != now.get(key)
    ]


def _flat(recipe: Recipe) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in to_plain(recipe).items():
        if isinstance(value, dict):
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat
