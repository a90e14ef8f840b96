"""Paths from the denominator (t = 0) to the numerator (t = 1), and their variance in closed form.

The bridge is x_t = α x0 + β x1 + σ z, with σ² = γ² t (1 − t) + (α² + β²) ε. α falls from 1 to 0, and β rises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import minimize
from scipy.special import softmax

Constraint = Literal["affine", "spherical"]
KNOT_TIMES = np.linspace(0, 1, 7)
_VARIANCE_NODES = 400
# The (a, b) that are nearest to the linear and to the trigonometric path.
_STARTS: dict[Constraint, tuple[float, float]] = {"affine": (1.05, 1.05), "spherical": (2.0, 1.2)}
_MOST_SHAPE = 50.0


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


FIXED_PATHS: dict[str, Path] = {
    "trigonometric": _trigonometric,
    "linear": _linear,
    "vp": _vp,
    "cosine": _cosine,
    "follmer": _follmer,
}


@dataclass(frozen=True)
class Kumaraswamy:
    """The learned path, α(t) = Σ_k w_k (1 − t^a_k)^b_k. `parameters` has three rows: the logits of w, a and b."""

    parameters: np.ndarray
    constraint: Constraint

    def __call__(self, t: np.ndarray) -> Curve:
        logits, a, b = self.parameters
        weights, power = softmax(logits), t[:, None] ** a
        log_tail = b * np.log1p(-power)
        # 1 − α is found directly. Near t = 0 a subtraction would round it away, and stall the fit.
        fall, rate = -np.expm1(log_tail) @ weights, (a * b * power * np.exp(log_tail) / (1 - power)) @ weights / t
        if self.constraint == "affine":
            return Curve(1 - fall, fall, -rate, rate)
        beta = np.sqrt(fall * (2 - fall)).clip(1e-150)
        return Curve(1 - fall, beta, -rate, (1 - fall) * rate / beta)


def learn_path(
    bridge: Bridge, components: int = 5, constraint: Constraint | Literal["auto"] = "auto"
) -> list[Kumaraswamy]:
    """The path after each step of minimising V. The last is the learned one. `auto` takes the better constraint.

    V does not involve the network, so the path is fitted first, where the paper trains both together.
    a and b stay at 1 or more: below it, a path can jump between the grid's nodes, where V does not see it.
    """
    if constraint == "auto":
        return min((learn_path(bridge, components, each) for each in _STARTS), key=lambda fit: bridge.variance(fit[-1]))
    fixed: Constraint = constraint

    def path_of(flat: np.ndarray) -> Kumaraswamy:
        return Kumaraswamy(flat.reshape(3, components).copy(), fixed)

    (a, b), spread = _STARTS[fixed], np.geomspace(1, 3, components)
    history = [path_of(np.concatenate([np.zeros(components), a * spread, b * spread[::-1]]))]
    minimize(
        lambda flat: np.log(bridge.variance(path_of(flat))),
        history[0].parameters.ravel(),
        method="L-BFGS-B",
        bounds=[(-20, 20)] * components + [(1, _MOST_SHAPE)] * 2 * components,
        callback=lambda flat: history.append(path_of(flat)),
        options={"maxiter": 80, "ftol": 1e-10, "gtol": 1e-7},
    )
    return history


@dataclass(frozen=True)
class Paths:
    """The paths for one bridge: the learned one, the fixed ones and, given `knots`, the one drawn through them."""

    bridge: Bridge
    history: list[Kumaraswamy]  # the learned path after each step of its fit
    knots: Sequence[float] | None = None
    constraint: Constraint | Literal["auto"] = "auto"  # of the drawn path; auto takes the one with less variance

    def by_name(self) -> dict[str, Path]:
        paths: dict[str, Path] = {"learned": self.history[-1], **FIXED_PATHS}
        if self.knots is not None:
            choices: list[Constraint] = ["spherical", "affine"] if self.constraint == "auto" else [self.constraint]
            paths["drawn"] = min((drawn(self.knots, each) for each in choices), key=self.bridge.variance)
        return paths

    def variances(self) -> dict[str, float]:
        return {name: self.bridge.variance(path) for name, path in self.by_name().items()}
