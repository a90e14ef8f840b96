"""The exponential-wrapped mechanism: Exp_p(Log_p(mean) + noise). Points are offsets from the public centre."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.dp.lab.guarantees import Guarantee
from cutaway.engine.methods.dp.spaces import Space, clipped, norm

Entropy = Callable[[int], bytes]  # so that the audit tests the very code that a release runs
SYSTEM_ENTROPY: Entropy = os.urandom
_MOST_ITERATIONS = 2000


@dataclass(frozen=True)
class Mechanism:
    """Every field is public. Neighbouring data sets differ by replacing one person's rows."""

    space: Space
    guarantee: Guarantee
    radius: float
    rows: int
    footpoint: np.ndarray
    rows_per_person: int = 1

    @property
    def tolerance(self) -> float:
        """How near the solver comes to the true mean. Rounding grows with the ball, and a flat mean is exact."""
        return max(1e-9, 1e-14 * math.exp(2 * self.radius)) if self.space.kappa else 0.0

    @property
    def sensitivity(self) -> float:
        """Δ = 2r/n, and the solver's error on either data set."""
        return 2 * self.radius * min(self.rows_per_person / self.rows, 1) + 2 * self.tolerance

    @property
    def sigma(self) -> float:
        return self.sensitivity / self.guarantee.signal

    @property
    def noise_length(self) -> float:
        return self.guarantee.expected_norm(self.sigma, self.space.dimension)

    def mean(self, offsets: np.ndarray) -> np.ndarray:
        """The Fréchet mean of the rows, once they are clipped into the ball. It is not private."""
        return frechet_mean(self.space, clipped(offsets, self.radius), self.tolerance)

    def noise(self, entropy: Entropy, count: int) -> np.ndarray:
        """Gaussian, or Laplace with density ∝ exp(−‖u‖/σ): an even direction, and a Gamma(d, σ) length."""
        shape = (count, self.space.dimension)
        normal = ndtri(uniform(entropy, shape))
        if not self.guarantee.is_laplace:
            return self.sigma * normal
        return normal * (-self.sigma * np.log(uniform(entropy, shape)).sum(1) / norm(normal))[:, None]

    def wrap(self, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Releases, clipped into the ball. That costs no privacy, and keeps any noise within float64."""
        tangent = self.space.log_between(self.footpoint, mean) + noise
        if self.space.kappa and self.footpoint.any():  # the smallest ball about the footpoint that holds the public one
            tangent = clipped(tangent, self.radius + float(norm(self.footpoint)))
        return clipped(self.space.exp_from(self.footpoint, tangent), self.radius)


def frechet_mean(space: Space, offsets: np.ndarray, tolerance: float) -> np.ndarray:
    """Gradient descent on the mean squared distance. It is 1-strongly convex, so the error is at most ‖gradient‖."""
    if not space.kappa:
        return offsets.mean(0)
    points = space.exp(space.origin, offsets)
    mean = space.exp(space.origin, offsets.mean(0))
    for _ in range(_MOST_ITERATIONS):
        logs = space.log(mean, points)
        gradient = logs.mean(0)
        if norm(gradient) <= tolerance:
            return space.log(space.origin, mean)
        reach = space.kappa * (norm(logs) + norm(gradient))
        curvature = (reach / np.tanh(reach)).mean()  # bounds the Hessian all along the step
        mean = space.exp(mean, 2 / (1 + curvature) * gradient)
    raise CutawayError("The mean did not converge, so nothing was released. Use a smaller radius, or a flat metric.")


def uniform(entropy: Entropy, shape: tuple[int, ...]) -> np.ndarray:
    """Strictly between 0 and 1, from 52 random bits each."""
    return ((np.frombuffer(entropy(8 * math.prod(shape)), "<u8") >> 12).reshape(shape) + 0.5) / 2**52
