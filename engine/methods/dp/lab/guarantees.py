"""The four guarantees, and the noise that each needs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, log_ndtr, ndtr, ndtri

from cutaway.engine.methods.dp.lab.settings import GUARANTEE_SETTINGS


@dataclass(frozen=True)
class Guarantee:
    """ε alone is pure DP. With δ it is approximate DP, and with an order Rényi DP. μ alone is Gaussian DP."""

    epsilon: float | None = None
    delta: float | None = None
    mu: float | None = None
    order: float | None = None

    @classmethod
    def of(cls, settings: dict[str, float | None]) -> "Guarantee":
        return cls(**{name: settings[name] for name in GUARANTEE_SETTINGS})

    @property
    def is_laplace(self) -> bool:
        return (self.delta, self.mu, self.order) == (None, None, None)

    @property
    def symbol(self) -> str:
        return "μ" if self.mu else "ε"

    @property
    def loss(self) -> float:
        """The value of `symbol`."""
        return self.mu or self.epsilon or 0.0

    def with_loss(self, loss: float) -> "Guarantee":
        return replace(self, mu=loss) if self.mu else replace(self, epsilon=loss)

    @cached_property
    def signal(self) -> float:
        """Δ/σ: the sensitivity over the noise's scale. For Gaussian noise it is the release's μ."""
        if self.order:
            return math.sqrt(2 * self.loss / self.order)
        if delta := self.delta:  # the analytic Gaussian mechanism (Balle and Wang)
            return math.exp(brentq(lambda log: gaussian_delta(math.exp(log), self.loss) - delta, -30, 6, xtol=1e-14))
        return self.loss

    @property
    def pure_epsilon(self) -> float:
        """A pure ε that implies this guarantee, for a baseline that has no other kind."""
        if self.mu:
            return float(log_ndtr(self.mu / 2) - log_ndtr(-self.mu / 2))
        return max(self.loss, self.signal) if self.order else self.loss  # ε-DP is (a, aε²/2)-Rényi DP

    def expected_norm(self, sigma: float, dimension: int) -> float:
        """The noise's mean length: σd for Laplace, and σ√2 Γ((d+1)/2)/Γ(d/2) for Gaussian."""
        if self.is_laplace:
            return sigma * dimension
        return sigma * math.sqrt(2) * math.exp(gammaln((dimension + 1) / 2) - gammaln(dimension / 2))

    def loss_at(self, signal: float) -> float:
        """The inverse of `signal`: the loss of a mechanism of this kind with that Δ/σ."""
        if self.order:
            return self.order * signal**2 / 2
        return gaussian_epsilon(signal, self.delta) if self.delta else signal

    def most_power(self, false_positives: np.ndarray) -> np.ndarray:
        """The highest true-positive rate that a correct mechanism leaves to any test between neighbours."""
        if not self.is_laplace:
            return ndtr(ndtri(false_positives) + self.signal)
        odds = math.exp(min(self.loss, 30))
        return np.minimum(odds * false_positives, 1 - (1 - false_positives) / odds)

    def __str__(self) -> str:
        if self.mu:
            return f"Gaussian DP with μ = {self.mu:g}"
        if self.order:
            return f"Rényi DP of order {self.order:g} with ε = {self.epsilon:g}"
        return f"DP with ε = {self.epsilon:g}" + (f" and δ = {self.delta:g}" if self.delta else "")


def gaussian_delta(mu: float, epsilon: float) -> float:
    """δ(ε) = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ), for a Gaussian mechanism with Δ/σ = μ."""
    first, second = log_ndtr(mu / 2 - epsilon / mu), epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    return -math.exp(first) * math.expm1(min(second - first, 0.0))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The least ε at which a μ-GDP mechanism is (ε, δ)-DP."""
    if not mu or gaussian_delta(mu, 0) <= delta:
        return 0.0
    return brentq(lambda epsilon: gaussian_delta(mu, epsilon) - delta, 0, mu * (mu / 2 + 40), xtol=1e-13)
