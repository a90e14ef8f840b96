"""The explainers that EnsembleSHAP is set beside. They ask the base classifier anew, and read its probabilities."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cutaway.engine.methods.ensembleshap import Explanation, MaskedInput
from cutaway.engine.methods.ensembleshap.lab.settings import EXPLAINERS
from cutaway.engine.progress import SILENT, Progress

Value = Callable[[np.ndarray], np.ndarray]  # masks -> the probability of the class being explained
_KERNEL_WIDTH = 0.25


def lime(value: Value, d: int, budget: int, random: np.random.Generator) -> np.ndarray:
    """Ribeiro et al.'s text explainer: ridge regression on masks, weighted by their cosine to the whole input."""
    kept = np.r_[d, random.integers(0, d, max(budget - 1, 1))]
    masks = random.permuted(np.arange(d) < kept[:, None], axis=1)
    weights = np.exp(-((1 - np.sqrt(kept / d)) ** 2) / (2 * _KERNEL_WIDTH**2))
    x = masks - np.average(masks, 0, weights)
    return np.linalg.solve(x.T * weights @ x + np.eye(d), x.T * weights @ value(masks))


def shapley(value: Value, d: int, budget: int, random: np.random.Generator) -> np.ndarray:
    """Mean marginal gains over as many random orders as the budget pays for, and at least one."""
    orders = max(1, (budget - 2) // max(1, d - 1))
    places = random.permuted(np.tile(np.arange(d), (orders, 1)), axis=1)
    masks = places[:, None, :] < np.arange(d + 1)[:, None]
    gains = np.diff(value(masks.reshape(-1, d)).reshape(orders, d + 1))
    return np.take_along_axis(gains, places, 1).mean(0)


def leave_one_out(value: Value, d: int, budget: int, random: np.random.Generator) -> np.ndarray:
    values = value(~np.eye(d + 1, d, -1, bool))
    return values[0] - values[1:]


def at_random(value: Value, d: int, budget: int, random: np.random.Generator) -> np.ndarray:
    return random.random(d)


BASELINES = {"lime": lime, "shapley": shapley, "leave_one_out": leave_one_out, "random": at_random}


def run_explainers(
    masked: MaskedInput, explanation: Explanation, random: np.random.Generator, progress: Progress = SILENT
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """Each one's scores toward the verdict at the ensemble's budget, and the distinct inputs that it asked about."""
    y, budget = explanation.votes.verdict, explanation.model_calls

    def value(asked: set[bytes], masks: np.ndarray) -> np.ndarray:
        asked.update(mask.tobytes() for mask in masks)
        return masked.probabilities(masks)[:, y]

    scores, calls = {"ensembleshap": explanation.votes.scores(y)}, {"ensembleshap": budget}
    for name, explain in BASELINES.items():
        progress.stage(EXPLAINERS[name])
        asked: set[bytes] = set()
        scores[name] = explain(partial(value, asked), len(masked.features), budget, random)
        calls[name] = len(asked)
    return scores, calls


def ranking(scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Positions from the highest score down. Ties fall at random, so that no position is favoured."""
    return np.lexsort((random.random(len(scores)), -np.nan_to_num(scores, nan=-np.inf)))
