"""Looking inside a trained model: where it looks, and what its DPMs decide."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from twofold.classifier.classifier import Classifier
from twofold.data.dataset import Split
from twofold.media.items import spread
from twofold.media.store import Store
from twofold.methods.dpm import DecisionHead
from twofold.methods.probe import all_logits, probe
from twofold.output import Shown

DECIDED_SAMPLES = 512


def main_views(store: Store, rows: Sequence[int]) -> NDArray[Any]:
    """Of each sample, the view that has the most say: a picture's centre, or the loudest window."""
    views: Any = (store.modality.views(array) for array in store.subset(rows).arrays())
    return np.stack([max(each, key=itemgetter(1))[0] for each in views])


@dataclass(frozen=True)
class Decisions(Shown):
    scores: NDArray[np.float32]
    """`(modules, samples, n)`, from the first DPM to the last."""
    labels: list[int]
    classes: list[str]

    @property
    def dead(self) -> list[int]:
        """The modules that decide alike for every sample, numbered from 1."""
        return [n for n, scores in enumerate(self.scores, 1) if np.ptp(scores, axis=0).max() < 1e-4]

    @property
    def both_ways(self) -> list[int]:
        """The modules that favour two categories by over 0.02, each for a tenth of the samples."""
        shares = (self.scores > 1 / self.scores.shape[2] + 0.02).mean(1)
        return [n for n, each in enumerate(shares, 1) if (each >= 0.1).sum() > 1]

    def __str__(self) -> str:
        counts = f"{len(self.dead)} of {len(self.scores)} DPMs are dead"
        return f"{counts}, and {len(self.both_ways)} decide both ways"


def decisions_on(classifier: Classifier, split: Split, count: int = DECIDED_SAMPLES) -> Decisions:
    """For so many samples, spread evenly over the split."""
    model, hardware = classifier.backbone.eval(), classifier.hardware
    rows, size = spread(range(len(split)), count), classifier.batch_size
    seen: dict[nn.Module, list[Tensor]] = {}

    def keep(head: nn.Module, _: object, logits: Tensor) -> None:
        seen.setdefault(head, []).append(logits.float().softmax(-1).cpu())

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, DecisionHead):
                hooks.enter_context(module.register_forward_hook(keep))
        run = hardware.for_inference(model)
        for start in range(0, len(rows), size):
            run(classifier.backbone_inputs(main_views(split.store, rows[start : start + size])))
    scores = torch.stack([torch.cat(parts) for parts in seen.values()]).numpy()
    return Decisions(
        scores, classifier.task.strata(split.targets[rows]).tolist(), classifier.classes
    )


def heat_maps(classifier: Classifier, inputs: Tensor, classes: Sequence[int]) -> Tensor | None:
    """`(batch, height, width)`, from 0 to 1: what each place of the last map adds to that class's
    logit (HiResCAM, Draelos and Carin, arXiv:2011.08891). None for a model with no such map."""
    model = classifier.backbone.eval()
    if (layer := _last_map(model, inputs)) is None:
        return None
    leaves, heats = [], []

    def cut(_: nn.Module, __: object, output: Tensor) -> Tensor:
        torch.set_grad_enabled(True)  # only from here on, so that the front keeps nothing
        leaves.append(output.detach().requires_grad_())
        return leaves[-1].clone()

    wanted = torch.tensor(classes, device=inputs.device)[:, None]
    with layer.register_forward_hook(cut):
        for batch, targets in zip(inputs.split(8), wanted.split(8), strict=True):
            with torch.no_grad(), classifier.hardware.autocast():
                logits = all_logits(model(batch))[0].float()
                lead = (logits.gather(1, targets) - logits.mean(1, keepdim=True)).sum()
                (gradient,) = torch.autograd.grad(lead, leaves[-1])
            heats.append((gradient.float() * leaves.pop().detach().float()).sum(1).relu())
    heat = torch.cat(heats).cpu()
    return heat / heat.amax((1, 2), keepdim=True).clamp_min(1e-12)


def _last_map(model: nn.Module, inputs: Tensor) -> nn.Module | None:
    """The last module that all data passes through at a size that a convolution works on."""
    trace = probe(model, inputs)
    calls = [call for call in trace.single_calls() if call.output_node in trace.main_flow.narrows]
    convolutions = (call for call in trace.single_calls() if isinstance(call.module, nn.Conv2d))
    sizes = {call.output_shape[2:] for call in convolutions if min(call.output_shape[2:]) > 1}
    maps = [call for call in calls if call.output_shape[2:] in sizes]
    return max(maps, key=lambda call: call.end).module if maps else None
