"""The module that runs an attached model for one training step and returns its losses."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from twofold import functional
from twofold.errors import InputError
from twofold.methods.dpl import DPL, Mix
from twofold.methods.dpm import DPM
from twofold.methods.mixin import Slot
from twofold.precision import at_least_float32


class Outcome(NamedTuple):
    """What one call of the objective gives."""

    loss: Tensor
    """The total, to call `backward` on."""
    terms: dict[str, Tensor]
    """Unweighted: `classification`, and those of `explicit`, `consistent`, `balance` in use."""
    logits: Tensor
    """`(batch, classes)`; of the mixed samples when `mix` is set."""
    decisions: Tensor | None
    """`(modules, batch, n)` scores, from the first DPM to the last."""
    mix: Mix | None


class Objective(nn.Module):
    """A model's training loss under the attached methods. `attach_` makes it.

    It has no weights of its own, and follows the model's training mode: DPL mixes only in
    training. `dpl` and `dpm` hold the settings in force, or None.
    """

    def __init__(self, model: nn.Module, dpl: DPL | None, dpm: DPM | None) -> None:
        super().__init__()
        self.model, self.dpl, self.dpm = model, dpl, dpm
        self.mix_slot: Slot[Mix] = Slot()
        self.logits_slot: Slot[list[Tensor]] = Slot()
        self.units_in_front = 0

    def forward(self, inputs: Tensor, labels: Tensor, mix: Mix | None = None) -> Outcome:
        """Score a batch whose `labels` are `(batch,)` class indices.

        `mix` fixes DPL's `lam` and pairing. Without it they come from torch's global generator.
        """
        mix = self._choose_mix(inputs, mix)
        decision_logits: list[Tensor] = []
        self.mix_slot.value, self.logits_slot.value = mix, decision_logits
        try:
            logits = at_least_float32(self.model(inputs))
        finally:
            self.mix_slot.value = self.logits_slot.value = None

        loss = functional.dual_loss(logits, labels, *mix) if mix else cross_entropy(logits, labels)
        terms, decisions = {"classification": loss}, None
        if self.dpm is not None:
            z = at_least_float32(torch.stack(decision_logits))
            label_matrix = (labels[:, None] == torch.arange(logits.shape[1], device=z.device)).to(
                z.dtype
            )
            extra = self._decision_terms(self.dpm, z, label_matrix, mix)
            loss = loss + self.dpm.weight * sum(extra.values())
            terms, decisions = {**terms, **extra}, z.softmax(-1)
        return Outcome(loss, terms, logits, decisions, mix)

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

    def _decision_terms(
        self, settings: DPM, z: Tensor, label_matrix: Tensor, mix: Mix | None
    ) -> dict[str, Tensor]:
        terms = {}
        if settings.explicit:
            terms["explicit"] = functional.explicit_loss(z)
        if settings.consistent:
            # Modules behind the cut saw mixed samples, so they answer to the mixed labels.
            front = self.units_in_front if mix else len(z)
            groups = [(z[:front], label_matrix)]
            if mix:
                groups.append((z[front:], functional.mix(label_matrix, *mix)))
            sums = [
                len(part) * functional.consistent_loss(part, w) for part, w in groups if len(part)
            ]
            terms["consistent"] = torch.stack(sums).sum() / len(z)
        if settings.balance:
            terms["balance"] = functional.balance_loss(z, normalized=settings.normalized_balance)
        return terms
