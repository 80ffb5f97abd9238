"""Replaying a whole training step as one CUDA graph.

A small network's step is a thousand kernels of a few microseconds, and Python cannot launch them
as fast as the GPU runs them.
"""

import gc
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from twofold.private_torch import tree_leaves, tree_map_only


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class GraphedStep:
    """Calls `step`, whose arguments are tensors on the GPU, with one graph a set of shapes.

    The first call with new shapes runs as it is, which compiles and chooses kernels. The second is
    recorded, and the rest are replayed. A result is valid until the next call.
    """

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self.step = step
        self.recordings: dict[tuple[torch.Size, ...], _Recording | None] = {}
        self._pool = torch.cuda.graph_pool_handle()  # the graphs never run at once
        self._stream = torch.cuda.Stream()

    def __call__(self, *arguments: Any) -> Tensor:
        tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
        shapes = tuple(tensor.shape for tensor in tensors)
        recording = self.recordings.get(shapes)
        if recording is None:
            if shapes not in self.recordings or not _has_room():
                self.recordings[shapes] = None
                with warnings.catch_warnings():  # Adam objects to a step that is not recorded
                    warnings.filterwarnings("ignore", ".*capturable=True")
                    return self._aside(lambda: self.step(*_copies(arguments)))
            recording = self.recordings[shapes] = self._aside(lambda: self._record(arguments))
        for kept, tensor in zip(recording.inputs, tensors, strict=True):
            kept.copy_(tensor)
        recording.graph.replay()
        return recording.output

    def _record(self, arguments: tuple[Any, ...]) -> _Recording:
        graph, kept = torch.cuda.CUDAGraph(), _copies(arguments)
        # Not torch.cuda.graph, which waits for the whole GPU and empties the allocator.
        with ExitStack() as stack:
            if gc.isenabled():  # freeing a finished run's graphs would break the recording
                gc.disable()
                stack.callback(gc.enable)
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            stack.callback(graph.capture_end)
            output = self.step(*kept)
        return _Recording(graph, [k for k in tree_leaves(kept) if isinstance(k, Tensor)], output)

    def _aside(self, work: Callable[[], Any]) -> Any:
        """Work off the default stream, which cannot record. Autograd remembers each weight's
        stream, so it is always the same one."""
        current = torch.cuda.current_stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            result = work()
        current.wait_stream(self._stream)
        return result


def _copies(arguments: tuple[Any, ...]) -> Any:
    """Both calls get these. A compiler tells views from copies, and cannot run while recording."""
    return tree_map_only(Tensor, torch.clone, arguments)


def _has_room() -> bool:
    """A graph keeps its own copy of a step's memory. Steps too large for that do not need one."""
    free, _ = torch.cuda.mem_get_info()
    return free > torch.cuda.memory_reserved()
