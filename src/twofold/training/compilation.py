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
from torch.nn import functional

from twofold.errors import InputError
from twofold.methods.dpl import Mix
from twofold.methods.objective import Objective, Outcome

STEPS_THAT_REPAY = 5000
"""Compiling takes about as long as 500 CPU steps, and saves 5% to 15% of each; more on a GPU."""


def should_compile(choice: str, model: nn.Module, device: torch.device, steps: int) -> bool:
    """Decide from counts and never from timings, so that a run repeats exactly."""
    if choice == "always" and not _can_compile(device):
        raise InputError('compile = "always" needs Triton on CUDA, or g++ on a Linux CPU')
    if choice != "auto":
        return choice == "always"
    # On a CPU the gain comes from fusing BatchNorm with its neighbours.
    gains = device.type == "cuda" or bool(_norm_widths(model))
    return steps >= STEPS_THAT_REPAY and gains and _can_compile(device)


class CompiledObjective:
    """Forward and loss as one graph, and so the backward pass too. On CUDA, as CUDA graphs.

    Unless `fixed_shapes`, one compilation serves every batch size, with one CUDA graph a size.
    """

    def __init__(self, objective: Objective, device: torch.device, *, fixed_shapes: bool) -> None:
        self.fixed_shapes = fixed_shapes

        def forward(images: Tensor, labels: Tensor, mix: Mix | None) -> Outcome:
            return objective(images, labels, mix)

        # Compiled graphs are kept by code object, eight at most, so each run takes its own.
        forward.__code__ = forward.__code__.replace()
        self.forward = torch.compile(forward, fullgraph=True, **_settings(objective, device))

    def __call__(self, images: Tensor, labels: Tensor, mix: Mix | None) -> Outcome:
        torch.compiler.cudagraph_mark_step_begin()
        if not self.fixed_shapes:
            for tensor in (images, labels, *([mix.pairing] if mix else [])):
                torch._dynamo.maybe_mark_dynamic(tensor, 0)
        with torch._dynamo.config.patch(automatic_dynamic_shapes=False):
            return self.forward(images, labels, mix)


def _settings(model: nn.Module, device: torch.device) -> dict[str, Any]:
    if device.type == "cuda":
        return {"mode": "reduce-overhead"}
    patches = {}
    narrow = any(width < 32 for width in _norm_widths(model))
    if narrow and torch.backends.cpu.get_cpu_capability() == "AVX512":
        patches["cpp.simdlen"] = 256  # 16 channels would leave wider registers half empty
    return {"backend": partial(_cpu_backend, patches=patches)}


def _can_compile(device: torch.device) -> bool:
    if device.type == "cuda":
        from torch.utils._triton import has_triton

        return has_triton()
    if device.type != "cpu" or sys.platform != "linux":
        return False
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return headers.exists() and shutil.which(os.environ.get("CXX", "g++")) is not None


def _norm_widths(model: nn.Module) -> list[int]:
    return [layer.num_features for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]


def _cpu_backend(graph: torch.fx.GraphModule, inputs: list[Tensor], patches: dict[str, Any]) -> Any:
    from torch._inductor.compile_fx import compile_fx

    for node in graph.graph.find_nodes(op="call_function", target=functional.batch_norm):
        node.target = batch_norm_by_sample
    graph.recompile()
    return compile_fx(graph, inputs, config_patches=patches)


def batch_norm_by_sample(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm`, with every sum taken over each sample first and over the batch after.

    The compiler's own form shares the work among threads by channel, which for channels-last maps
    is slower than not compiling. This one shares it by sample.
    """
    if not training or x.ndim != 4 or weight is None or bias is None:
        return functional.batch_norm(
            x, running_mean, running_var, weight, bias, training, momentum, eps
        )
    wide = x.to(weight.dtype)
    mean = wide.mean((2, 3)).mean(0)
    variance = ((wide * wide).mean((2, 3)).mean(0) - mean * mean).clamp_min(0)
    if running_mean is not None and running_var is not None:
        count = x.numel() // x.shape[1]
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    scale = weight * (variance + eps).rsqrt()
    # Expanding to the batch here makes the backward pass's sums go by sample too.
    scale, shift = (v.expand(x.shape[:2])[:, :, None, None] for v in (scale, bias - mean * scale))
    return (wide * scale + shift).to(x.dtype)
