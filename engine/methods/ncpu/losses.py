"""The pair loss, and the risks that the baselines minimise. Class 0 is positive and class 1 negative."""

import torch
from torch import Tensor

_LEAST_GAP = 1e-4  # √(1 − c) has an infinite slope at c = 1


def plain(cosine: Tensor) -> Tensor:
    return 2 * (1 - cosine)


def noisncl(cosine: Tensor) -> Tensor:
    """2√(1 − c). Its squared gradient is 1 + c, so close pairs, which are likelier right, outweigh distant ones."""
    return 2 * (1 - cosine).clamp(min=_LEAST_GAP).sqrt()


def alignment(q: Tensor, k: Tensor, f: Tensor | None, *, robust: bool = True) -> Tensor:
    """The mean over rows of the mean loss to their partners.

    q, k (n, d) are unit vectors from the online and target branches. Rows pair up if their class probabilities
    f (n, 2) have f_i·f_j ≥ 1/2. Each row also pairs with itself, by the plain loss, and only so if f is None.
    """
    own = plain((q * k).sum(1))
    if f is None:
        return own.mean()
    partners = (f @ f.T >= 0.5).fill_diagonal_(False).to(q.dtype)
    others = ((noisncl if robust else plain)(q @ k.T) * partners).sum(1)
    return ((own + others) / (1 + partners.sum(1))).mean()


def balanced_cross_entropy(log_f: Tensor, positive: Tensor, known: int) -> Tensor:
    """The first `known` rows and the rest are averaged apart. `positive` (n,) is each row's target share."""
    each = -(positive * log_f[:, 0] + (1 - positive) * log_f[:, 1])
    return each[:known].mean() + each[known:].mean()


def unbiased_risk(on_known: Tensor, on_unlabelled: Tensor, prior: float) -> tuple[Tensor, Tensor]:
    """The risks on positives and on negatives, from each row's probability of being positive. uPU is their sum."""
    return prior * (1 - on_known).mean(), on_unlabelled.mean() - prior * on_known.mean()


def non_negative_step(on_positives: Tensor, on_negatives: Tensor) -> Tensor:
    """nnPU: where the risk on negatives has gone below zero, the step pushes it back up instead."""
    return torch.where(on_negatives < 0, -on_negatives, on_positives + on_negatives)
