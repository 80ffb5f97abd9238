"""Attach both methods to one small model of every family of timm and torchvision.

    python benchmarks/sweep.py [--auto] [FAMILY ...]

Each model must keep its outputs, give the permuted logits at lam = 0 and take a finite step, or be
refused with a reason. It counts as convolutional if a quarter of its layers with weights are.

With --auto, each is instead fine-tuned by `auto` for an epoch on six pictures, and must be saved or
refused with a reason. Random weights stand in for the published ones.
"""

import argparse
import re
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import timm
import torch
import torchvision
from torch import nn

import twofold
from twofold.models import catalogue
from twofold.models.architecture import Weights
from twofold.models.catalogue import find_architecture
from twofold.process import keep_freed_memory
from twofold.recipes import resolve
from twofold.training import fit

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from families import check_attachment

SMALL = re.compile("atto|femto|pico|nano|micro|xxs|xs|tiny|small|lite|_[nst]\\d*(_|$)|[abm]0|0_?5")


def smallest(names):
    """The model whose name sounds smallest."""
    return min(names, key=lambda n: (not SMALL.search(n), [*map(int, re.findall(r"\d+", n))], n))


def families():
    """Each family's name, its smallest model's name, how to create that, and its input shape."""
    for module in timm.list_modules():
        if names := timm.list_models(module=module):
            name = smallest(names)
            config, options = timm.get_pretrained_cfg(name), {"num_classes": 10}
            shape = config.input_size
            if shape[1] > 300:
                shape = 3, 224, 224
                options |= {"img_size": 224} if config.fixed_input_size else {}
            yield f"timm/{module}", name, partial(timm.create_model, name, **options), shape
    by_module = defaultdict(list)
    for name in torchvision.models.list_models(torchvision.models):
        by_module[torchvision.models.get_model_builder(name).__module__.split(".")[-1]].append(name)
    for module, names in by_module.items():
        name = smallest(names)
        create = partial(torchvision.models.get_model, name, num_classes=10)
        side = 299 if name == "inception_v3" else 224
        yield f"torchvision/{module}", name, create, (3, side, side)


def try_model(model, shape):
    try:
        objective = check_attachment(model, shape)
        return "both", f"cut {objective.dpl.cut}, {len(objective.units)} DPMs"
    except twofold.TwofoldError as refusal:
        reason = str(refusal).split(":")[0]
    try:
        objective = check_attachment(model, shape, dpl=True)
        return "DPL only", f"cut {objective.dpl.cut}; {reason}"
    except twofold.TwofoldError:
        return "refused", reason


def try_auto(name):
    def without_downloads(name):
        found = find_architecture(name)
        weights = found.weights and Weights(found.build, found.weights.mean, found.weights.std)
        return replace(found, weights=weights)

    pixels = torch.randint(256, (6, 200, 240, 3), dtype=torch.uint8)
    options = {"effort": "quick", "epochs": 1, "report": False, "quiet": True, "device": "cpu"}
    with TemporaryDirectory() as out, ExitStack() as patches:
        for module in (catalogue, resolve, fit):
            patches.enter_context(patch.object(module, "find_architecture", without_downloads))
        try:
            run = twofold.train((pixels, [0, 1] * 3), out, model=name, **options)
        except twofold.TwofoldError as refusal:
            return "refused", str(refusal)[:200]
    return "trained", f"at {run.recipe.input.size}"


def main():
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*")
    parser.add_argument("--auto", action="store_true")
    given = parser.parse_args()
    totals = defaultdict(Counter)
    for family, name, create, shape in families():
        if given.families and family not in given.families:
            continue
        torch.manual_seed(0)
        kind = "any"
        try:
            if given.auto:
                verdict, detail = try_auto(f"{family.partition('/')[0]}/{name}")
            else:
                model = create()
                layers = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
                share = sum(isinstance(layer, nn.Conv2d) for layer in layers) / len(layers)
                kind = "convolutional" if share >= 0.25 else "other"
                verdict, detail = try_model(model, shape)
        except Exception as fault:
            verdict, detail = "WRONG", repr(fault)[:200]
        totals[kind][verdict] += 1
        print(f"{family} | {name} | {kind} | {verdict} | {detail}", flush=True)
    for kind, counts in totals.items():
        print(f"{kind}: {counts.total()} families, {dict(counts)}")
    sys.exit(any(counts["WRONG"] for counts in totals.values()))


if __name__ == "__main__":
    keep_freed_memory()
    main()
