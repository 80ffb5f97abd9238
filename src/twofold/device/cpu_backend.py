"""A `torch.compile` backend: Inductor, set up for convolutional networks on a CPU.

With its defaults, Inductor makes a narrow ResNet's step slower than eager mode.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch.partitioners import default_partition
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch.fx import GraphModule

from twofold.device.batch_norm import fusable_batch_norm
from twofold.device.convolution import batch_last_conv2d


class _SaveAsEagerDoes(CustomPartitionerFn):
    """Inductor's own choice saves boolean masks, which its CPU loops are slow to write and read."""

    def __call__(self, gm: GraphModule, joint_inputs: Sequence[object], **kwargs: Any) -> Any:
        kwargs.pop("compiler", None)
        return default_partition(gm, joint_inputs, **kwargs)

    def uuid(self) -> str:
        return "twofold-save-as-eager-does"


def compile_for_cpu(
    graph: GraphModule, inputs: list[Any], narrowest: int, fixed_shapes: bool
) -> Any:
    """`narrowest` is the least number of channels in the model's maps."""
    faster_forms: dict[object, Any] = {torch.nn.functional.batch_norm: fusable_batch_norm}
    if fixed_shapes:  # as a spatial axis, each batch size would be compiled anew
        faster_forms[torch.conv2d] = batch_last_conv2d
    for node in graph.graph.nodes:
        node.target = faster_forms.get(node.target, node.target)
    graph.recompile()
    patches: dict[str, Any] = {"custom_partitioner_fn": _SaveAsEagerDoes()}
    if narrowest < 32 and torch.backends.cpu.get_cpu_capability() == "AVX512":
        patches["cpp.simdlen"] = 256  # 16 channels would leave wider registers half empty
    return compile_fx(graph, inputs, config_patches=patches)
