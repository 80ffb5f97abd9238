"""All that exists for what earlier releases stored. Each function names the versions it serves.

Stored files are never rewritten. docs/run-folder.md lists the format versions.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import tomli_w
import torch
from torch import Tensor

from twofold.data.dataset import Record
from twofold.data.loading import Loaded
from twofold.recipes.recipe import Recipe
from twofold.recipes.request import Request
from twofold.storage import to_plain


def upgrade_description(plain: dict[str, Any]) -> dict[str, Any]:
    """Up to version 4, models learned from pictures that were read in part."""
    stored = plain.get("preprocessing")
    if plain["format_version"] <= 4 and isinstance(stored, dict):
        framing = {**stored.get("framing", {}), "partial_reading": True}
        return plain | {"preprocessing": stored | {"framing": framing}}
    return plain


def upgrade_record(tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Up to version 2 no sample calibrated, and up to version 4 there were no sketches."""
    nothing = tensors["fingerprints"][:0]
    return {"held_back": nothing, "sketches": None, "near_copies": None, **tensors}


def upgrade_recipe(recipe: Recipe, record: Record) -> Recipe:
    """Up to version 4, pictures were read in part, and only identical files were copies."""
    if record.sketches is not None:
        return recipe
    pictures = recipe.input if recipe.sound else replace(recipe.input, partial_reading=True)
    return replace(recipe, data=replace(recipe.data, near_copies=False), input=pictures)


def upgrade_request(request: Request, saved: Recipe, record: Record) -> Request:
    """With what makes a run go on as its release began it, even where a recipe is named again."""
    kept: dict[str, Any] = {}
    if saved.data.near_copies is False:
        kept["data.near_copies"] = False
    if saved.input.partial_reading:
        kept["input.partial_reading"] = True
        if request.recipe == "dpl-cifar":  # which had the default initialisation up to version 4
            kept["init"] = saved.init
    # Version 1 recorded no held-out samples, and let copies fall on both sides of a split.
    together = bool(record.held_out)
    return replace(request, settings=kept | dict(request.settings), keep_copies_together=together)


def upgrade_checkpoint(notes: dict[str, Any]) -> dict[str, Any]:
    """Up to version 2 it was saved only between epochs, with no checksum and no temperature."""
    between = {"steps": 0, "seconds": 0.0, "names": [], "losses": 0.0}
    return {"tally": between, "checksum": None, "temperature": None, **notes}


def with_sketches(record: Record, loaded: Loaded) -> Record:
    """Up to version 4 a run has no sketches, but its training samples may be at hand."""
    row_of = {each: row for row, each in enumerate(loaded.fingerprints.tolist())}
    sketches = np.zeros((len(record.trained), loaded.sketches.shape[1]), np.int8)
    for place, each in enumerate(record.trained.tolist()):
        if each in row_of:
            sketches[place] = loaded.sketches[row_of[each]]
    return record._replace(sketches=torch.from_numpy(sketches))


def marks_its_files(record_notes: dict[str, Any]) -> bool:
    """Up to version 4 a run kept no hashes of its text files, and no note in its weights."""
    return "files" in record_notes


def study_files(listed: list[str], outputs: list[str]) -> list[str]:
    """Up to version 4 a study's mark was empty, and stood for any file that a study writes."""
    return listed or outputs


def stable_text(recipe: Recipe) -> str:
    """A recipe as version 4 wrote it, plus the later settings that are in use. A study names its
    runs by a hash of this, and so finds those of earlier releases."""
    plain = to_plain(recipe)
    for key in ("standardize", "constant"):
        if not plain["dpm"][key]:
            del plain["dpm"][key]
    return tomli_w.dumps({"data": plain["data"], **plain})
