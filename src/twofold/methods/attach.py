"""`attach_`: the one way that either method gets into a model."""

from dataclasses import replace
from typing import Literal

from torch import Tensor, nn

from twofold.errors import InputError, require_choice
from twofold.methods.dpl import DPL, add_cut_
from twofold.methods.dpm import DPM, add_unit_
from twofold.methods.mixin import Mixin
from twofold.methods.objective import Objective
from twofold.methods.placement import Placement, check_cut, count_in_front, find_units
from twofold.methods.probe import probe


def attach_(
    model: nn.Module,
    example: Tensor,
    *,
    dpl: bool | DPL | None = None,
    dpm: bool | DPM | None = None,
    init: Literal["preserve", "paper"] = "preserve",
) -> Objective:
    """Add DPL, DPM or both to `model` in place, and return its training objective.

    `example` is a batch of inputs. The model still returns plain logits, and its existing weights
    keep their names and values. DPM adds weights, so make the optimizer afterwards. With
    `init="preserve"` they leave the outputs unchanged; `init="paper"` draws them as the paper
    does, for training afresh. After an error the model is as it was.

    >>> import torch, twofold
    >>> model = twofold.create_model("cifar-resnet20", num_classes=10)
    >>> images, labels = torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 1, 9])
    >>> objective = twofold.attach_(model, images, dpl=True, dpm=True)
    >>> objective(images, labels).loss.backward()
    """
    require_choice("init", init, ("preserve", "paper"))
    if dpl is None and dpm is None:
        raise InputError("say what to attach: dpl=True, dpm=True or both")
    if any(isinstance(module, Mixin) for module in model.modules()):
        raise InputError("this model is already attached; attach both methods in one call")
    dpl = DPL() if dpl is True else dpl or None
    dpm = DPM() if dpm is True else dpm or None

    trace = probe(model, example)
    cut, sites = None, []
    if dpl:
        cut = _declared(model, "DPL(cut=...)").cut if dpl.cut is None else dpl.cut
        check_cut(trace, cut)
        dpl = replace(dpl, cut=cut)
    if dpm:
        units = _declared(model, "DPM(units=...)").units if dpm.units is None else dpm.units
        sites = find_units(trace, units)
        dpm = replace(dpm, units=units)

    objective = Objective(model, dpl, dpm)
    if cut is not None:
        objective.units_in_front = count_in_front(trace, cut, sites)
        objective.mix_slot = add_cut_(trace.modules[cut])
    if dpm:
        for site in sites:
            unit, slot = trace.modules[site.name], objective.logits_slot
            add_unit_(unit, list(site.fed), site.channels, dpm, slot, preserve=init == "preserve")
    return objective


def _declared(model: nn.Module, setting: str) -> Placement:
    if not hasattr(model, "twofold_placement"):
        raise InputError(f"this model declares no placement, so name one with {setting}")
    assert isinstance(model.twofold_placement, Placement)
    return model.twofold_placement
