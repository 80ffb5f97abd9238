"""Attach both methods to one small model of every family of timm and torchvision.

    python benchmarks/sweep.py [FAMILY ...]

Each model must keep its outputs, give the permuted logits at lam = 0 and take a finite step, or be
refused with a reason. It counts as convolutional if a quarter of its layers with weights are.
"""

import re
import sys
import warnings
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn

import twofold

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from families import check_attachment

SMALL = re.compile("atto|femto|pico|nano|micro|xxs|xs|tiny|small|lite|_[nst]\\d*(_|$)|[abm]0|0_?5")


def smallest(names, create):
    """The least of the few models whose names sound smallest."""

    def by_name(name):
        return not SMALL.search(name), [int(n) for n in re.findall(r"\d+", name)], name

    def parameters(name):
        with torch.device("meta"):
            return sum(weight.numel() for weight in create(name).parameters())

    return min(sorted(names, key=by_name)[:3], key=parameters)


def create_torchvision(name):
    return torchvision.models.get_model(name, num_classes=10)


def families():
    """Each family's name, its models' names, and how to create one."""
    for module in timm.list_modules():
        yield (
            f"timm/{module}",
            timm.list_models(module=module),
            partial(timm.create_model, num_classes=10),
        )
    by_module = defaultdict(list)
    for name in torchvision.models.list_models(torchvision.models):
        by_module[torchvision.models.get_model_builder(name).__module__.split(".")[-1]].append(name)
    for module, names in by_module.items():
        yield f"torchvision/{module}", names, create_torchvision


def try_model(create, shape):
    try:
        objective = check_attachment(create(), shape)
        return "both", f"cut {objective.dpl.cut}, {len(objective.units)} DPMs"
    except twofold.TwofoldError as refusal:
        reason = str(refusal).split(":")[0]
    try:
        objective = check_attachment(create(), shape, dpl=True)
        return "DPL only", f"cut {objective.dpl.cut}; {reason}"
    except twofold.TwofoldError:
        return "refused", reason


def main():
    warnings.simplefilter("ignore")
    totals = defaultdict(Counter)
    for family, names, create in families():
        if not names or (sys.argv[1:] and family not in sys.argv[1:]):
            continue
        torch.manual_seed(0)
        name = smallest(names, create)
        with torch.device("meta"):
            model = create(name)
        layers = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
        share = sum(isinstance(layer, nn.Conv2d) for layer in layers) / len(layers)
        kind = "convolutional" if share >= 0.25 else "other"
        side = 299 if name == "inception_v3" else 224
        shape = getattr(model, "pretrained_cfg", {}).get("input_size", (3, side, side))
        try:
            verdict, detail = try_model(partial(create, name), shape)
        except Exception as fault:
            verdict, detail = "WRONG", repr(fault)[:200]
        totals[kind][verdict] += 1
        print(f"{family} | {name} | {kind} | {verdict} | {detail}", flush=True)
    for kind, counts in totals.items():
        print(f"{kind}: {counts.total()} families, {dict(counts)}")
    sys.exit(any(counts["WRONG"] for counts in totals.values()))


if __name__ == "__main__":
    main()
