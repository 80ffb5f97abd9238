"""The device, and the precision and memory layout that are fast on it."""

import ctypes
import math
import platform
import re
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

import torch
from torch import Tensor, nn

from twofold.console import say
from twofold.errors import InputError, require_choice
from twofold.recipes.recipe import Precision
from twofold.training.inference import inference_weights


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """What convolutions compute in. Weights stay in float32."""

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """By default CUDA, else MPS, else the CPU, at the precision that it has natively."""
        require_choice("precision", precision, get_args(Precision))
        chosen = _choose_device(device)
        return cls(
            chosen, _native_dtype(chosen) if precision == "auto" else getattr(torch, precision)
        )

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
        """Bytes that a training step may take: half of a card, or what leaves a laptop usable."""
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
        weights = inference_weights(model, self.dtype)

        def run(inputs: Tensor) -> Any:
            with torch.no_grad(), self.autocast():
                return torch.func.functional_call(model, weights, (inputs,), tie_weights=False)

        return run

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Set the process up for speed while this block runs."""
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1), _heap_kept():
            yield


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
    cards = [card for card, fault in faults.items() if not fault]
    if faults:
        faults["cuda"] = faults["cuda:0"]
    present = [card for card in faults if not faults[card]]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto":
        if faults and not cards:
            _say_once(f"The NVIDIA card is not used, and the CPU is: {faults['cuda']}")
        return torch.device("cuda" if "cuda" in present else present[0])
    if faults.get(name):
        raise InputError(f"{name} cannot be used: {faults[name]}")
    if name not in present:
        raise InputError(
            f"there is no device {name!r} here; choose from auto, {', '.join(present)}"
        )
    return torch.device(name)


def _cuda_fault(index: int) -> str | None:
    """Why torch cannot compute on a card that it counts, if it cannot."""
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return f"its driver is missing or too old for torch {torch.__version__}"
        major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code runs on later cards of its own generation, and PTX on all later cards.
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
    # oneDNN also claims bfloat16 where it only emulates it, which is slower than float32.
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    usable = native and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if usable else torch.float32


_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@contextmanager
def _heap_kept() -> Iterator[None]:
    """Stop glibc from giving activations back to the system, to fault them in again next step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, 1 << 30)
    libc.mallopt(_TRIM_THRESHOLD, (1 << 31) - 1)
    try:
        yield
    finally:
        # The old values cannot be read. These are where glibc's own adjustment ends up.
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
