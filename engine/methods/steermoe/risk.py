"""The risk difference of each expert between the two sides of pairs.

`counts` is [pairs, 2, layers, experts]: the span tokens that each expert took, wanted side first.
`tokens` is [pairs, 2]: the length of each span.
"""

import numpy as np
from scipy.special import stdtrit


def rates(counts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """A / N for each side, pooled over pairs: [2, layers, experts]."""
    return counts.sum(0) / tokens.sum(0)[:, None, None]


def risk_difference(counts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """D = A1 / N1 − A2 / N2."""
    wanted, opposite = rates(counts, tokens)
    return wanted - opposite


def half_width(counts: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Of D's 95% interval, by the delta method over whole pairs, since the tokens of one text move together."""
    pairs = len(counts)
    if pairs < 2:
        return np.full(counts.shape[2:], np.nan)
    influence = (counts - rates(counts, tokens) * tokens[..., None, None]) / tokens.mean(0)[:, None, None]
    return stdtrit(pairs - 1, 0.975) * (influence[:, 0] - influence[:, 1]).std(0, ddof=1) / np.sqrt(pairs)


def split_half_correlation(counts: np.ndarray, tokens: np.ndarray) -> float | None:
    """How well D from the even pairs agrees with D from the odd ones. None if either half shows nothing."""
    if len(counts) < 2:
        return None
    even, odd = (risk_difference(counts[half::2], tokens[half::2]).ravel() for half in (0, 1))
    return float(np.corrcoef(even, odd)[0, 1]) if even.any() and odd.any() else None
