"""The terms of the repair losses. `logits` are the current model's on a batch of poisoned rows.

GA:  CE(clean) - CE(poisoned)
NPO: CE(clean) + npo_loss
RGA: CE(clean) - ascent_weight * CE(poisoned) + beta * drift
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, logsigmoid


def ascent_weight(logits: Tensor, poisoned_logits: Tensor, alpha: float, cutoff: float = 0.0) -> Tensor:
    """lambda = exp(-alpha KL(poisoned model || current model)), with no gradient. Under `cutoff` it is 0."""
    current, poisoned = logits.detach().log_softmax(-1), poisoned_logits.log_softmax(-1)
    weight = torch.exp(-alpha * kl_div(current, poisoned, reduction="batchmean", log_target=True).clamp(min=0))
    return weight * (weight >= cutoff)


def npo_loss(logits: Tensor, poisoned_logits: Tensor, labels: Tensor, b: float = 1.0) -> Tensor:
    """-(2 / b) mean log sigmoid(b (l - l_poisoned)), where l is a row's cross-entropy under each model."""
    now, before = (cross_entropy(each, labels, reduction="none") for each in (logits, poisoned_logits))
    return -2 / b * logsigmoid(b * (now - before)).mean()


def drift(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """R: the sum of each (weight, pretrained weight) pair's unsquared L2 distance."""
    return torch.stack([(weight - pretrained).norm() for weight, pretrained in pairs]).sum()
