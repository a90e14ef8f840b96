"""An autoencoder per view, one head for all, and their training."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, mse_loss

from cutaway.engine.methods.rav import losses
from cutaway.engine.methods.rav.recipes import Recipe
from cutaway.engine.models.batching import Batcher
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import batches, train

_ROWS_AT_ONCE = 4096
_WEIGHT_ROWS = 256


class Network(nn.Module):
    def __init__(self, widths: Sequence[int], clusters: int, recipe: Recipe) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(_layers([width, *recipe.layers]) for width in widths)
        self.decoders = nn.ModuleList(_layers([*reversed(recipe.layers), width]) for width in widths)
        self.head = nn.Linear(recipe.layers[-1], clusters)

    def forward(self, views: Sequence[Tensor], noise: float = 0.0) -> Tensor:
        """(V, N, width) codes. `noise` is the share of inputs dropped."""
        return torch.stack([encode(dropout(x, noise)) for encode, x in zip(self.encoders, views, strict=True)])

    def reconstruction_loss(self, codes: Tensor, views: Sequence[Tensor]) -> Tensor:
        rebuilt = (decode(z) for decode, z in zip(self.decoders, codes, strict=True))
        return torch.stack([mse_loss(guess, x) for guess, x in zip(rebuilt, views, strict=True)]).sum()

    @torch.no_grad()
    def describe(self, views: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """Each view's codes (V, n, width) and cluster probabilities (V, n, K)."""
        parts = Batcher(_ROWS_AT_ONCE).map(
            lambda rows: self([view[rows.start : rows.stop] for view in views]), range(len(views[0]))
        )
        codes = torch.cat(list(parts), 1)
        return codes.cpu().numpy(), self.head(codes).softmax(-1).cpu().numpy()


def fit_network(
    network: Network,
    views: Sequence[Tensor],
    start: Tensor | None,
    weights: Tensor | None,
    recipe: Recipe,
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
            return losses.distance_weights(network([view[some] for view in views])) if weights is None else weights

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
            # A view that lacks a row repeats the others' opinion of it, and learns nothing from it.
            others = (q.detach() * known[..., None]).sum(0) / known.sum(0).clamp(min=1)[:, None]
            total = total + recipe.contrast * losses.label_loss(q.where(known[..., None], others), pair_weights, gamma)
        if joint and recipe.alignment:
            total = total + recipe.alignment * losses.alignment_loss(*losses.relations(codes, recipe.sigma))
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


def _layers(widths: Sequence[int]) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
