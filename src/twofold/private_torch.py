"""The private interfaces of torch that twofold uses, each behind a name.

A new release of torch may change any of them. The only others are the compiler's, in
`device/cpu_backend.py`.
"""

from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.autograd.graph import Node
from torch.utils import _pytree

never_compiled = _disable_dynamo
"""As `torch.compiler.disable`, which would import the compiler."""
assert_on_device = torch._assert_async
sample_dirichlet = torch._sample_dirichlet
"""`torch.distributions.Beta` calls this too, but cannot be given a generator."""
lerp_each_ = torch._foreach_lerp_
backward_pass_id = torch._C._current_graph_task_id
autocast_off = torch._C._DisableAutocast
subclass_dispatch_off = torch._C.DisableTorchFunctionSubclass
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only

_HAS_EXPORT_FLAG = hasattr(torch.compiler, "_is_exporting_flag")


def is_exporting() -> bool:
    # torch 2.11 takes is_exporting() to be true in any compilation, and 2.16 lacks the flag.
    return torch.compiler._is_exporting_flag if _HAS_EXPORT_FLAG else torch.compiler.is_exporting()


def is_compiled(module: nn.Module) -> bool:
    return hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


def import_compiler() -> None:
    import_module("torch._dynamo")


def mark_batch_dynamic_(tensor: Tensor) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, 0)


def only_marked_axes_dynamic() -> AbstractContextManager[None]:
    return torch._dynamo.config.patch(automatic_dynamic_shapes=False)


def has_triton() -> bool:
    return import_module("torch.utils._triton").has_triton()


def own_buffers(module: nn.Module) -> dict[str, Tensor | None]:
    """The module's live table of buffers, with those that are None."""
    return module._buffers


def child_names(module: nn.Module) -> list[str]:
    """Unlike `named_children`, this lists a child under each of its names."""
    return list(module._modules)


def padding_of(conv: nn.Conv2d) -> list[int]:
    """Left, right, top and bottom, also where it was given as "same"."""
    return conv._reversed_padding_repeated_twice


def order_of(node: Node) -> int:
    """Autograd numbers the operations as they run."""
    return node._sequence_nr()


def calling_ddp() -> Any:
    """The DistributedDataParallel whose forward pass is running, if any."""
    return nn.parallel.DistributedDataParallel._get_active_ddp_module()


def prefixed_store(prefix: str, store: Any) -> Any:
    return torch._C._distributed_c10d.PrefixStore(prefix, store)


def leave_scaling_to_scaler_(optimizer: Any) -> None:
    """Have a GradScaler unscale the gradients and skip overflows, as for an unfused optimizer."""
    optimizer._step_supports_amp_scaling = False


def cpu_has_bfloat16() -> bool:
    # oneDNN also claims bfloat16 where it only emulates it, which is slower than float32.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def onednn_reordered(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
