"""Paths from the denominator (t = 0) to the numerator (t = 1), and their variance in closed form.

The bridge is x_t = α x0 + β x1 + σ z, with σ² = γ² t (1 − t) + (α² + β²) ε. α falls from 1 to 0, and β rises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

Constraint = Literal["affine", "spherical"]
KNOT_TIMES = np.linspace(0, 1, 7)
_VARIANCE_NODES = 400


class Curve(NamedTuple):
    alpha: np.ndarray
    beta: np.ndarray
    d_alpha: np.ndarray
    d_beta: np.ndarray


Path = Callable[[np.ndarray], Curve]  # for times strictly between 0 and 1


@dataclass(frozen=True)
class Bridge:
    """The noise, and all that the variance needs of the data: C0 = E‖x0‖², C1 = E‖x1‖² and C01 = E[x0]·E[x1]."""

    dimensions: int
    c0: float
    c1: float
    c01: float
    noise: float  # γ²
    blur: float  # ε

    @classmethod
    def between(cls, x0: np.ndarray, x1: np.ndarray, noise: float, blur: float) -> "Bridge":
        c0, c1 = (float(np.square(x).sum(1).mean()) for x in (x0, x1))
        return cls(x0.shape[1], c0, c1, float(x0.mean(0) @ x1.mean(0)), noise, blur)

    def sigma(self, t: np.ndarray, curve: Curve) -> tuple[np.ndarray, np.ndarray]:
        """σ and its derivative."""
        alpha, beta, d_alpha, d_beta = curve
        sigma = np.sqrt(self.noise * t * (1 - t) + self.blur * (alpha**2 + beta**2))
        return sigma, (self.noise * (0.5 - t) + self.blur * (alpha * d_alpha + beta * d_beta)) / sigma

    def variance_at(self, t: np.ndarray, curve: Curve) -> np.ndarray:
        """v(t) = 2d (σ̇/σ)² + (α̇² C0 + β̇² C1 + 2 α̇ β̇ C01) / σ², the variance of the conditional time score."""
        sigma, d_sigma = self.sigma(t, curve)
        speed = curve.d_alpha**2 * self.c0 + curve.d_beta**2 * self.c1 + 2 * curve.d_alpha * curve.d_beta * self.c01
        return (2 * self.dimensions * d_sigma**2 + speed) / sigma**2

    def variance(self, path: Path) -> float:
        """V = ∫ v(t) dt. It diverges slowly for three fixed paths, so every path is measured on one grid."""
        t, weights = nodes(_VARIANCE_NODES)
        return float(self.variance_at(t, path(t)) @ weights)


def nodes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Times and weights of the midpoint rule in u, where t = sin²(πu/2). They crowd the ends and never touch them."""
    u = (np.arange(count) + 0.5) / count
    return np.sin(np.pi * u / 2) ** 2, np.sin(np.pi * u) * np.pi / (2 * count)


def constrained(alpha: np.ndarray, d_alpha: np.ndarray, constraint: Constraint) -> Curve:
    """β = 1 − α (affine), or β = √(1 − α²) (spherical)."""
    if constraint == "affine":
        return Curve(alpha, 1 - alpha, d_alpha, -d_alpha)
    beta = np.sqrt(np.maximum(1 - alpha**2, 1e-15))
    return Curve(alpha, beta, d_alpha, -alpha * d_alpha / beta)


def drawn(knots: Sequence[float], constraint: Constraint) -> Path:
    """A smooth, falling path through α's values at the inner `KNOT_TIMES`."""
    alphas = np.array([1, *knots, 0], float)
    # On the sphere the angle is interpolated, since β would otherwise leave 0 at infinite speed.
    spline = PchipInterpolator(KNOT_TIMES, alphas if constraint == "affine" else np.arccos(alphas))

    def path(t: np.ndarray) -> Curve:
        value, slope = spline(t), spline(t, 1)
        return constrained(value, slope, "affine") if constraint == "affine" else _on_circle(value, slope)

    return path


def _on_circle(angle: np.ndarray, speed: np.ndarray | float) -> Curve:
    return Curve(np.cos(angle), np.sin(angle), -speed * np.sin(angle), speed * np.cos(angle))


def _linear(t: np.ndarray) -> Curve:
    return constrained(1 - t, -np.ones_like(t), "affine")


def _trigonometric(t: np.ndarray) -> Curve:
    return _on_circle(np.pi * t / 2, np.pi / 2)


def _vp(t: np.ndarray) -> Curve:
    alpha = np.exp(-19.9 * t**2 / 4 - 0.05 * t)
    return constrained(alpha, -alpha * (19.9 * t / 2 + 0.05), "spherical")


def _cosine(t: np.ndarray) -> Curve:
    rate = np.pi / 2 / 1.008
    angle = rate * (t + 0.008)
    alpha = np.sqrt(np.cos(angle) / np.cos(rate * 0.008))
    return constrained(alpha, -alpha * rate * np.tan(angle) / 2, "spherical")


def _follmer(t: np.ndarray) -> Curve:
    alpha = np.sqrt(1 - t**2)
    return Curve(alpha, t, -t / alpha, np.ones_like(t))


FIXED: dict[str, Path] = {
    "trigonometric": _trigonometric,
    "linear": _linear,
    "vp": _vp,
    "cosine": _cosine,
    "follmer": _follmer,
}


def drawn_for(bridge: Bridge, knots: Sequence[float], constraint: Constraint | Literal["auto"]) -> Path:
    """`drawn`, where `auto` takes the constraint with less variance."""
    choices: list[Constraint] = ["spherical", "affine"] if constraint == "auto" else [constraint]
    return min((drawn(knots, each) for each in choices), key=bridge.variance)
