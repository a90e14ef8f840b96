"""The geometry: from logprobs back to the normalised state u, by least squares in float64."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_FEW_TOKENS_PER_DIMENSION = 4
_MOST_ROUNDS = 40
_MOST_STRETCH = 30.0
_GRAM_COLUMNS = 192


class Fit(NamedTuple):
    """A row per output."""

    state: Tensor  # u
    residual: Tensor  # root mean square per degree of freedom, in nats
    slope: Tensor  # the standard deviation of the radius for each nat of noise in the values
    stretch: Tensor  # how much undoing a soft cap magnifies that noise

    @property
    def radius(self) -> Tensor:
        """1 on the ellipse."""
        return self.state.square().mean(1).sqrt()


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
