"""The geometry, in float64: an output's state u given the key, and the whole ellipse from outputs with no key."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cutaway.engine.errors import CutawayError

_FEW_TOKENS_PER_DIMENSION = 4
_MOST_ROUNDS = 40
_MOST_STRETCH = 30.0
_GRAM_COLUMNS = 192
_WIDEST = 96  # the fit's memory grows as the fourth power of the width
_ADMM_ROUNDS = 200
_CLEAR_GAP = 30.0  # between the last singular value that is signal and the first that is rounding
_CHUNK_ROWS = 512


class Fit(NamedTuple):
    """A row per output."""

    state: Tensor  # u
    residual: Tensor  # root mean square per degree of freedom, in nats
    slope: Tensor  # the standard deviation of the radius for each nat of noise in the values
    stretch: Tensor  # how much undoing a soft cap magnifies that noise


def radius_of(u: Tensor) -> Tensor:
    """For each state. It is 1 on the ellipse."""
    return u.square().mean(1).sqrt()


class Plane:
    """The logits A u + a over some tokens, factored once. It takes over `A`, and centres it in place."""

    def __init__(self, A: Tensor, a: Tensor, cap: float | None = None) -> None:
        self.tokens, self.width = A.shape
        self.freedom = self.tokens - self.width - 1
        self.cap = cap
        self._A_mean, self._a_mean = A.mean(0), a.mean()
        self.A, self.a = A.sub_(self._A_mean), a - self._a_mean
        # The normal equations square the condition number, which a nearly square A cannot afford.
        self._is_short = self.tokens < _FEW_TOKENS_PER_DIMENSION * self.width
        R, failed = (None, True) if self._is_short else torch.linalg.cholesky_ex(_upper_gram(A), upper=True)
        self._R: Tensor = torch.linalg.qr(A, mode="r").R if R is None or failed else R
        identity = torch.eye(self.width, dtype=A.dtype, device=A.device)
        self._R_inverse = torch.linalg.solve_triangular(self._R, identity, upper=True)
        # Noise of variance 1 lengthens u by this much on average, whatever its direction.
        self.swell = float(self._R_inverse.square().sum()) / (2 * self.width)

    def axes(self, zero_mean: bool) -> tuple[Tensor, Tensor]:
        """The ellipse's semi-axes, longest first, and a row per axis with its direction in u."""
        R = self._R - self._R.mean(1, keepdim=True) if zero_mean else self._R
        _, lengths, directions = torch.linalg.svd(R)
        kept = self.width - zero_mean
        return math.sqrt(self.width) * lengths[:kept], directions[:kept]

    def fit(self, values: Tensor) -> Fit:
        """u = argmin ‖A u − (C l − a)‖ for each row l. `values` is overwritten."""
        if self.cap is not None:
            return self._fit_capped(values, self.cap)
        state, rest = self._solve(values.sub_(self.a))
        return Fit(state, self._rms(rest), self._slope(state), torch.ones_like(state[:, 0]))

    def scales_onto(self, state: Tensor, radius: float, zero_mean: bool) -> Tensor:
        """For each state, what its values must be multiplied by to have this radius. Under a cap it is a first step."""
        # The state of k times the values is k·moving − fixed, so its squared length is a quadratic in k.
        fixed = self._solve(self.a[None].clone())[0]
        moving = state + fixed
        size = moving.square().sum(1)
        middle = (moving * fixed).sum(1) / size
        reach = (middle**2 + (self.width * radius**2 - fixed.square().sum()) / size).clamp(min=0).sqrt()
        takes_lesser = (middle > reach) & (fixed.sum() / moving.sum(1) < middle) & zero_mean
        return middle + reach.where(~takes_lesser, -reach)

    def _solve(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        rows -= rows.mean(1, keepdim=True)
        state = torch.zeros_like(rows[:, : self.width])
        for _ in range(1 + self._is_short):  # a second pass wins back what rounding lost
            step = rows @ self.A @ self._R_inverse @ self._R_inverse.T
            state += step
            rows.addmm_(step, self.A.T, alpha=-1)
        return state, rows

    def _rms(self, rest: Tensor) -> Tensor:
        return torch.linalg.vector_norm(rest, dim=1) / math.sqrt(self.freedom)

    def _slope(self, state: Tensor) -> Tensor:
        direction = torch.nn.functional.normalize(state, dim=1)
        return (direction @ self._R_inverse).norm(dim=1) / math.sqrt(self.width)

    def _fit_capped(self, values: Tensor, cap: float) -> Fit:
        """Capped logits are t·tanh(z/t), so centring does not undo softmax's shift h. Gauss-Newton finds it."""
        low, high = -cap - values.amin(1), cap - values.amax(1)
        shift = (low + high) / 2
        # The mean of z is not free here, so it is one more equation. This is its weight beside the others.
        weight = 1 / (1 / self.tokens + (self._A_mean @ self._R_inverse).square().sum())
        for _ in range(_MOST_ROUNDS):
            squashed = ((values + shift[:, None]) / cap).clamp(-1 + 1e-12, 1 - 1e-12)
            z, dz = cap * squashed.atanh(), 1 / (1 - squashed.square())
            state, rest = self._solve(z - self.a)
            d_state, d_rest = self._solve(dz.clone())
            level = z.mean(1) - self._a_mean - state @ self._A_mean
            d_level = dz.mean(1) - d_state @ self._A_mean
            curvature = d_rest.square().sum(1) + weight * d_level**2
            step = -((rest * d_rest).sum(1) + weight * level * d_level) / curvature
            step = step.clamp(0.9 * (low - shift), 0.9 * (high - shift)).where(low < high, 0)
            if step.abs().max() < 1e-9:
                break
            shift = shift + step
        along = (torch.nn.functional.normalize(state, dim=1) * d_state).sum(1)
        slope = self._slope(state).hypot(along / (curvature * self.width).sqrt())
        return Fit(state, self._rms(rest), slope, dz.square().mean(1).sqrt().clamp(max=_MOST_STRETCH))


def _upper_gram(A: Tensor) -> Tensor:
    """A'A from its diagonal upward, which is all that Cholesky reads. torch would work out both halves."""
    gram = A.new_zeros(A.shape[1], A.shape[1])
    for start in range(0, len(gram), _GRAM_COLUMNS):
        rows = slice(start, start + _GRAM_COLUMNS)
        gram[rows, start:] = A[:, rows].T @ A[:, start:]
    return gram


@dataclass(frozen=True)
class Ellipse:
    """The centred logprobs `centre + shape @ z`, for every unit vector z. `shape` is known up to a rotation."""

    centre: Tensor
    shape: Tensor
    was_constrained: bool  # plain least squares gave a surface that is no ellipse

    @staticmethod
    def unknowns(dimension: int) -> int:
        """Of y'Qy + p'y = 1, and so the fewest outputs that settle an ellipse of this dimension."""
        return dimension * (dimension + 3) // 2

    def axes(self) -> np.ndarray:
        """Semi-axes in nats, longest first."""
        return torch.linalg.svdvals(self.shape).cpu().numpy()

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """Forged logprobs, at random places on the ellipse."""
        z = torch.randn(count, self.shape.shape[1], generator=torch.Generator().manual_seed(seed)).to(self.shape)
        logits = self.centre + torch.nn.functional.normalize(z, dim=1) @ self.shape.T
        return logits.log_softmax(1).float().cpu().numpy()


def recover_ellipse(logprobs: Any, check: Callable[[], None] = lambda: None) -> Ellipse:
    """Fit an ellipse to whole logprob vectors, a row each, with no access to the model.

    With fewer than `Ellipse.unknowns(d)` it is only one of many that fit. `check` may raise to stop a long fit.
    """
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
    for _ in range(_ADMM_ROUNDS):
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
    values = values[: min(len(values) - 1, _WIDEST + 1)]
    gaps = (values[:-1] / values[1:].clamp(min=1e-9 * float(values[0]))).nan_to_num(0)
    if gaps.max() < _CLEAR_GAP:
        raise CutawayError(
            f"These outputs lie in no plane of {_WIDEST} dimensions or fewer. Give more distinct outputs "
            "than the model is wide, in float32, from a model no wider than that."
        )
    return directions[: int(gaps.argmax()) + 1].T
