"""RAV's losses and weights. V views, N rows in the batch, K clusters; `codes` is (V, N, width)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

TEMPERATURE = 0.5  # both of the paper's, tau_F and tau_L


def squared_distances(codes: Tensor) -> Tensor:
    length = codes.square().sum(-1)
    return (length[:, :, None] + length[:, None, :] - 2 * codes @ codes.mT).clamp(min=0)


def relations(codes: Tensor, sigma: float | None) -> tuple[Tensor, Tensor]:
    """S^v = exp(-|z_i - z_k|² / sigma) for each view, and the global S.

    With a fixed sigma, S is their product, as in the paper. Codes spread as they train, so that kernel
    soon underflows. With None, each view's sigma is a quarter of its mean squared distance and S is the geometric mean.
    """
    distances = squared_distances(codes)
    if sigma is not None:
        return (-distances / sigma).exp(), (-distances.sum(0) / sigma).exp()
    scaled = distances / (0.25 * distances.mean((1, 2), keepdim=True) + 1e-12)
    return (-scaled).exp(), (-scaled.mean(0)).exp()


def alignment_loss(each: Tensor, whole: Tensor) -> Tensor:
    """L_S: row i of a view's relations should match row i of the global ones, and no other row."""
    match = normalize(each, dim=-1) @ normalize(whole, dim=-1).T / TEMPERATURE
    # The paper's subtraction can turn the denominator negative in a batch of under 8 rows.
    others = (match.exp().sum(-1) - math.exp(1 / TEMPERATURE)).clamp(min=1e-3)
    return (others.log() - match.diagonal(dim1=1, dim2=2)).mean(1).sum()


def column_contrast(q: Tensor) -> Tensor:
    """(V, V) of l(v, u): cluster j in view v should hold the rows that it holds in view u. q is (V, N, K)."""
    columns = normalize(q, dim=1)
    match = torch.einsum("vnj,unk->vujk", columns, columns) / TEMPERATURE
    across = match.exp().sum(-1)
    within = across.diagonal(dim1=0, dim2=1).T[:, None]
    return ((across + within - math.exp(1 / TEMPERATURE)).log() - match.diagonal(dim1=2, dim2=3)).mean(-1)


def label_loss(q: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """L_Q: the weighted contrast of each pair of views, and a term that keeps clusters from emptying."""
    pairs = (weights + weights.T) / 2 * (1 - torch.eye(len(q), device=q.device))
    sizes = q.mean(1).clamp(min=1e-12)
    return (pairs * column_contrast(q)).sum() / 2 + gamma * (sizes * sizes.log()).sum()


def view_distances(codes: Tensor) -> Tensor:
    """WD(v, u): the mean of |z_i^v - z_k^u| over all i, k and coordinates, by sorting in place of N² terms."""
    count = codes.shape[1]

    def spread(values: Tensor) -> Tensor:
        """The sum of |a - b| over unordered pairs along the rows, averaged over coordinates."""
        ranks = torch.arange(1 - values.shape[-2], values.shape[-2], 2, device=values.device)
        return (values.sort(-2).values * ranks[:, None]).sum(-2).mean(-1)

    own = spread(codes)
    pooled = torch.stack([spread(torch.cat([view.expand_as(codes), codes], 1)) for view in codes])
    return (pooled - own[:, None] - own[None, :]) / count**2


def distance_weights(codes: Tensor) -> Tensor:
    """The paper's weights, softmax over u of -WD(v, u). WD ignores which row is which, so it cannot see a shuffle."""
    return (-view_distances(codes)).softmax(1)
