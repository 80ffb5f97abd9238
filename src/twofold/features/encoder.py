"""A frozen network's features from several of its layers, and a model that is linear in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from twofold.console import Progress
from twofold.device.hardware import Hardware
from twofold.errors import InputError, require, require_choice, require_positive
from twofold.features import cache
from twofold.media.modality import Preprocessor
from twofold.media.store import Store
from twofold.methods.cuts import check_cut
from twofold.methods.front import find_front
from twofold.methods.mixin import Mixin, extend_
from twofold.methods.probe import Trace
from twofold.methods.step import Slot

_SHARES_BEHIND = 0.5, 0.18, 0.0
"""Of the network's arithmetic, behind each of the layers that are read by default."""
_VIEWS_A_LOOKUP = 128
_REVISION = 1
"""Raise this when a change to the pooling or to a preprocessor outdates cached features."""


@dataclass(frozen=True, kw_only=True)
class Features:
    """A recipe's `[features]` table. With it, the whole backbone is frozen, and a linear head is
    fitted to it in closed form."""

    layers: tuple[str, ...] | None = None
    """The modules whose outputs are averaged over their positions. By default one halfway through
    the network, one near its end, and the input of its classifier."""
    ridge: float = 0.05
    """The penalty, for features scaled to unit length."""

    def __post_init__(self) -> None:
        require_positive(self, "ridge")
        layers = self.layers
        are_distinct = layers is None or 0 < len(layers) == len(set(layers))
        require(are_distinct, "layers", layers, "one or more different names")


def find_layers(trace: Trace, given: Sequence[str] | None) -> tuple[str, ...]:
    found = given or dict.fromkeys(filter(None, (find_front(trace, s) for s in _SHARES_BEHIND)))
    if not found:
        raise InputError("no layer of this model can give features; use --effort normal")
    for name in found:
        check_cut(trace, name, ())
    return tuple(found)


class _Read(Mixin):
    """Leaves its module's output for the encoder, averaged over all but its channels."""

    depth = 1
    pooled: Slot[Tensor]
    aspect: float
    """The logarithm of the input's height over its width, by which a map's sides are known."""

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        output = pooled = super().forward(*args, **kwargs)
        if output.ndim == 4:
            _, a, b, c = output.shape
            is_last = abs(math.log(a / b) - self.aspect) < abs(math.log(b / c) - self.aspect)
            pooled = output.mean((1, 2) if is_last else (2, 3), dtype=torch.float32)
        elif output.ndim == 3:  # tokens
            pooled = output.mean(1, dtype=torch.float32)
        self.pooled.value = pooled.to(torch.float32, copy=True)
        return output


class Encoder(nn.Module):
    """From a batch of inputs of this shape to `(batch, features)`. `widths` are each layer's."""

    def __init__(self, network: nn.Module, layers: Sequence[str], shape: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.layers = network.eval(), tuple(layers)
        self._slots: list[Slot[Tensor]] = [Slot() for _ in layers]
        for name, slot in zip(layers, self._slots, strict=True):
            require_choice("layer", name, dict(network.named_modules()))
            read = extend_(network.get_submodule(name), _Read)
            read.pooled, read.aspect = slot, math.log(shape[1] / shape[2])
        with torch.no_grad():
            self.widths = [part.shape[1] for part in self._parts(torch.zeros(1, *shape))]

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat(self._parts(inputs), 1)

    def _parts(self, inputs: Tensor) -> list[Any]:
        self.network(inputs)
        parts = [slot.value for slot in self._slots]
        for slot in self._slots:
            slot.value = None
        return parts

    def encode(
        self, store: Store, preprocessor: Preprocessor, hardware: Hardware, name: str | None
    ) -> Tensor:
        """Each sample's features, as the weighted mean over its views. With the network's `name`
        they are cached, under that, its weights, its preprocessing and the view's own values."""
        run, modality = hardware.for_inference(self.eval()), store.modality
        size, hasher = hardware.batch_for(modality.input_shape), sha256()
        if name:
            facts = name, self.layers, preprocessor.describe(), hardware.device.type, hardware.dtype
            releases = [version(package) for package in ("torch", "torchvision", "timm")]
            hasher.update(repr((*facts, _REVISION, *releases)).encode())
            for tensor in self.state_dict().values():
                hasher.update(tensor.detach().cpu().contiguous().numpy().data)

        def compute(views: list[Any]) -> list[bytes]:
            batch = preprocessor(hardware.send(torch.from_numpy(np.stack(views))))
            features = run(batch.contiguous(memory_format=hardware.layout))
            if not features.isfinite().all():
                raise InputError(
                    f"the network's features overflow in {hardware.precision}; "
                    "give --set precision=float32"
                )
            return [row.tobytes() for row in features.cpu().numpy()]

        def key_of(view: Any) -> bytes:
            (own := hasher.copy()).update(view.tobytes())
            return own.digest()

        totals, weights = torch.zeros(len(store), sum(self.widths)), torch.zeros(len(store), 1)
        arrays = enumerate(store.arrays(hardware.ahead))
        views = ((row, *view) for row, array in arrays for view in modality.views(array))
        with Progress("Computing features", len(store)) as progress:
            while some := list(islice(views, _VIEWS_A_LOOKUP)):
                keys = [key_of(view) for _, view, _ in some]
                by_key = {key: view for key, (_, view, _) in zip(keys, some, strict=True)}
                found = _recalled_or_computed(by_key, compute, size, is_cached=name is not None)
                for key, (row, _, weight) in zip(keys, some, strict=True):
                    totals[row] += weight * torch.tensor(np.frombuffer(found[key], np.float32))
                    weights[row] += weight
                progress.advance(some[-1][0] + 1 - progress.done)
        if name:
            cache.trim()
        return totals / weights


def _recalled_or_computed(
    views: dict[bytes, Any], compute: Callable[[list[Any]], list[bytes]], size: int, is_cached: bool
) -> dict[bytes, bytes]:
    found = cache.recall(list(views)) if is_cached else {}
    missing, new = [key for key in views if key not in found], dict[bytes, bytes]()
    for start in range(0, len(missing), size):
        batch = missing[start : start + size]
        new.update(zip(batch, compute([views[key] for key in batch]), strict=True))
    if new and is_cached:
        cache.keep(new)
    return found | new


class LinearModel(nn.Module):
    """An encoder, the standardisation of its features, and a linear head."""

    mean: Tensor
    scale: Tensor

    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        self.encoder, width = encoder, sum(encoder.widths)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.head = nn.Linear(width, classes)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head((self.encoder(inputs) - self.mean) * self.scale)

    def standardise_(self, features: Tensor) -> Tensor:
        """Fit the standardisation to these features, and apply it to them. Channels become about
        equal, short of blowing up those that hardly vary, and each layer has an equal say."""
        mean, scales = features.mean(0), []
        for deviations in features.std(0, correction=0).split(self.encoder.widths):
            even = 1 / (deviations + deviations.mean() / 4 + 1e-12)
            scales.append(even / (deviations * even).norm().clamp_min(1e-6))
        scale = torch.cat(scales).where(features.std(0, correction=0) > 0, 0) / len(scales) ** 0.5
        self.mean.copy_(mean)
        self.scale.copy_(scale)
        return (features - mean) * scale
