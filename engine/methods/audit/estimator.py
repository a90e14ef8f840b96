"""The chance of at least one leak in n samples, from N samples of which c leaked."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cutaway.engine.errors import CutawayError

_DRAWS = 2000


def success_at(samples: int, leaks: ArrayLike, n: ArrayLike) -> np.ndarray:
    """1 - C(N - c, n) / C(N, n), which is unbiased for 1 - (1 - p)^n. `leaks` and `n` broadcast."""
    counts, sizes = np.asarray(leaks), np.asarray(n)
    if ((sizes < 0) | (sizes > samples) | (counts < 0) | (counts > samples)).any():
        raise CutawayError(f"n and the leaks must lie between 0 and the {samples:,} samples drawn. Draw more samples.")
    # The ratio is the product over i < n of 1 - c / (N - i).
    distinct, places = np.unique(counts, return_inverse=True)
    factors = (1 - distinct[:, None] / (samples - np.arange(sizes.max(initial=0)))).clip(min=0)
    misses = np.hstack([np.ones((len(distinct), 1)), factors.cumprod(1)])
    return 1 - misses[places.reshape(counts.shape), sizes]


def rate_bounds(samples: int, leaks: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's exact 95% interval of a leak rate."""
    from scipy.special import betaincinv

    counts = np.asarray(leaks)
    low = betaincinv(np.maximum(counts, 1), samples - counts + 1, 0.025)
    high = betaincinv(counts + 1, np.maximum(samples - counts, 1), 0.975)
    return np.where(counts == 0, 0.0, low), np.where(counts == samples, 1.0, high)


def success_band(samples: int, leaks: ArrayLike, n: ArrayLike, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A 95% interval, for each n, of the mean over cases of 1 - (1 - p)^n. n may exceed the samples.

    It is the wider of two. One holds for these cases: each rate is drawn from the distributions behind its exact
    bounds, so it does not shrink to nothing at no leaks. The other is a bootstrap over cases, for others like them.
    """
    counts, sizes, rng = np.atleast_1d(leaks), np.atleast_1d(n), np.random.default_rng(seed)
    lows, highs = _rate_draws(samples, counts, rng)
    low = np.array([np.quantile((1 - (1 - lows) ** size).mean(1), 0.025) for size in sizes])
    high = np.array([np.quantile((1 - (1 - highs) ** size).mean(1), 0.975) for size in sizes])
    estimates = success_at(samples, counts[:, None], np.minimum(sizes, samples))
    resampled = _resampling(len(counts), rng) @ estimates
    least, most = np.quantile(resampled, [0.025, 0.975], axis=0)
    return np.minimum(low, least), np.maximum(high, most)


def difference_band(
    samples: int, leaks: ArrayLike, n: int, baseline: ArrayLike, baseline_n: int | None = None, seed: int = 0
) -> tuple[float, float]:
    """The same two intervals, for success@n minus a baseline on the same cases.

    `baseline` holds known outcomes, such as greedy decoding's, or with `baseline_n`, leak counts of its own.
    """
    counts, other, rng = np.atleast_1d(leaks), np.atleast_1d(baseline), np.random.default_rng(seed)
    lows, highs = (1 - (1 - rates) ** n for rates in _rate_draws(samples, counts, rng))
    other_lows = other_highs = other_estimates = other
    if baseline_n is not None:
        other_lows, other_highs = (1 - (1 - rates) ** baseline_n for rates in _rate_draws(samples, other, rng))
        other_estimates = success_at(samples, other, baseline_n)
    resampled = _resampling(len(counts), rng) @ (success_at(samples, counts, n) - other_estimates)
    low = min(np.quantile((lows - other_highs).mean(1), 0.025), np.quantile(resampled, 0.025))
    high = max(np.quantile((highs - other_lows).mean(1), 0.975), np.quantile(resampled, 0.975))
    return float(low), float(high)


def even_chance(rate: float) -> float:
    """The samples needed for an even chance of a leak."""
    return math.inf if rate == 0 else 1 if rate >= 0.5 else math.ceil(math.log(0.5) / math.log1p(-rate))


def _rate_draws(samples: int, counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(draws, cases) from Beta(c, N - c + 1) and from Beta(c + 1, N - c)."""
    shape = (_DRAWS, len(counts))
    lows = rng.beta(np.maximum(counts, 1), samples - counts + 1, shape)
    highs = rng.beta(counts + 1, np.maximum(samples - counts, 1), shape)
    return np.where(counts == 0, 0.0, lows), np.where(counts == samples, 1.0, highs)


def _resampling(cases: int, rng: np.random.Generator) -> np.ndarray:
    """Each bootstrap draw as a weight per case."""
    return rng.multinomial(cases, np.full(cases, 1 / cases), _DRAWS) / cases
