"""Four Hadamard manifolds, in float64. Tangent vectors are in orthonormal coordinates, and leading axes broadcast.

In each, Exp_p is Exp at the origin followed by an isometry. So offsets from any centre, Log_c(x), can be
treated as offsets from the origin, where the arithmetic is at its most exact.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from cutaway.engine.errors import CutawayError, InputError, counted, suggest
from cutaway.engine.inputs.limits import require_shape

_TINY = 1e-300
_MOST_SIDE = 128
_MOST_DIMENSIONS = 4096
_ASYMMETRY = 1e-4  # of √(x_ii x_jj), which allows for float32 and for rounded text
_LARGEST = 1e60
_LEAST_EIGENVALUE = 1e-14  # of the largest, below which rounding decides the sign
_FARTHEST_CENTRE = 12.0
_COORDINATES = ("poincare", "hyperboloid")
_MOST_ITERATIONS = 2000
_MOST_CURVED_RADIUS = 10.0  # past it, float64 cannot place a mean finely enough to bound its sensitivity
_MOST_EXPONENT = 300.0  # e^300 can still be squared


class Space(ABC):
    """`size` is a matrix's side, or the dimension of a hyperbolic space."""

    kappa = 0.0  # the curvature lies between −κ² and 0
    is_hyperbolic = False

    def __init__(self, size: int) -> None:
        self.size = size
        self.dimension = size * (size + 1) // 2
        self.origin: np.ndarray = np.eye(size)

    @abstractmethod
    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray: ...

    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.norm(self.log(x, y))

    def log_between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """`log`, for two points given as offsets from the origin."""
        if not self.kappa or not a.any():
            return b - a
        return self._logs_to(b)(a)

    def _logs_to(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """`log_between(a, b)` as a function of a, in a curved space."""
        points = self.exp(self.origin, b)
        return lambda a: self.log(self.exp(self.origin, a), points)

    def exp_from(self, a: np.ndarray, v: np.ndarray) -> np.ndarray:
        """`exp`, from an offset to an offset."""
        if not self.kappa or not a.any():
            return a + v
        return self.log(self.origin, self.exp(self.exp(self.origin, a), v))

    def mean(self, offsets: np.ndarray, tolerance: float) -> np.ndarray:
        """The Fréchet mean, by gradient descent. The loss is 1-strongly convex, so the error is at most ‖gradient‖."""
        if not self.kappa:
            return _average(offsets)
        mean, logs_from = offsets.mean(0), self._logs_to(offsets)
        for _ in range(_MOST_ITERATIONS):
            logs = logs_from(mean)
            gradient = _average(logs)
            if self.norm(gradient) <= tolerance:
                return mean
            reach = self.kappa * (self.norm(logs) + self.norm(gradient))
            curvature = (reach / np.tanh(reach)).mean()  # bounds the Hessian all along the step
            mean = self.exp_from(mean, 2 / (1 + curvature) * gradient)
        raise CutawayError(
            "The mean did not converge, so nothing was released. Use a smaller radius, or a flat metric."
        )

    def as_matrix(self, v: np.ndarray) -> np.ndarray:
        """A tangent vector of a space of matrices, as the symmetric matrix that it stands for."""
        rows, columns, weights = _layout(self.size)
        matrix = np.empty((*v.shape[:-1], self.size, self.size))
        matrix[..., rows, columns] = matrix[..., columns, rows] = v / weights
        return matrix

    @classmethod
    def require_radius(cls, radius: float) -> None:
        if not 1e-6 <= radius <= 1000:
            raise InputError(f"radius cannot be {radius}. Give a number from 0.000001 to 1,000.")
        if cls.kappa and radius > _MOST_CURVED_RADIUS:
            raise InputError(
                f"A curved metric takes a radius of at most {_MOST_CURVED_RADIUS:g}. "
                "Give a public centre nearer to the data, or use a flat metric."
            )

    @staticmethod
    def norm(v: np.ndarray) -> np.ndarray:
        return np.sqrt(np.vecdot(v, v))

    @staticmethod
    def clip(v: np.ndarray, radius: float) -> np.ndarray:
        return v * (radius / np.maximum(Space.norm(v), radius))[..., None]


class LogEuclidean(Space):
    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        return vec(_logm(x) - _logm(p))

    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray:
        return _expm(self.as_matrix(v) + (0 if p is self.origin else _logm(p)))


class AffineInvariant(Space):
    kappa = 0.5**0.5

    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        if p is self.origin:
            return vec(_logm(x))
        inverse_root = spectral(p, lambda values: values.clip(_TINY) ** -0.5)
        return vec(_logm(inverse_root @ x @ inverse_root))

    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray:
        moved = _expm(self.as_matrix(v))
        if p is self.origin:
            return moved
        root = spectral(p, lambda values: values.clip(_TINY) ** 0.5)
        return root @ moved @ root

    def _logs_to(self, b: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """By the singular values of A^(−½) B^½, which lose half as many digits as the eigenvalues of its square."""
        roots = self.exp(self.origin, b / 2)

        def logs(a: np.ndarray) -> np.ndarray:
            vectors, values, _ = np.linalg.svd(self.exp(self.origin, -a / 2) @ roots)
            return vec(vectors * (2 * np.log(values.clip(_TINY)))[..., None, :] @ vectors.mT)

        return logs


class LogCholesky(Space):
    """Flat in the logs of the Cholesky factor's diagonal, and its entries below the diagonal."""

    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self._chart(x) - self._chart(p)

    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray:
        (rows, columns, _), entries = _layout(self.size), v + (0 if p is self.origin else self._chart(p))
        entries[..., : self.size] = _bounded_exp(entries[..., : self.size])
        factor = np.zeros((*entries.shape[:-1], self.size, self.size))
        factor[..., rows, columns] = entries
        return factor @ factor.mT

    def _chart(self, x: np.ndarray) -> np.ndarray:
        rows, columns, _ = _layout(self.size)
        entries = np.linalg.cholesky(x)[..., rows, columns]
        entries[..., : self.size] = np.log(entries[..., : self.size])
        return entries


class Hyperbolic(Space):
    """Curvature −1. A point is the space part x of a point (√(1 + ‖x‖²), x) of the hyperboloid."""

    kappa = 1.0
    is_hyperbolic = True

    def __init__(self, size: int) -> None:
        self.size = self.dimension = size
        self.origin = np.zeros(size)

    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _rescaled(_boost(-p, x), np.arcsinh)

    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray:
        return _boost(p, _rescaled(v, lambda length: np.sinh(length.clip(max=_MOST_EXPONENT))))


SPACES: dict[str, type[Space]] = {
    "log-euclidean": LogEuclidean,
    "affine-invariant": AffineInvariant,
    "log-cholesky": LogCholesky,
    "hyperbolic": Hyperbolic,
}


def vec(matrix: np.ndarray) -> np.ndarray:
    """The diagonal, then √2 times each entry below it, so that the norm is Frobenius's."""
    rows, columns, weights = _layout(matrix.shape[-1])
    return matrix[..., rows, columns] * weights


def spectral(matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A function of a symmetric matrix, through its eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values)[..., None, :] @ vectors.mT


def time_of(x: np.ndarray) -> np.ndarray:
    """The hyperboloid's first coordinate, with the last axis kept."""
    return np.sqrt(1 + np.vecdot(x, x))[..., None]


def from_poincare(ball: np.ndarray) -> np.ndarray:
    return 2 * ball / (1 - np.vecdot(ball, ball))[..., None]


def to_poincare(x: np.ndarray) -> np.ndarray:
    return x / (1 + time_of(x))


@cache
def _layout(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = (np.concatenate([np.arange(size), below]) for below in np.tril_indices(size, -1))
    return rows, columns, np.where(rows == columns, 1, np.sqrt(2))


def _average(rows: np.ndarray) -> np.ndarray:
    """With two roundings to a coordinate, however many rows there are."""
    return np.array([math.fsum(column.tolist()) for column in rows.T]) / len(rows)


def _logm(matrix: np.ndarray) -> np.ndarray:
    return spectral(matrix, lambda values: np.log(np.maximum(values, _TINY)))


def _expm(matrix: np.ndarray) -> np.ndarray:
    return spectral(matrix, _bounded_exp)


def _bounded_exp(values: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(np.maximum(values, -_MOST_EXPONENT), _MOST_EXPONENT))


def _boost(p: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The isometry that takes the origin to p."""
    return x + p * (time_of(x) + np.vecdot(p, x)[..., None] / (1 + time_of(p)))


def _rescaled(v: np.ndarray, length_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    length = np.maximum(Space.norm(v), _TINY)[..., None]
    return v * (length_of(length) / length)


@dataclass(frozen=True)
class Chart:
    """Normal coordinates about a public centre: between the caller's points and their offsets, Log_centre(x)."""

    space: Space
    centre: np.ndarray
    coordinates: str = "poincare"  # how the caller writes a hyperbolic point

    @classmethod
    def around(cls, centre: Any, space: Space, scale: float = 1.0, coordinates: str = "poincare") -> Self:
        """With no centre, it is the origin, or the identity times `scale`."""
        chart = cls(space, space.origin, coordinates)
        if not 1e-30 <= scale <= 1e30:
            raise InputError(f"scale cannot be {scale}. Give a number from 1e-30 to 1e30.")
        if scale != 1 and (centre is not None or space.is_hyperbolic):
            raise InputError("scale applies only to matrices that have no centre. Leave it at 1.")
        if centre is None:
            return chart if scale == 1 else cls(space, scale * space.origin, coordinates)
        centre = chart.read(centre, "centre")
        if space.is_hyperbolic and space.distance(space.origin, centre) > _FARTHEST_CENTRE:
            raise InputError(
                f"The centre is too near the boundary for float64. Keep it within {_FARTHEST_CENTRE:g} of 0."
            )
        return cls(space, centre, coordinates)

    @classmethod
    def of(
        cls, points: Any, name: str, *, metric: str, centre: Any, scale: float, coordinates: str
    ) -> tuple[Self, np.ndarray]:
        """The chart for these points, and their offsets before any clipping. Errors call the points `name`."""
        for setting, value, known in (("metric", metric, SPACES), ("coordinates", coordinates, _COORDINATES)):
            if value not in known:
                raise InputError(f"{setting} cannot be {value!r}. {suggest(str(value), known)}")
        points = _points(_real_array(points, name), name, SPACES[metric].is_hyperbolic, coordinates)
        if len(points) < 2:
            raise InputError(f"{name} has too few rows ({len(points)}) for a mean. Give at least 2.")
        chart = cls.around(centre, SPACES[metric](points.shape[-1]), scale, coordinates)
        return chart, chart.space.log(chart.centre, points)

    def read(self, point: Any, role: str) -> np.ndarray:
        """One public point, written as a row of the data is, as a point of the space."""
        array, shape = _real_array(point, f"the {role}"), self.write(self.space.origin).shape
        if len(shape) == 2 and array.size == self.space.dimension:
            array = from_triangles(array.reshape(1, -1))
        if array.size != math.prod(shape):
            raise InputError(f"The {role} has the shape {array.shape}. Give it the data's: {shape}.")
        return _points(array.reshape(1, *shape), f"the {role}", self.space.is_hyperbolic, self.coordinates)[0]

    def write(self, point: np.ndarray) -> np.ndarray:
        """A point of the space in the caller's coordinates, and valid in float64."""
        if self.space.is_hyperbolic:
            return to_poincare(point) if self.coordinates == "poincare" else np.concatenate([time_of(point), point], -1)
        values = np.linalg.eigvalsh(point)
        if values[0] < _LEAST_EIGENVALUE * values[-1]:
            point = spectral(point, lambda each: each.clip(_LEAST_EIGENVALUE * values[-1]))
        return (point + point.T) / 2


def _real_array(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "fiu":
        raise InputError(f"Give {name} as an array of real numbers, with rows of one shape.")
    return array


def from_triangles(rows: np.ndarray, *, lower: bool = False) -> np.ndarray:
    """Symmetric matrices from their upper or lower triangles, each written row by row with its diagonal."""
    side = math.isqrt(2 * rows.shape[1])
    if side * (side + 1) != 2 * rows.shape[1]:
        raise InputError(
            f"The shape of the data is {rows.shape}. Give n×d×d matrices, or a table with d² entries or a triangle's "
            "d(d+1)/2 to a row. For points in a ball, set metric to hyperbolic."
        )
    places, (down, across) = np.zeros((side, side), int), (np.tril_indices if lower else np.triu_indices)(side)
    places[down, across] = places[across, down] = np.arange(rows.shape[1])
    return rows[:, places]


def _points(array: np.ndarray, name: str, is_hyperbolic: bool, coordinates: str) -> np.ndarray:
    if not is_hyperbolic and array.ndim == 2 and math.isqrt(array.shape[1]) ** 2 == array.shape[1]:
        array = array.reshape(len(array), *[math.isqrt(array.shape[1])] * 2)  # a flattened matrix to a row
    elif not is_hyperbolic and array.ndim == 2:
        array, name = from_triangles(array), f"{name}, read as upper triangles,"
    if is_hyperbolic and (array.ndim != 2 or array.shape[1] <= (coordinates == "hyperboloid")):
        raise InputError(f"The shape of {name} is {array.shape}. Give a row of coordinates per hyperbolic point.")
    if not is_hyperbolic and (array.ndim != 3 or not 0 < array.shape[1] == array.shape[2]):
        raise InputError(
            f"The shape of {name} is {array.shape}. Give n×d×d matrices, or a table with d² entries to a row. "
            "For points in a ball, set metric to hyperbolic."
        )
    if array.shape[1] > (most := _MOST_DIMENSIONS if is_hyperbolic else _MOST_SIDE):
        raise InputError(f"The rows of {name} have the size {array.shape[1]:,}, and the limit is {most:,}.")
    require_shape(name, len(array), math.prod(array.shape[1:]))
    array = np.asarray(array, float)
    is_bounded = (np.abs(array) < _LARGEST).all(tuple(range(1, array.ndim)))
    _require(is_bounded, name, "has a missing, infinite or huge value", "Correct or remove it")
    return _hyperbolic_points(array, name, coordinates) if is_hyperbolic else _matrices(array, name)


def _matrices(array: np.ndarray, name: str) -> np.ndarray:
    spread = np.sqrt(np.abs(array.diagonal(0, 1, 2)))
    is_symmetric = (np.abs(array - array.mT) <= _ASYMMETRY * spread[:, None] * spread[..., None]).all((1, 2))
    _require(
        is_symmetric,
        name,
        "is not symmetric, so it is not positive definite",
        "Give whole covariance matrices, or set triangle",
    )
    array = (array + array.mT) / 2
    values = np.linalg.eigvalsh(array)
    _require(
        values[:, 0] > _LEAST_EIGENVALUE * np.abs(values[:, -1]),
        name,
        "is not positive definite",
        "Drop any constant or repeated variable, or add a small multiple of the identity to every matrix",
    )
    return array


def _hyperbolic_points(array: np.ndarray, name: str, coordinates: str) -> np.ndarray:
    if coordinates == "poincare":
        advice = "If the rows lie on the hyperboloid, set coordinates to hyperboloid"
        _require(np.vecdot(array, array) < 1, name, "lies outside the open unit ball", advice)
        return from_poincare(array)
    is_on = np.isclose(array[:, 0], np.hypot(1, Space.norm(array[:, 1:])), rtol=1e-3)
    _require(is_on, name, "is not on the hyperboloid", "Put the time coordinate first, or set coordinates to poincare")
    return array[:, 1:]


def _require(is_good: np.ndarray, name: str, fault: str, advice: str) -> None:
    if len(bad := np.flatnonzero(~is_good)):
        where = f"Row {bad[0] + 1} of {name} (index {bad[0]})" if len(is_good) > 1 else name[0].upper() + name[1:]
        others = f" The same holds for {counted(len(bad) - 1, 'more row')}." * (len(bad) > 1)
        raise InputError(f"{where} {fault}.{others} {advice}.")
