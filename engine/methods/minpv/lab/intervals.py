"""A 95% interval for a divergence that was estimated as the mean of held-out log-ratios."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cutaway.engine.stats import Interval, mean_interval

_PRIOR_PRECISION = np.array([1 / 0.3**2, 1.0])  # of the slope and the offset, which sets that never overlap leave open


def divergence_interval(
    on_numerator: np.ndarray, on_denominator: np.ndarray, groups: np.ndarray, by_fold: Sequence[np.ndarray] = ()
) -> Interval:
    """The mean's own interval, stretched to hold that of the recalibrated log-ratios.

    A network's log-ratios are often too flat or shifted, which no number of rows reveals. A logistic regression of
    each row's set on its log-ratio measures both: the true ratios have a slope of 1 and an offset of 0.

    `by_fold` has each fold's log-ratios of the same rows. Noise in the networks only ever hides some of the divergence,
    so their disagreement, taken as a jackknife, raises the upper bound.
    """
    mean, sizes = on_numerator.mean(), np.bincount(groups)
    # Copies of a row are one draw, so the interval is over each group's pull on the mean.
    own = mean_interval(mean + np.bincount(groups, on_numerator - mean) / sizes.mean())
    counts = np.array([len(sizes), len(on_denominator)])
    ratios = np.r_[on_numerator, on_denominator]
    inputs, is_numerator = np.column_stack([ratios, np.ones_like(ratios)]), np.arange(len(ratios)) < len(groups)
    weights, base = np.r_[1 / sizes[groups], np.ones(counts[1])], ratios + np.log(counts[0] / counts[1])

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        odds, pull = base + inputs @ change, _PRIOR_PRECISION * change
        value = weights @ (np.logaddexp(0, odds) - is_numerator * odds) + pull @ change / 2
        return value, inputs.T @ (weights * (expit(odds) - is_numerator)) + pull

    change = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B").x
    chance, at_mean = expit(base + inputs @ change), np.array([mean, 1.0])
    information = inputs.T @ (inputs * (weights * chance * (1 - chance))[:, None]) + np.diag(_PRIOR_PRECISION)
    # The sets' sizes are fixed, so their share of the offset's variance goes (Prentice and Pyke, 1979).
    of_fit = max(at_mean @ np.linalg.solve(information, at_mean) - (1 / counts).sum(), 0)
    centre, half = mean + at_mean @ change, np.hypot(1.96 * np.sqrt(of_fit), (1 + change[0]) * (own.high - own.value))
    hidden = (len(by_fold) - 1) * np.var(by_fold, axis=0, ddof=1).mean() if by_fold else 0
    return Interval(own.value, min(own.low, float(centre - half)), float(max(own.high, centre + half) + hidden))
