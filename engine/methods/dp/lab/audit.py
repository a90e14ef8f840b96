"""`dp.audit`: a lower bound on the privacy loss, from releases alone. It can refute a guarantee, never prove it."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.dp.lab.exploration import NOT_PRIVATE
from cutaway.engine.methods.dp.lab.guarantees import Guarantee
from cutaway.engine.methods.dp.lab.mechanism import Entropy, Mechanism, frechet_mean, uniform
from cutaway.engine.methods.dp.lab.settings import AuditSettings
from cutaway.engine.methods.dp.spaces import SPACES, norm
from cutaway.engine.progress import Progress

CONFIDENCE = 0.999  # a tight guarantee would fail up to one audit in twenty at the usual 95%
_OUTLIER = 2.0  # the odd row's distance, in radii
_AT_ONCE = 10_000
_MOST_RADIUS = 5.0


def audit(settings: AuditSettings, progress: Progress) -> Output:
    """The two data sets have every row at the centre but one, which lies far out on one side or on the other."""
    space, guarantee = SPACES[settings.metric](settings.size), Guarantee.of(dict(settings))
    if settings.fault == "per-coordinate" and not guarantee.is_laplace:
        raise CutawayError("Gaussian noise is rightly drawn per coordinate. Plant that fault with epsilon alone.")
    if settings.radius > _MOST_RADIUS:
        raise CutawayError(f"The audit takes a radius of at most {_MOST_RADIUS:g}, to keep its odd row within float64.")
    mechanism = Mechanism(space, guarantee, settings.radius, settings.rows, np.zeros(space.dimension))
    direction, entropy = np.full(space.dimension, space.dimension**-0.5), np.random.default_rng(settings.seed).bytes
    means = [_mean_with(side * _OUTLIER * settings.radius * direction, mechanism, settings.fault) for side in (-1, 1)]

    scores = np.empty((2, settings.releases))
    for start in range(0, settings.releases, _AT_ONCE):
        progress.stage("Releasing from both data sets", start, settings.releases)
        for side, mean in enumerate(means):
            noise = _noise(mechanism, entropy, min(_AT_ONCE, settings.releases - start), settings.fault)
            published = space.exp(space.origin, mechanism.wrap(mean, noise))
            scores[side, start : start + _AT_ONCE] = _score(
                space.log(space.origin, published), means, guarantee, settings.fault
            )

    found, false_rate, true_rate = lower_bound(scores, guarantee)
    rates = np.unique(np.concatenate([np.geomspace(10 / settings.releases, 1, 60), np.linspace(0.02, 1, 50)]))
    false_rates, true_rates = _passing(scores, np.quantile(scores[0], 1 - rates)) / settings.releases
    curve = {"false_positive_rate": false_rates, "true_positive_rate": true_rates}
    return Output(
        metrics={
            "stated": guarantee.loss,
            "lower_bound": found,
            "violated": int(found > guarantee.loss),
            "false_positive_rate": false_rate,
            "true_positive_rate": true_rate,
        },
        tables={"roc": pd.DataFrame(curve | {"limit": guarantee.most_power(false_rates)})},
        details={"private": False, "guarantee": str(guarantee), "symbol": guarantee.symbol},
        warnings=[NOT_PRIVATE],
    )


def lower_bound(scores: np.ndarray, guarantee: Guarantee) -> tuple[float, float, float]:
    """The loss that the scores prove, and the test's two rates. One half picks the threshold; the other tests it."""
    picking, testing = np.array_split(scores, 2, axis=1)
    thresholds = np.quantile(picking[0], 1 - np.geomspace(1 / picking.shape[1], 0.9, 200))
    best = _proved(_passing(picking, thresholds), picking.shape[1], guarantee).argmax()
    passed, trials = _passing(testing, thresholds[[best]]), testing.shape[1]
    return guarantee.loss_at(float(_proved(passed, trials, guarantee)[0])), passed[0, 0] / trials, passed[1, 0] / trials


def _proved(passed: np.ndarray, trials: int, guarantee: Guarantee) -> np.ndarray:
    """The least Δ/σ that Clopper–Pearson bounds on the two rates allow.

    For pure DP that holds of any mechanism. The other guarantees are read off the Gaussian curve, since a direct test
    of (ε, δ) needs events as rare as δ, and misses halved noise.
    """

    def least(hits: np.ndarray) -> np.ndarray:
        return np.where(hits > 0, betaincinv(hits.clip(1), trials - hits + 1, (1 - CONFIDENCE) / 2), 0.0)

    false, true = 1 - least(trials - passed[0]), least(passed[1])
    true = np.maximum(true, false)
    if guarantee.is_laplace:
        return np.log(true / false)
    return ndtri(true.clip(max=1 - 1e-15)) - ndtri(false.clip(max=1 - 1e-15))


def _passing(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.stack([len(side) - np.searchsorted(np.sort(side), thresholds) for side in scores])


def _mean_with(odd_row: np.ndarray, mechanism: Mechanism, fault: str) -> np.ndarray:
    offsets = np.vstack([np.zeros((mechanism.rows - 1, len(odd_row))), odd_row])
    if fault == "no-clipping":
        return frechet_mean(mechanism.space, offsets, 1e-5)
    return mechanism.mean(offsets)


def _noise(mechanism: Mechanism, entropy: Entropy, count: int, fault: str) -> np.ndarray:
    if fault == "per-coordinate":
        first, second = np.log(uniform(entropy, (2, count, mechanism.space.dimension)))
        return mechanism.sigma * (first - second)
    return mechanism.noise(entropy, count) * (0.5 if fault == "half-noise" else 1)


def _score(released: np.ndarray, means: list[np.ndarray], guarantee: Guarantee, fault: str) -> np.ndarray:
    """The log-likelihood ratio, up to its scale: the auditor knows the mechanism, with its fault."""
    if not guarantee.is_laplace:
        return released @ (means[1] - means[0])
    length = (lambda v: np.abs(v).sum(1)) if fault == "per-coordinate" else norm
    return length(released - means[0]) - length(released - means[1])
