"""The device, and the precision and memory layout that are fast on it."""

import math
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from threading import RLock
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from twofold.console import say
from twofold.device.inference import inference_weights
from twofold.device.ranks import ALONE, Ranks, join_ranks
from twofold.errors import InputError, require_choice
from twofold.private_torch import cpu_has_bfloat16

Precision = Literal["auto", "float32", "bfloat16", "float16"]

ONE_PASS_AT_A_TIME = RLock()
"""A model holds values of the pass that is running, which two threads would mix up."""


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """What convolutions compute in. Weights stay in float32."""
    ranks: Ranks = ALONE
    """The processes that share the work."""

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """By default CUDA, else MPS, else the CPU, at the precision that it has natively."""
        return cls(_choose_device(device), torch.float32).at(precision)

    def at(self, precision: str) -> "Hardware":
        require_choice("precision", precision, get_args(Precision))
        dtype = _native_dtype(self.device) if precision == "auto" else getattr(torch, precision)
        return replace(self, dtype=dtype)

    def __str__(self) -> str:
        text, count = f"{self.device} in {self.precision}", self.ranks.count
        return f"{text}, over {count} processes" if count > 1 else text

    @property
    def alone(self) -> "Hardware":
        """For work that this process does by itself."""
        return replace(self, ranks=ALONE)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def layout(self) -> torch.memory_format:
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    @property
    def ahead(self) -> int:
        """Batches to decode in advance. On a CPU that would take cores from the network."""
        return 0 if self.device.type == "cpu" else 3

    def can_hold(self, size: int) -> bool:
        """Whether so many bytes of data leave the device room to train."""
        return self.device.type != "cuda" or size < torch.cuda.mem_get_info(self.device)[0] / 4

    @property
    def step_memory(self) -> float:
        """Bytes that a training step may take: half of a GPU, or what leaves a laptop usable."""
        is_cuda = self.device.type == "cuda"
        return torch.cuda.mem_get_info(self.device)[1] / 2 if is_cuda else 2 * 2**30

    def measure_speed(self) -> float:
        """About how many multiply-accumulates a second a network reaches here."""
        size = 1024 if self.device.type == "cpu" else 4096
        matrix, times = torch.ones(size, size, dtype=self.dtype, device=self.device), []
        for _ in range(6):
            started = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            times.append(time.perf_counter() - started)
        return size**3 / min(times) * (0.6 if self.device.type == "cpu" else 0.15)

    def place_(self, model: nn.Module) -> None:
        model.to(device=self.device, memory_format=self.layout)  # type: ignore[call-overload]

    def send(self, tensor: Tensor) -> Tensor:
        """Copy a CPU tensor to the device, without waiting for a GPU's queued work."""
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if enabled else None, enabled)

    def batch_for(self, input_shape: Sequence[int]) -> int:
        """A batch size for inference. On a CPU, small batches keep the maps in cache."""
        pixels = 1 << (17 if self.device.type == "cpu" else 21)
        return max(pixels // math.prod(input_shape[1:]), 8)

    def for_inference(self, model: nn.Module) -> Callable[[Tensor], Any]:
        """The model with its present weights, in the form that runs fastest without gradients."""
        with ONE_PASS_AT_A_TIME:  # during a pass, the model holds that one's weights
            weights = inference_weights(model, self.dtype)

        def run(inputs: Tensor) -> Any:
            with ONE_PASS_AT_A_TIME, torch.no_grad(), self.autocast():
                return torch.func.functional_call(model, weights, (inputs,), tie_weights=False)

        return run

    def selected(self) -> torch.cuda.device:
        """Make this the current GPU, if it is one, inside a `with` block."""
        return torch.cuda.device(self.device if self.device.type == "cuda" else -1)


@contextmanager
def joined(device: str) -> Iterator[Hardware]:
    """The hardware, together with the other processes if torchrun started several."""
    hardware = Hardware.choose(device)
    with join_ranks(hardware.device) as ranks:
        yield replace(hardware, ranks=ranks)


@contextmanager
def kernel_search(enabled: bool) -> Iterator[None]:
    """Let cuDNN time its kernels and keep the best. It does so again for each new shape."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def _choose_device(name: str) -> torch.device:
    faults = {f"cuda:{index}": _cuda_fault(index) for index in range(torch.cuda.device_count())}
    usable = [gpu for gpu, fault in faults.items() if not fault]
    if faults:
        faults["cuda"] = faults["cuda:0"]
    present = [gpu for gpu in faults if not faults[gpu]]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto":
        if faults and not usable:
            _say_once(f"The NVIDIA GPU is not used, and the CPU is: {faults['cuda']}")
        return torch.device("cuda" if "cuda" in present else present[0])
    if faults.get(name):
        raise InputError(f"{name} cannot be used: {faults[name]}")
    if name not in present:
        raise InputError(
            f"there is no device {name!r} here; choose from auto, {', '.join(present)}"
        )
    return torch.device(name)


def _cuda_fault(index: int) -> str | None:
    """Why torch cannot compute on a GPU that it counts, if it cannot."""
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return f"its driver is missing or too old for torch {torch.__version__}"
        major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code runs on later GPUs of its own generation, and PTX on all later GPUs.
    runs = (
        (int(first), int(second)) <= (major, minor) and (form == "compute" or int(first) == major)
        for form, first, second in built
    )
    if built and not any(runs):
        return f"torch {torch.__version__} has no kernels for compute capability {major}.{minor}"
    return None


_say_once = cache(say)


def _native_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32
