"""The measures on distributions."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr


def js_divergence(p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """Jensen-Shannon divergence in nats, along the last axis: 0 for equal distributions, ln 2 for disjoint ones."""
    middle = np.add(p, q) / 2
    return (rel_entr(p, middle) + rel_entr(q, middle)).sum(-1) / 2


def expected_yield(chances: ArrayLike, draws: int) -> np.ndarray:
    """How many distinct valid outputs `draws` samples hold on average, given each valid output's chance."""
    return (1 - (1 - np.asarray(chances)) ** draws).sum(-1)
