"""RAV's training: its losses, an autoencoder per view with one head for all, and the two recipes.

There are V views, N rows in a batch and K clusters. `codes` is (V, N, width).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, exp

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, mse_loss, normalize

from cutaway.engine.models.batching import Batcher
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import batches, train

_ROWS_AT_ONCE = 4096
_WEIGHT_ROWS = 256
_INTERPOLATED = 10
TEMPERATURE = 0.5  # both of the paper's, tau_F and tau_L


def fit_network(
    network: "Network",
    views: Sequence[Tensor],
    start: Tensor | None,
    weights: Tensor | None,
    recipe: "Recipe",
    *,
    seed: int,
    progress: Progress,
    stage: str,
    after_epoch: Callable[[int, int], None] | None = None,
) -> np.ndarray:
    """Pre-train on L_rec, then train on L_rec + lambda_1 L_Q + lambda_2 L_S. Returns each epoch's loss.

    `start` holds a first cluster for each row (-1 for none), which pre-training also teaches the head.
    With `weights` None, the paper's are worked out anew each epoch.
    """
    count, device = len(views[0]), views[0].device
    draws, per_epoch = batches(count, recipe.batch, seed, device), ceil(count / recipe.batch)
    first, second = recipe.epochs_for(count)
    present = torch.stack([view.any(1) for view in views])
    some = torch.randperm(count, generator=torch.Generator().manual_seed(seed))[:_WEIGHT_ROWS].to(device)

    def current_weights() -> Tensor:
        with torch.no_grad():
            return distance_weights(network([view[some] for view in views])) if weights is None else weights

    pair_weights, gamma = current_weights(), 1.0 if start is None else recipe.gamma

    def loss(step: int) -> Tensor:
        rows = next(draws)
        batch, known = [view[rows] for view in views], present[:, rows]
        codes = network(batch, recipe.dropout)
        total, logits = recipe.reconstruction * network.reconstruction_loss(codes, batch), network.head(codes)
        joint = step >= first * per_epoch
        if start is not None and (not joint or recipe.anchoring):
            targets = torch.where(known, start[rows], -1)
            misses = cross_entropy(logits.mT, targets, ignore_index=-1, label_smoothing=0.1, reduction="none")
            total = (
                total + (recipe.anchoring if joint else 1) * (misses.sum(1) / (targets >= 0).sum(1).clamp(min=1)).sum()
            )
        if joint and recipe.contrast:
            q = logits.softmax(-1)
            # A view that lacks a row repeats the others' prediction for it, and learns nothing from it.
            others = (q.detach() * known[..., None]).sum(0) / known.sum(0).clamp(min=1)[:, None]
            total = total + recipe.contrast * label_loss(q.where(known[..., None], others), pair_weights, gamma)
        if joint and recipe.alignment:
            total = total + recipe.alignment * alignment_loss(*relations(codes, recipe.sigma))
        return total

    def after_step(step: int) -> None:
        nonlocal pair_weights
        epoch, rest = divmod(step + 1, per_epoch)
        if not rest:
            if epoch >= first:
                pair_weights = current_weights()
            if after_epoch:
                after_epoch(epoch, first + second)

    history = train(
        network,
        loss,
        steps=(first + second) * per_epoch,
        learning_rate=recipe.learning_rate,
        schedule="constant",
        clip=None,
        seed=seed,
        progress=progress,
        stage=stage,
        curve=f"loss, {stage[0].lower()}{stage[1:]}",
        after_step=after_step,
    )
    return history.reshape(-1, per_epoch).mean(1)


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
    others = (match.exp().sum(-1) - exp(1 / TEMPERATURE)).clamp(min=1e-3)
    return (others.log() - match.diagonal(dim1=1, dim2=2)).mean(1).sum()


def column_contrast(q: Tensor) -> Tensor:
    """(V, V) of l(v, u): cluster j in view v should hold the rows that it holds in view u. q is (V, N, K)."""
    columns = normalize(q, dim=1)
    match = torch.einsum("vnj,unk->vujk", columns, columns) / TEMPERATURE
    across = match.exp().sum(-1)
    within = across.diagonal(dim1=0, dim2=1).T[:, None]
    return ((across + within - exp(1 / TEMPERATURE)).log() - match.diagonal(dim1=2, dim2=3)).mean(-1)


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


@dataclass(frozen=True)
class Recipe:
    start: str
    reduces: bool  # to principal components of the prepared view; otherwise its columns are scaled to [0, 1]
    layers: tuple[int, ...]
    dropout: float
    learning_rate: float
    batch: int
    sigma: float | None  # None follows the spread of the codes
    gamma: float  # the pull toward even clusters, given a start; without one it is the paper's 1
    steps: tuple[int, int] | None  # of pre-training and joint training, unless `epochs` is set
    epochs: tuple[int, int] | None = None
    anchoring: float = 0.0  # how firmly joint training holds to the start
    reconstruction: float = 1.0
    contrast: float = 1.0  # lambda_1
    alignment: float = 1.0  # lambda_2

    def epochs_for(self, rows: int) -> tuple[int, int]:
        """A fixed number of steps, in whole epochs, so time stays flat until each stage is one pass."""
        first, second = self.epochs or (ceil(steps / ceil(rows / self.batch)) for steps in self.steps or ())
        return first, second


RECIPES = {
    "fast": Recipe(
        "spectral",
        True,
        (128, 32),
        dropout=0.5,
        learning_rate=2e-3,
        batch=128,
        sigma=None,
        gamma=0.1,
        steps=(70, 150),
        anchoring=0.1,
    ),
    "paper": Recipe(
        "random",
        False,
        (500, 500, 2000, 512),
        dropout=0,
        learning_rate=3e-4,
        batch=256,
        sigma=1,
        gamma=1,
        steps=None,
        epochs=(200, 200),
    ),
}


class Network(nn.Module):
    def __init__(self, widths: Sequence[int], clusters: int, recipe: Recipe) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(_layers([width, *recipe.layers]) for width in widths)
        self.decoders = nn.ModuleList(_layers([*reversed(recipe.layers), width]) for width in widths)
        self.head = nn.Linear(recipe.layers[-1], clusters)

    def forward(self, views: Sequence[Tensor], noise: float = 0.0) -> Tensor:
        """(V, N, width) codes. `noise` is the share of inputs dropped."""
        return torch.stack([encoder(dropout(x, noise)) for encoder, x in zip(self.encoders, views, strict=True)])

    def reconstruction_loss(self, codes: Tensor, views: Sequence[Tensor]) -> Tensor:
        rebuilt = (decode(z) for decode, z in zip(self.decoders, codes, strict=True))
        return torch.stack([mse_loss(guess, x) for guess, x in zip(rebuilt, views, strict=True)]).sum()

    @torch.no_grad()
    def encode(self, views: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """Each view's codes (V, n, width) and cluster probabilities (V, n, K)."""
        parts = Batcher(_ROWS_AT_ONCE).map(
            lambda rows: self([view[rows.start : rows.stop] for view in views]), range(len(views[0]))
        )
        codes = torch.cat(list(parts), 1)
        return codes.cpu().numpy(), self.head(codes).softmax(-1).cpu().numpy()


def interpolate(codes: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Shepard's mean of `values` over the nearest `known` codes. At a known code it is that code's own value."""
    points, found = torch.tensor(known).float(), []
    lengths, values_at = points.square().sum(1), torch.tensor(values).float()
    for part in torch.tensor(codes).split(1024):
        near = torch.addmm(lengths, part, points.T, alpha=-2).topk(min(_INTERPOLATED, len(points)), largest=False)[1]
        weights = 1 / ((points[near] - part[:, None]).square().sum(-1) + 1e-6 * lengths.mean() + 1e-12)
        found.append((normalize(weights, 1)[..., None] * values_at[near]).sum(1))
    return torch.cat(found).numpy()


def _layers(widths: Sequence[int]) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
