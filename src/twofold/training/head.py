"""Starting a pretrained model's new classifier at a least-squares fit.

From there a few epochs suffice, and early gradients do not distort the pretrained features
(Kumar et al., arXiv:2202.10054).
"""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

RIDGE = 0.5
"""The penalty, for features scaled to unit length."""


@torch.no_grad()
def fit_head_(
    model: nn.Module, run: Callable[[Tensor], object], batches: Iterable[Tensor], labels: Tensor
) -> Tensor | None:
    """`run` passes each batch through the model. A model that ends otherwise than in one linear
    layer is left as it is. Every class weighs the same.

    Returns each sample's logits under the fit that leaves that sample out.
    """
    classes = int(labels.max()) + 1
    heads = [m for m in model.modules() if isinstance(m, nn.Linear) and m.out_features == classes]
    heads = [head for head in heads if head.bias is not None]  # a DPM's layers have none
    if not heads:
        return None
    head, seen = heads[-1], list[Tensor]()
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().cpu())):
        for batch in batches:
            run(batch)
    features = torch.cat(seen).double() if seen else torch.empty(0)
    if features.shape != (len(labels), head.in_features):
        return None
    weights = (len(labels) / classes / labels.bincount()[labels]).double()[:, None]
    mean = (weights * features).mean(0)
    features -= mean
    penalty = RIDGE * features.norm(dim=1).mean().square().clamp_min(1e-12)
    gram = features.T @ (weights * features) + penalty * torch.eye(len(mean))
    targets = features.new_zeros(classes, len(mean)).index_add_(0, labels, weights * features)
    # The fit's scores run from 0 to 1. This is about the margin that label smoothing asks for.
    scale, inverse = 1 + math.log(9 * classes), torch.linalg.inv(gram)
    solution = scale * targets @ inverse
    head.weight.copy_(solution)
    head.bias.copy_(-solution @ mean)
    pulls = weights * ((features @ inverse) * features).sum(1, keepdim=True)  # each on its own fit
    own = scale * (one_hot(labels, classes) - 1 / classes)
    return ((features @ solution.T - pulls * own) / (1 - pulls)).float()
