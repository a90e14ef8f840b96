"""Recovers an ellipse from outputs alone, with no access to the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.ellipse.lab.settings import WIDEST_EXTRACTION

_ROUNDS = 200
_CLEAR_GAP = 30.0  # between the last singular value that is signal and the first that is rounding
_CHUNK_ROWS = 512


@dataclass(frozen=True)
class Ellipse:
    """The centred logprobs `centre + shape @ z`, for every unit vector z. `shape` is known up to a rotation."""

    centre: Tensor
    shape: Tensor
    was_constrained: bool  # plain least squares gave a surface that is no ellipse

    def axes(self) -> np.ndarray:
        """Semi-axes in nats, longest first."""
        return torch.linalg.svdvals(self.shape).cpu().numpy()

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """Forged logprobs, at random places on the ellipse."""
        z = torch.randn(count, self.shape.shape[1], generator=torch.Generator().manual_seed(seed)).to(self.shape)
        logits = self.centre + torch.nn.functional.normalize(z, dim=1) @ self.shape.T
        return logits.log_softmax(1).float().cpu().numpy()


def unknowns(dimension: int) -> int:
    """Of y'Qy + p'y = 1, and so the fewest outputs that settle it."""
    return dimension * (dimension + 3) // 2


def recover_ellipse(logprobs: Any, check: Callable[[], None] = lambda: None) -> Ellipse:
    """From whole logprob vectors, a row each. With fewer than `unknowns(d)` it is only one of many that fit."""
    logprobs = torch.as_tensor(logprobs)
    if logprobs.ndim != 2 or min(logprobs.shape) < 4 or not logprobs.isfinite().all():
        raise CutawayError("An ellipse is recovered from a matrix of finite logprobs, with a row for each output.")
    basis = _find_plane(logprobs)
    points = torch.cat([_centred(rows) @ basis for rows in logprobs.split(_CHUNK_ROWS)])
    # Whitened, so that the squares in the fit are of one size.
    mean = points.mean(0)
    left, spread, turn = torch.linalg.svd(points - mean, full_matrices=False)
    root = math.sqrt(len(points))
    to_logits = basis @ turn.T * spread / root

    Q, p, was_constrained = fit_quadric(left * root, check)
    middle = -torch.linalg.solve(Q, p) / 2
    curvatures, directions = torch.linalg.eigh(Q / (1 + middle @ Q @ middle))
    first = _centred(logprobs[:1])[0]
    off_plane = first - basis @ points[0]  # an output bias lifts the plane off the origin
    centre = off_plane + basis @ mean + to_logits @ middle
    return Ellipse(centre, to_logits @ directions / curvatures.sqrt(), was_constrained)


def fit_quadric(y: Tensor, check: Callable[[], None] = lambda: None) -> tuple[Tensor, Tensor, bool]:
    """Least squares for y'Qy + p'y = 1 with Q positive definite, and whether that constraint was needed.

    The problem is convex, so a free solution that is an ellipse is the answer. Otherwise ADMM alternates
    between the least squares and the nearest Q whose eigenvalues clear a floor.
    """
    count, size = y.shape
    i, j = torch.triu_indices(size, size, device=y.device)
    weights = torch.where(i == j, 1, y.new_tensor(2).sqrt())  # so that a vector's length is its matrix's

    def matrix(packed: Tensor) -> Tensor:
        Q = y.new_zeros(size, size)
        Q[i, j] = Q[j, i] = packed / weights
        return Q

    design = torch.cat([y[:, i] * y[:, j] * weights, y], 1)
    gram, target = design.T @ design, design.sum(0)
    check()
    gram.diagonal().add_(1e-11 * count)  # too few outputs leave it singular
    factor, failed = torch.linalg.cholesky_ex(gram)
    if not failed:
        solution = _solve(factor, target)
        solution += _solve(factor, design.T @ (1 - design @ solution))
        if torch.linalg.eigvalsh(Q := matrix(solution[: len(i)]))[0] > 0:
            return Q, solution[len(i) :], False

    rho, floor = 0.01 * count, 0.1 / size
    gram.diagonal().add_(1e-8 * count)[: len(i)].add_(rho)
    factor = torch.linalg.cholesky(gram)
    Z, U = (i == j).to(y) / size, y.new_zeros(len(i))
    for _ in range(_ROUNDS):
        check()
        solution = _solve(factor, target + rho * torch.nn.functional.pad(Z - U, (0, size)))
        values, vectors = torch.linalg.eigh(matrix(solution[: len(i)] + U))
        Z = (vectors * values.clamp(min=floor) @ vectors.T)[i, j] * weights
        U += solution[: len(i)] - Z
    return matrix(Z), solution[len(i) :], True


def _solve(factor: Tensor, target: Tensor) -> Tensor:
    # cholesky_solve copies the factor on every call.
    half = torch.linalg.solve_triangular(factor, target[:, None], upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]


def _centred(logprobs: Tensor) -> Tensor:
    return logprobs.double() - logprobs.double().mean(1, keepdim=True)


def _find_plane(logprobs: Tensor) -> Tensor:
    """An orthonormal basis, as columns. The widest gap in the singular values gives its dimension."""
    some = _centred(logprobs[:: max(1, len(logprobs) // _CHUNK_ROWS)])
    _, values, directions = torch.linalg.svd(some - some.mean(0), full_matrices=False)
    # Centring takes one dimension from the rows and one from the columns. That gap is not the model's.
    values = values[: min(len(values) - 1, WIDEST_EXTRACTION + 1)]
    gaps = (values[:-1] / values[1:].clamp(min=1e-9 * float(values[0]))).nan_to_num(0)
    if gaps.max() < _CLEAR_GAP:
        raise CutawayError(
            f"These outputs lie in no plane of {WIDEST_EXTRACTION} dimensions or fewer. Give more distinct outputs "
            "than the model is wide, in float32, from a model no wider than that."
        )
    return directions[: int(gaps.argmax()) + 1].T
