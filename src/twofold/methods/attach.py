"""`attach_`: the one way that either method gets into a model."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from twofold.errors import InputError, listing, require, require_choice
from twofold.methods.criterion import Criterion, choose_criterion
from twofold.methods.cuts import check_cut, find_cut, innermost
from twofold.methods.dpl import DPL, add_cut_
from twofold.methods.dpm import DPM, add_unit_
from twofold.methods.mixin import Mixin
from twofold.methods.objective import Attached, Objective
from twofold.methods.placement import Placement
from twofold.methods.probe import Trace, probe
from twofold.methods.step import Slot, Step
from twofold.methods.units import UnitSite, unit_sites
from twofold.private_torch import is_compiled

Method = TypeVar("Method", DPL, DPM)


def attach_(
    model: nn.Module,
    example: Tensor,
    *,
    dpl: bool | DPL | Mapping[str, Any] | None = None,
    dpm: bool | DPM | Mapping[str, Any] | None = None,
    init: Literal["preserve", "paper"] = "preserve",
    label_smoothing: float = 0.0,
    class_weights: Tensor | None = None,
    criterion: Criterion | None = None,
    auxiliary_weight: float = 0.3,
) -> Objective:
    """Add DPL, DPM or both to `model` in place, and return its training objective.

    `example` is a batch of inputs, from which the cut and the units are found. The model still
    returns plain logits, and its existing weights keep their names and values. DPM adds weights,
    so make the optimizer afterwards. With `init="preserve"` they leave the outputs unchanged;
    `init="paper"` draws them as the paper does, for training afresh. After an error the model is
    as it was.

    The classification loss is cross-entropy, with `label_smoothing` and `class_weights`, or else
    `criterion(logits, labels)`. Each auxiliary output adds its loss times `auxiliary_weight`.

    >>> import torch, twofold
    >>> model = twofold.create_model("cifar-resnet20", num_classes=10)
    >>> images, labels = torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 1, 9])
    >>> objective = twofold.attach_(model, images, dpl=True, dpm=True, init="paper")
    >>> objective(images, labels).loss.backward()
    """
    require_choice("init", init, ("preserve", "paper"))
    if dpl is None and dpm is None:
        raise InputError("say what to attach: dpl=True, dpm=True or both")
    _require_bare(model)
    mixing, deciding = _settings(DPL, dpl), _settings(DPM, dpm)
    criterion = choose_criterion(criterion, label_smoothing, class_weights)

    trace = probe(model, example)
    sites = find_sites(trace, mixing, deciding)
    if sites.dpm and dpm is True and init == "preserve":
        _warn_if_narrow(sites.dpm, sites.units)
    return Objective(model, insert_(trace, sites, init), criterion, auxiliary_weight)


class Sites(NamedTuple):
    """The methods' settings with their places filled in, and the units that get a DPM."""

    dpl: DPL | None
    dpm: DPM | None
    units: list[UnitSite]


def find_sites(trace: Trace, dpl: DPL | None, dpm: DPM | None) -> Sites:
    """Find or check where the methods go, without changing the model."""
    declared: Placement = getattr(trace.modules[""], "twofold_placement", Placement())
    units = []
    if dpm:
        wanted = declared.units if dpm.units is None else dpm.units
        units = unit_sites(trace, wanted)
        found = {site.call.name: site.layer_names for site in units}
        dpm = replace(dpm, units=wanted if isinstance(wanted, Mapping) else found)
    if dpl:
        cut = (declared.cut or find_cut(trace, units)) if dpl.cut is None else dpl.cut
        check_cut(trace, cut, units)
        dpl = replace(dpl, cut=cut)
    return Sites(dpl, dpm, units)


def insert_(trace: Trace, sites: Sites, init: Literal["preserve", "paper"]) -> Attached:
    """Put the methods into the model that was traced."""
    slot: Slot[Step] = Slot()
    (dpl, dpm, units), in_front = sites, 0
    if dpl and dpl.cut:
        in_front = sum(site.call.start < trace.once(dpl.cut).end for site in units)
        add_cut_(innermost(trace, dpl.cut), slot)
    if dpm:
        for site in units:
            add_unit_(site.call.module, site.layer_names, site.call.input_shape[1], dpm, slot, init)
    return Attached(dpl, dpm, {site.call.name: site.layer_names for site in units}, in_front, slot)


def _settings(kind: type[Method], given: object) -> Method | None:
    if given is None or isinstance(given, kind):
        return given
    if isinstance(given, Mapping):
        for key in given:
            require_choice(f"{kind.__name__} setting", key, kind.__dataclass_fields__)
        return kind(**given)
    name = kind.__name__
    require(isinstance(given, bool), name.lower(), given, f"True, False or a twofold.{name}")
    return kind() if given else None


def _warn_if_narrow(settings: DPM, sites: list[UnitSite]) -> None:
    if narrow := [s.call.name for s in sites if settings.hidden_width(s.call.input_shape[1]) <= 2]:
        warnings.warn(
            f"the paper's design gives the DPMs on {listing(narrow, 4)} one or two hidden units, "
            "which often die in training. dpm=twofold.DPM(min_hidden=8) keeps them alive",
            stacklevel=3,
        )


def _require_bare(model: nn.Module) -> None:
    wrappers = nn.DataParallel, nn.parallel.DistributedDataParallel, torch.jit.ScriptModule
    for module in model.modules():
        if isinstance(module, Mixin):
            raise InputError(
                "this model is already attached. Keep its objective, or build the model again; "
                "both methods go in one call"
            )
        if isinstance(module, wrappers) or is_compiled(module):
            raise InputError(
                "attach to the bare model first; then compile the objective, or wrap it in "
                "DistributedDataParallel"
            )
