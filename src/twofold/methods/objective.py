"""The module that runs an attached model for one training step and returns its losses."""

import gc
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from twofold import functional
from twofold.errors import InputError
from twofold.methods.criterion import Criterion
from twofold.methods.dpl import DPL
from twofold.methods.dpm import DPM
from twofold.methods.probe import all_logits
from twofold.methods.shard import Shard
from twofold.methods.step import Mix, Slot, Step
from twofold.precision import at_least_float32
from twofold.private_torch import never_compiled


class Outcome(NamedTuple):
    """What one call of the objective gives."""

    loss: Tensor
    """The total, to call `backward` on."""
    terms: dict[str, Tensor]
    """Unweighted: `classification`, and those in use of `auxiliary`, `explicit`, `consistent` and
    `balance`."""
    logits: Tensor
    """`(batch, classes)`; of the mixed samples when `mix` is set."""
    decisions: Tensor | None
    """`(modules, batch, n)` scores, from the first DPM to the last."""
    mix: Mix | None


class Attached(NamedTuple):
    """What was put into a model."""

    dpl: DPL | None
    dpm: DPM | None
    units: dict[str, tuple[str, ...]]
    """The layers that each unit's DPM feeds."""
    units_in_front: int
    """How many of the units lie in front of DPL's cut."""
    step_slot: Slot[Step]


class Objective(nn.Module):
    """A model's training loss under the attached methods. `attach_` makes it.

    It has no weights of its own, and follows the model's training mode: DPL mixes only in
    training. Compile this, or wrap it in DistributedDataParallel; save and export the model.
    Printing it shows where the methods went.
    """

    def __init__(
        self,
        model: nn.Module,
        attached: Attached,
        criterion: Criterion,
        auxiliary_weight: float = 0.3,
        blend: Callable[[Tensor, Mix], tuple[Tensor, Mix]] | None = None,
    ) -> None:
        """`blend` mixes the inputs themselves, and not at a cut, as the controls do."""
        super().__init__()
        self.model, self.criterion, self.auxiliary_weight = model, criterion, auxiliary_weight
        self.dpl, self.dpm, self.units, self.units_in_front, self.step_slot = attached
        self.blend = blend
        self.global_batch = True
        """Under DistributedDataParallel, whether the DPM's losses cover all ranks' samples."""
        self._wrapping_checked = False

    @property
    def settings(self) -> dict[str, Any]:
        """Plain data, fit for JSON. `attach_(model, example, **settings)` does the same again."""
        dpl, dpm = (asdict(method) if method else False for method in (self.dpl, self.dpm))
        return {"dpl": dpl, "dpm": dpm}

    def __repr__(self) -> str:
        lines = [f"Objective of {type(self.model).__name__}"]
        if self.dpl:
            lines.append(f"  DPL mixes the output of {self.dpl.cut}")
        for unit, layers in self.units.items():
            lines.append(f"  DPM on {unit} feeds {', '.join(name or 'itself' for name in layers)}")
        return "\n".join(lines)

    def forward(
        self, inputs: Tensor, labels: Tensor, mix: Mix | None = None, shard: Shard | None = None
    ) -> Outcome:
        """Score a batch. `labels` are `(batch,)` class indices or `(batch, classes)` probabilities.

        `mix` fixes DPL's `lam` and pairing. Without it they come from torch's global generator.
        `shard` spares the ranks from asking each other for the sizes of their batches.
        """
        mix, shares = self._choose_mix(inputs, mix), self.global_batch and self.model.training
        if shard is None and self.dpm and shares and _is_distributed():
            shard = Shard.of(inputs)
        if mix and self.blend:
            inputs, mix = self.blend(inputs, mix)
        outputs = self._run_model(inputs, None if self.blend else mix)
        if shard is None:
            return self._outcome(*outputs, labels, mix, None)
        return self._shared_outcome(*outputs, labels, mix, shard)

    @never_compiled  # or each new division of the batch would be compiled
    def _shared_outcome(self, *arguments: Any) -> Outcome:
        return self._outcome(*arguments)

    def _outcome(
        self,
        outputs: list[Tensor],
        z: Tensor | None,
        labels: Tensor,
        mix: Mix | None,
        shard: Shard | None,
    ) -> Outcome:
        def classification(scores: Tensor) -> Tensor:
            if mix is None:
                mean = self.criterion(scores, labels)
            else:
                mean = functional.dual_loss(scores, labels, *mix, self.criterion)
            return mean if shard is None else shard.weight * mean

        logits, *others = outputs
        loss = classification(logits)
        terms = {"classification": loss}
        if others:
            terms["auxiliary"] = torch.stack([classification(other) for other in others]).sum()
            loss = loss + self.auxiliary_weight * terms["auxiliary"]
        if self.dpm is None or z is None:
            return Outcome(loss, terms, logits, None, mix)

        classes = torch.arange(logits.shape[1], device=z.device)
        label_matrix = (labels if labels.ndim == 2 else labels[:, None] == classes).to(z.dtype)
        # Modules behind the cut saw mixed samples, so they answer to the mixed labels.
        matrices = [label_matrix, functional.mix(label_matrix, *mix)] if mix else [label_matrix]
        if shard is None:
            extra = self._decision_terms(self.dpm, z, matrices)
        else:
            matrices = list(shard.gather(torch.stack(matrices), 1))
            extra = self._decision_terms(self.dpm, shard.gather(z, 1), matrices)
        loss = loss + self.dpm.weight * sum(extra.values())
        return Outcome(loss, {**terms, **extra}, logits, z.softmax(-1), mix)

    def _choose_mix(self, inputs: Tensor, mix: Mix | None) -> Mix | None:
        if self.dpl is None or not self.model.training:
            if mix is not None:
                raise InputError("a mix needs DPL attached and the model in training mode")
            return None
        lam, pairing = self.dpl.draw(inputs.shape[0]) if mix is None else mix
        if pairing.shape != inputs.shape[:1]:
            raise InputError(f"the pairing must hold one index for each of {len(inputs)} samples")
        if isinstance(lam, Tensor):
            lam = lam.to(inputs.device, non_blocking=inputs.is_cuda)
        return Mix(lam, pairing.to(inputs.device, non_blocking=inputs.is_cuda))

    def _run_model(self, inputs: Tensor, mix: Mix | None) -> tuple[list[Tensor], Tensor | None]:
        """Each output's logits, and the decision logits. Raises if a method was left out."""
        self.step_slot.value = step = Step(mix)
        try:
            logits = [at_least_float32(part) for part in all_logits(self.model(inputs))]
        finally:
            self.step_slot.value = None
        if mix and step.times_mixed != 1:
            raise InputError(f"DPL's cut ran {step.times_mixed} times in this step, not once")
        if len(step.decision_logits) != len(self.units):
            raise InputError(f"{len(step.decision_logits)} DPMs ran, of {len(self.units)}")
        z = at_least_float32(torch.stack(step.decision_logits)) if self.units else None
        if not torch.compiler.is_compiling() and torch.is_grad_enabled():
            self._prepare_backward(step, logits if z is None else [*logits, z])
        return logits, z

    def _prepare_backward(self, step: Step, outputs: list[Tensor]) -> None:
        if step.lost_gradient:
            raise InputError(
                "a DPM ran without gradients, so its losses could not train it. Use activation "
                "checkpointing with use_reentrant=False, and freeze DPMs that run under no_grad"
            )
        if not self._wrapping_checked:
            _refuse_if_wrapped_alone(self.model)
            self._wrapping_checked = True

        def replay(_: Tensor) -> None:
            self.step_slot.replay(Step(step.mix))
            for slot, decision in step.decisions:
                slot.replay(decision)

        for output in outputs:
            if output.requires_grad:
                output.register_hook(replay)

    def _decision_terms(
        self, settings: DPM, z: Tensor, label_matrices: list[Tensor]
    ) -> dict[str, Tensor]:
        """`label_matrices` are for the modules in front of the cut, and for those behind it."""
        terms = {}
        if settings.explicit:
            terms["explicit"] = functional.explicit_loss(z)
        if settings.consistent:
            front = self.units_in_front if len(label_matrices) > 1 else len(z)
            groups = [(z[:front], label_matrices[0]), (z[front:], label_matrices[-1])]
            sums = [
                len(part) * functional.consistent_loss(part, w) for part, w in groups if len(part)
            ]
            terms["consistent"] = torch.stack(sums).sum() / len(z)
        if settings.balance:
            terms["balance"] = functional.balance_loss(z, normalized=settings.normalized_balance)
        return terms


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _refuse_if_wrapped_alone(model: nn.Module) -> None:
    if not _is_distributed():
        return
    # A module does not know what wraps it, so ask the garbage collector.
    ddp = nn.parallel.DistributedDataParallel
    if any(type(thing) is ddp and thing.module is model for thing in gc.get_objects()):
        raise InputError(
            "the model is wrapped in DistributedDataParallel, which this call would go round, "
            "leaving gradients unshared. Wrap the objective instead"
        )
