"""Four Hadamard manifolds, in float64. Tangent vectors are in orthonormal coordinates, and leading axes broadcast.

In each, Exp_p is Exp at the origin followed by an isometry. So offsets from any centre, Log_c(x), can be
treated as offsets from the origin, where the arithmetic is at its most exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache

import numpy as np

_TINY = 1e-300
_MOST_EXPONENT = 300.0  # e^300 can still be squared


class Space(ABC):
    """`size` is a matrix's side, or the dimension of a hyperbolic space."""

    kappa = 0.0  # the curvature lies between −κ² and 0

    def __init__(self, size: int) -> None:
        self.size = size
        self.dimension = size * (size + 1) // 2
        self.origin: np.ndarray = np.eye(size)

    @abstractmethod
    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray: ...

    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return norm(self.log(x, y))

    def log_between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """`log`, for two points given as offsets from the origin."""
        if not self.kappa or not a.any():
            return b - a
        return self.log(self.exp(self.origin, a), self.exp(self.origin, b))

    def exp_from(self, a: np.ndarray, v: np.ndarray) -> np.ndarray:
        """`exp`, from an offset to an offset."""
        if not self.kappa or not a.any():
            return a + v
        return self.log(self.origin, self.exp(self.exp(self.origin, a), v))


class LogEuclidean(Space):
    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        return vec(_logm(x) - _logm(p))

    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray:
        return _expm(unvec(v, self.size) + (0 if p is self.origin else _logm(p)))


class AffineInvariant(Space):
    kappa = 0.5**0.5

    def log(self, p: np.ndarray, x: np.ndarray) -> np.ndarray:
        if p is self.origin:
            return vec(_logm(x))
        inverse_root = spectral(p, lambda values: values.clip(_TINY) ** -0.5)
        return vec(_logm(inverse_root @ x @ inverse_root))

    def exp(self, p: np.ndarray, v: np.ndarray) -> np.ndarray:
        moved = _expm(unvec(v, self.size))
        if p is self.origin:
            return moved
        root = spectral(p, lambda values: values.clip(_TINY) ** 0.5)
        return root @ moved @ root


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


def norm(v: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(v, v))


def clipped(v: np.ndarray, radius: float) -> np.ndarray:
    return v * (radius / np.maximum(norm(v), radius))[..., None]


def vec(matrix: np.ndarray) -> np.ndarray:
    """The diagonal, then √2 times each entry below it, so that the norm is Frobenius's."""
    rows, columns, weights = _layout(matrix.shape[-1])
    return matrix[..., rows, columns] * weights


def unvec(v: np.ndarray, size: int) -> np.ndarray:
    rows, columns, weights = _layout(size)
    matrix = np.empty((*v.shape[:-1], size, size))
    matrix[..., rows, columns] = matrix[..., columns, rows] = v / weights
    return matrix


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
    length = np.maximum(norm(v), _TINY)[..., None]
    return v * (length_of(length) / length)
