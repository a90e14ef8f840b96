"""The exponential-wrapped mechanism: Exp_p(Log_p(mean) + noise), with the sum made exactly on a public grid."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy.special import gammaincinv

from cutaway.engine.errors import InputError
from cutaway.engine.methods.dp.accounting import Guarantee, Ledger
from cutaway.engine.methods.dp.sampling import Entropy, rounded_noise
from cutaway.engine.methods.dp.spaces import Chart, Space
from cutaway.engine.progress import SILENT, Progress

_ROUNDOFF = 2.0**-53  # of float64
_GRID_BITS = 24  # the grid is this much finer than the noise, and than the sensitivity of one coordinate
_MARGIN = 1 + 2.0**-20  # on the noise's scale, for the rounding in its own calibration
_integers = np.frompyfunc(int, 1, 1)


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
        budget: A total ε for the ledger to keep from now on, unless it has a lower one.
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
    warnings = []
    if ledger is not None:
        if budget is not None and (kept := ledger.lower_budget(budget)) < budget:
            warnings.append(f"The ledger keeps its budget of {kept:g}, since a release never raises one.")
        ledger.spend(guarantee)
    released = mechanism.wrap(mechanism.perturb(mean, mechanism.noise(os.urandom, 1)))[0]
    value, centre, footpoint = map(chart.write, (space.exp(chart.centre, released), chart.centre, footpoint))
    return Release(value, centre, footpoint, mechanism, warnings + _warnings(mechanism, float(space.norm(released))))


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
        """How far `tangent(mean(rows))` can be from its exact value. Rounding grows with a curved ball."""
        flat = (self.space.dimension + 16) * _ROUNDOFF * self.radius
        return flat + (max(1e-9, 1e-14 * math.exp(2 * self.radius)) if self.space.kappa else 0.0)

    @cached_property
    def grid(self) -> float:
        """The spacing of the points that can be released. Dividing by a power of two is exact."""
        finest = self._exact_sensitivity / max(math.sqrt(self.space.dimension), self.guarantee.signal)
        return math.ldexp(1, math.frexp(finest)[1] - 1 - _GRID_BITS)

    @property
    def sensitivity(self) -> float:
        """Δ = 2r/n, and on either data set the mean's error and its rounding to the grid."""
        return self._exact_sensitivity + 2 * self.tolerance + math.sqrt(self.space.dimension) * self.grid

    @property
    def _exact_sensitivity(self) -> float:
        return 2 * self.radius * min(self.rows_per_person / self.rows, 1)

    @cached_property
    def sigma(self) -> float:
        """The noise's scale, which is a whole number of the grid's steps."""
        return math.ceil(_MARGIN * self.sensitivity / self.guarantee.signal / self.grid) * self.grid

    @property
    def noise_length(self) -> float:
        return self.guarantee.expected_norm(self.sigma, self.space.dimension)

    @property
    def error_bound(self) -> float:
        """With a chance of 95% or more, the mean of the clipped rows lies within this distance of the release."""
        d, reach = self.space.dimension, self.space.kappa * (self.radius + float(Space.norm(self.footpoint)))
        length = gammaincinv(d, 0.95) if self.guarantee.is_laplace else math.sqrt(2 * gammaincinv(d / 2, 0.95))
        stretch = math.sinh(reach) / reach if reach else 1.0  # the most by which Exp lengthens a step in the ball
        return min(stretch * self.sigma * float(length), 2 * self.radius)

    def mean(self, offsets: np.ndarray) -> np.ndarray:
        """The Fréchet mean of the rows, once they are clipped into the ball. It is not private."""
        return self.space.mean(Space.clip(offsets, self.radius), self.tolerance / 2)  # the rest is for rounding

    def tangent(self, mean: np.ndarray) -> np.ndarray:
        return self.space.log_between(self.footpoint, mean)

    def noise(self, entropy: Entropy, count: int) -> np.ndarray:
        """Gaussian, or Laplace with density ∝ exp(−‖u‖/σ), in whole steps of the grid."""
        steps = int(self.sigma / self.grid)
        return rounded_noise(entropy, count, self.space.dimension, steps, laplace=self.guarantee.is_laplace)

    def perturb(self, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Private tangent vectors. The sum is of integers, so that no bit of it tells of the mean alone."""
        return (_integers(np.rint(self.tangent(mean) / self.grid)) + noise).astype(float) * self.grid

    def wrap(self, tangent: np.ndarray) -> np.ndarray:
        """Releases, clipped into the ball. That costs no privacy, and keeps any noise within float64."""
        if self.space.kappa and self.footpoint.any():  # the smallest ball about the footpoint that holds the public one
            tangent = Space.clip(tangent, self.radius + float(Space.norm(self.footpoint)))
        return Space.clip(self.space.exp_from(self.footpoint, tangent), self.radius)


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
