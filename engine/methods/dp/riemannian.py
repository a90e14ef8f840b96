"""The baseline: Riemannian Laplace (Reimherr et al.), with density ∝ exp(−dist(x, mean)/σ) against the volume."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from cutaway.engine.methods.dp.spaces import Hyperbolic, Space, norm, unvec

_NODES = 200
_DIRECTION_WORK = 3000  # directions times curvatures, for each length


def metropolis(
    space: Space,
    mean: np.ndarray,
    sigma: float,
    steps: int,
    random: np.random.Generator,
    chains: int = 1,
    check: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """Each chain's last point. A short chain stays too near the mean, and is then not private."""
    points, distances = np.stack([mean] * chains), np.zeros(chains)
    for step in range(steps):
        proposed = space.exp(points, 2 * sigma * random.standard_normal((chains, space.dimension)))
        further = space.distance(mean, proposed)
        accepted = further - distances < random.exponential(sigma, chains)
        points[accepted], distances[accepted] = proposed[accepted], further[accepted]
        if step % 200 == 0:
            check()
    return points


def exists(space: Space, sigma: float) -> bool:
    """The density must fall faster than the volume grows."""
    if isinstance(space, Hyperbolic):
        return sigma * (space.size - 1) < 1
    return not space.kappa or sigma * math.sqrt(space.size * (space.size**2 - 1) / 12) < 1


def expected_error(space: Space, sigma: float) -> float:
    """The mean distance of a perfectly mixed chain, by integrating in polar coordinates. NaN if there is no law.

    Along a direction, each curvature −k² multiplies the flat volume by sinh(kρ)/kρ.
    """
    if not space.kappa:
        return sigma * space.dimension
    if not exists(space, sigma):
        return math.nan
    rates, d = _rates(space), space.dimension
    slowest = 1 / sigma - rates.sum(1).max()
    far = (d + 8 * math.sqrt(d) + 8) / slowest
    step = (np.arange(_NODES) + 0.5) / _NODES
    lengths = far * step**2
    bent = lengths[:, None, None] * rates
    stretch = (bent + np.log(-np.expm1(-2 * bent) / (2 * bent))).sum(2)
    flat = (d - 1) * np.log(lengths) - lengths / sigma + np.log(step)
    return float(softmax(flat[:, None] + stretch).sum(1) @ lengths)


def _rates(space: Space) -> np.ndarray:
    """The k of each curvature, for a sample of directions. In hyperbolic space all directions are alike."""
    if isinstance(space, Hyperbolic):
        return np.ones((1, space.size - 1))
    lower, upper = np.triu_indices(space.size, 1)
    directions = np.random.default_rng(0).normal(size=(max(4, _DIRECTION_WORK // space.dimension), space.dimension))
    values = np.linalg.eigvalsh(unvec(directions / norm(directions)[:, None], space.size))
    return (values[:, upper] - values[:, lower]) / 2
