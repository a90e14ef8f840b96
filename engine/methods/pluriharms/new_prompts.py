"""A crowd's opinion of prompts that nobody has rated, from their features and their text."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from cutaway.engine.methods.pluriharms.forecast import Crowd, item_means
from cutaway.engine.methods.pluriharms.ratings import mean_of

_TEXT_COMPONENTS = 128
_MOST_COVARYING = 300
_EVIDENCE_STEPS = 20


def text_block(embeddings: np.ndarray) -> np.ndarray:
    """The leading principal components. An empty text gets the mean."""
    centred = np.nan_to_num(embeddings - mean_of(embeddings, 0, 0))
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:_TEXT_COMPONENTS].T


def crowd_for_new_prompts(values: np.ndarray, features: np.ndarray, text: np.ndarray) -> Crowd:
    """`values` is NaN for every test item. `features` and `text` have a row per item, and may have no columns."""
    rated = np.isfinite(values).any(0)
    means = item_means(values)
    if rated.sum() < 3:
        return Crowd(means, np.ones((len(means), 1)), 1.0)
    relevant = features * _relevance(features[rated], means[rated])
    blocks = [_unit(block) for block in (relevant, features, text) if block.any()]
    unseen = bayesian_ridge(blocks, means, rated)
    consensus = np.where(rated, means, unseen)
    # People differ in their level, in how far they follow the consensus, and in what they mind.
    parts = [np.ones((len(means), 1)), (consensus - consensus[rated].mean())[:, None], *blocks]
    weights, noise = _covariance_weights(values - consensus, parts, np.flatnonzero(rated)[:_MOST_COVARYING])
    basis = np.hstack([part * np.sqrt(weight) for part, weight in zip(parts, weights, strict=True)])
    return Crowd(consensus, basis[:, basis.any(0)], noise).calibrated(values, unseen)


def bayesian_ridge(blocks: Sequence[np.ndarray], y: np.ndarray, rated: np.ndarray) -> np.ndarray:
    """A prediction for every item, leaving each rated one out of its own.

    Each block of columns has its own penalty, set by MacKay's updates to maximise the evidence.
    """
    centre = y[rated].mean()
    target = y[rated] - centre
    if not blocks or target.var() < 1e-12:
        return np.full(len(y), centre)
    x = np.hstack(list(blocks))
    x = x - x[rated].mean(0)
    block = np.repeat(np.arange(len(blocks)), [each.shape[1] for each in blocks])
    seen, floor = x[rated], 1e-4 * target.var()
    gram, scales, noise = seen.T @ seen, np.full(len(blocks), target.var() / len(blocks)), target.var() / 2
    for _ in range(_EVIDENCE_STEPS):
        inverse = np.linalg.inv(gram + np.diag(noise / scales[block]))
        weights = inverse @ (seen.T @ target)
        determined = np.bincount(block, (inverse * gram).sum(1))
        scales = np.maximum(np.bincount(block, weights**2) / np.maximum(determined, 1e-9), floor)
        noise = max(((target - seen @ weights) ** 2).sum() / max(len(target) - 1 - determined.sum(), 1), 100 * floor)
    predicted = x @ weights
    leverage = np.minimum((seen @ inverse * seen).sum(1) + 1 / len(target), 0.999)
    predicted[rated] = target - (target - predicted[rated]) / (1 - leverage)
    return centre + predicted


def _relevance(features: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each feature's squared correlation with the consensus, so that a few strong ones are not drowned by the rest."""
    spread = features.std(0) * y.std()
    return ((features - features.mean(0)).T @ (y - y.mean()) / len(y) / np.where(spread > 1e-12, spread, np.inf)) ** 2


def _covariance_weights(
    deviations: np.ndarray, parts: Sequence[np.ndarray], items: np.ndarray
) -> tuple[np.ndarray, float]:
    """The mix of the parts' kernels that best matches how one person's deviations on two items go together."""
    present, filled = np.isfinite(deviations[:, items]).astype(float), np.nan_to_num(deviations[:, items])
    pairs = np.triu_indices(len(items), 1)
    root = np.sqrt((present.T @ present)[pairs])
    kernels = [part[items] @ part[items].T for part in parts]
    design = np.column_stack([kernel[pairs] * root for kernel in kernels])
    weights = nnls(design, (filled.T @ filled)[pairs] / np.maximum(root, 1))[0]
    total = max(float(mean_of(deviations**2, empty=0)), 1e-3)
    return weights, max(total - weights @ [np.diag(kernel).mean() for kernel in kernels], total / 4)


def _unit(block: np.ndarray) -> np.ndarray:
    return block / np.sqrt((block**2).sum(1).mean())
