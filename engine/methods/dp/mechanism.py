"""The exponential-wrapped mechanism: Exp_p(Log_p(mean) + noise)."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

from cutaway.engine.errors import InputError
from cutaway.engine.methods.dp.accounting import Guarantee, Ledger
from cutaway.engine.methods.dp.spaces import Chart, Space
from cutaway.engine.progress import SILENT, Progress

Entropy = Callable[[int], bytes]  # so that the audit tests the very code that a release runs


@dataclass(frozen=True)
class Release:
    """Only `value` depends on the rows' values, so all of it may be published. Points are written as the data was."""

    value: np.ndarray
    centre: np.ndarray
    footpoint: np.ndarray
    mechanism: "Mechanism"  # with the guarantee, the sensitivity and the noise's scale
    warnings: list[str]


def private_mean(
    points: Any,
    *,
    radius: float,
    epsilon: float | None = None,
    delta: float | None = None,
    mu: float | None = None,
    order: float | None = None,
    metric: Literal["log-euclidean", "affine-invariant", "log-cholesky", "hyperbolic"] = "log-euclidean",
    centre: Any = None,
    scale: float = 1.0,
    footpoint: Any = None,
    coordinates: Literal["poincare", "hyperboloid"] = "poincare",
    rows_per_person: int = 1,
    ledger: Ledger | None = None,
    budget: float | None = None,
    name: str = "the data",
    progress: Progress = SILENT,
) -> Release:
    """Release the Fréchet mean of n×d×d positive definite matrices, or of hyperbolic points, with differential privacy.

    The noise comes from the operating system and has no seed. Choose the radius, centre, scale and footpoint without
    looking at the data. An error names the row at fault and spends nothing, so show it only to whoever holds the data.

    Args:
        radius: Rows are clipped into the ball of this radius about the centre.
        epsilon, delta, mu, order: The guarantee. `epsilon` alone is pure DP, with `delta` approximate DP and with
            `order` Rényi DP. `mu` alone is Gaussian DP.
        centre: One point, written as a row is. None is the origin, or the identity times `scale`.
        footpoint: Where the noise is drawn. None is the centre.
        coordinates: Of hyperbolic points: in the unit ball, or on the hyperboloid with time first.
        rows_per_person: The most rows that one person can have.
        ledger: The release is entered in it before it is drawn, and refused past its budget.
        budget: A total ε for the ledger to keep from now on.
        name: What errors call the points.
    """
    guarantee = Guarantee(epsilon, delta, mu, order)
    if not (isinstance(rows_per_person, Integral) and rows_per_person >= 1):
        raise InputError(f"rows_per_person cannot be {rows_per_person!r}. Give a whole number from 1.")
    if budget is not None and ledger is None:
        raise InputError("A budget needs a ledger to keep it. Pass ledger=Ledger(name) too.")
    chart, offsets = Chart.of(points, name, metric=metric, centre=centre, scale=scale, coordinates=coordinates)
    space = chart.space
    space.require_radius(radius)
    footpoint = chart.centre if footpoint is None else chart.read(footpoint, "footpoint")
    shift = np.zeros(space.dimension) if footpoint is chart.centre else space.log(chart.centre, footpoint)
    if (distance := space.norm(shift)) > radius * (1 + 1e-9):
        raise InputError(f"The footpoint is {distance:.3g} from the centre, outside the public ball. Move it in.")
    mechanism = Mechanism(space, guarantee, radius, len(offsets), shift, rows_per_person)
    progress.stage("Finding the mean")
    mean = mechanism.mean(offsets)

    progress.stage("Releasing")  # the last chance to cancel: from here on the budget is spent
    if ledger is not None:
        if budget is not None:
            ledger.set_budget(budget)
        ledger.spend(guarantee)
    released = mechanism.wrap(mean, mechanism.noise(os.urandom, 1))[0]
    value, centre, footpoint = map(chart.write, (space.exp(chart.centre, released), chart.centre, footpoint))
    return Release(value, centre, footpoint, mechanism, _warnings(mechanism, float(space.norm(released))))


@dataclass(frozen=True)
class Mechanism:
    """The steps of a release, on offsets from the public centre. Every field is public.

    Neighbouring data sets differ by replacing one person's rows.
    """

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
        return self.space.mean(Space.clip(offsets, self.radius), self.tolerance)

    def noise(self, entropy: Entropy, count: int) -> np.ndarray:
        """Gaussian, or Laplace with density ∝ exp(−‖u‖/σ): an even direction, and a Gamma(d, σ) length."""
        shape = (count, self.space.dimension)
        normal = ndtri(self.uniform(entropy, shape))
        if not self.guarantee.is_laplace:
            return self.sigma * normal
        return normal * (-self.sigma * np.log(self.uniform(entropy, shape)).sum(1) / Space.norm(normal))[:, None]

    def wrap(self, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Releases, clipped into the ball. That costs no privacy, and keeps any noise within float64."""
        tangent = self.space.log_between(self.footpoint, mean) + noise
        if self.space.kappa and self.footpoint.any():  # the smallest ball about the footpoint that holds the public one
            tangent = Space.clip(tangent, self.radius + float(Space.norm(self.footpoint)))
        return Space.clip(self.space.exp_from(self.footpoint, tangent), self.radius)

    @staticmethod
    def uniform(entropy: Entropy, shape: tuple[int, ...]) -> np.ndarray:
        """Strictly between 0 and 1, from 52 random bits each."""
        return ((np.frombuffer(entropy(8 * math.prod(shape)), "<u8") >> 12).reshape(shape) + 0.5) / 2**52


def _warnings(mechanism: Mechanism, from_centre: float) -> list[str]:
    """Drawn from public settings and the released value alone."""
    if mechanism.noise_length > mechanism.radius:
        return ["The noise is longer than the radius, so this release says little. It needs more rows or more budget."]
    if from_centre > 0.95 * mechanism.radius:
        return [
            "The release lies at the edge of the public ball, so most rows may have been clipped. "
            "If the data is in other units, give a public scale or centre."
        ]
    return []
