"""Compiling the objective, where a run is long enough to repay it."""

import os
import shutil
import sys
import sysconfig
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from twofold.errors import InputError
from twofold.methods.objective import Outcome
from twofold.methods.shard import Shard
from twofold.methods.step import Mix
from twofold.private_torch import has_triton, mark_batch_dynamic_, only_marked_axes_dynamic


def should_compile(
    setting: str, model: nn.Module, input_shape: tuple[int, ...], device: torch.device, steps: int
) -> bool:
    """Decide from counts and never from timings, so that a run repeats exactly."""
    if setting == "always" and not _can_compile(device):
        raise InputError(
            'compile = "always" needs Python\'s headers, and Triton and a C compiler on CUDA, or '
            "g++ on a Linux CPU"
        )
    if setting != "auto":
        return setting == "always"
    if device.type != "cpu":
        return steps >= 5000 and _can_compile(device)
    # Compiling takes a minute or so, and saves a sixth of each step: more seconds, the wider the
    # network. The gain comes from BatchNorm and small maps, and is measured on small images only.
    widest = max(_norm_widths(model), default=0)
    gains = widest > 0 and max(input_shape) <= 64 and not _pools_overlap(model)
    return gains and steps >= (1500 if widest >= 256 else 5000) and _can_compile(device)


class CompiledObjective:
    """Forward and loss as one graph, and so the backward pass too.

    Unless `fixed_shapes`, one compilation serves every batch size.
    """

    def __init__(self, objective: nn.Module, device: torch.device, *, fixed_shapes: bool) -> None:
        self.fixed_shapes = fixed_shapes

        def forward(*arguments: Any) -> Outcome:
            return objective(*arguments)

        # Compiled graphs are kept by code object, eight at most, so each run takes its own.
        forward.__code__ = forward.__code__.replace()
        self.forward = torch.compile(forward, **_settings(objective, device, fixed_shapes))

    def __call__(
        self, images: Tensor, labels: Tensor, mix: Mix | None, shard: Shard | None
    ) -> Outcome:
        if not self.fixed_shapes:
            # A view's offset would be one more thing to compile again for.
            labels, mix = labels.clone(), mix and Mix(mix.lam, mix.pairing.clone())
            for tensor in (images, labels, *([mix.pairing] if mix else [])):
                mark_batch_dynamic_(tensor)
        with only_marked_axes_dynamic():
            return self.forward(images, labels, mix, shard)


def _settings(model: nn.Module, device: torch.device, fixed_shapes: bool) -> dict[str, Any]:
    if device.type == "cuda":
        return {}
    from twofold.device.cpu_backend import compile_for_cpu  # imports the compiler, slowly

    narrowest = min(_norm_widths(model), default=32)
    return {"backend": partial(compile_for_cpu, narrowest=narrowest, fixed_shapes=fixed_shapes)}


def _can_compile(device: torch.device) -> bool:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return False
    if device.type == "cuda":
        # Triton builds its launcher with a C compiler, which slim containers lack.
        compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
        return has_triton() and any(map(shutil.which, compilers))
    is_linux_cpu = device.type == "cpu" and sys.platform == "linux"
    return is_linux_cpu and shutil.which(os.environ.get("CXX", "g++")) is not None


def _norm_widths(model: nn.Module) -> list[int]:
    return [layer.num_features for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]


def _pools_overlap(model: nn.Module) -> bool:
    """Compiled for a CPU, such pooling loses more time than the rest of a step gains."""
    pools = (layer for layer in model.modules() if isinstance(layer, nn.MaxPool2d))
    return any(pool.kernel_size != pool.stride for pool in pools)
