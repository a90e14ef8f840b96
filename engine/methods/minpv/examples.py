"""Generated samples whose densities are known, so that every estimate has a truth beside it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, xlogy

_NOISE_HALF_WIDTH = 0.1
_GAMMA_SHAPE = 1.8


@dataclass(frozen=True)
class Mixture:
    """Equal round Gaussians in the plane."""

    centres: np.ndarray
    spread: float

    def sample(self, rows: int, random: np.random.Generator) -> np.ndarray:
        return random.choice(self.centres, rows) + self.spread * random.normal(size=(rows, 2))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        squares = np.square(x[:, None] - self.centres).sum(2)
        return logsumexp(-squares / (2 * self.spread**2), 1) - np.log(2 * np.pi * self.spread**2 * len(self.centres))


@dataclass(frozen=True)
class Pairs:
    """Standard Gaussians, where column i of the first half goes with column i of the second, sharing `nats` in all."""

    dimensions: int
    nats: float

    @property
    def unexplained(self) -> float:
        """1 − ρ², from MI = −(d/4) log(1 − ρ²). Floats cannot hold a pair that is closer than the floor."""
        return float(np.exp(-min(4 * self.nats / self.dimensions, 50)))

    def sample(self, rows: int, random: np.random.Generator) -> np.ndarray:
        x, z = random.normal(size=(2, rows, self.dimensions // 2))
        return np.hstack([x, np.sqrt(1 - self.unexplained) * x + np.sqrt(self.unexplained) * z])

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        (x, y), rest = np.hsplit(rows, 2), self.unexplained
        return -(x**2 + (y - np.sqrt(1 - rest) * x) ** 2 / rest + np.log(4 * np.pi**2 * rest)).sum(1) / 2


def law(name: str, dimensions: int, nats: float) -> Mixture | Pairs:
    if name in ("paired", "unpaired"):
        return Pairs(dimensions, nats * (name == "paired"))
    if name in ("cloud", "far-cloud"):
        return Mixture(np.zeros((1, 2)), 1.5) if name == "cloud" else Mixture(np.array([[4.0, 2.0]]), 1.0)
    angles = np.linspace(0, np.pi, 24) if name == "moons" else np.arange(8) * np.pi / 4
    arc = 2 * np.stack([np.cos(angles), np.sin(angles)], 1)
    return Mixture(np.concatenate([arc - [1, 0.5], [1, 0.5] - arc]) if name == "moons" else arc, 0.25)


def joint_sample(
    name: str, rows: int, dimensions: int, nats: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (x, y), and the true log p(x, y) / p(x) p(y) of each."""
    if name == "additive-noise":
        x, e = random.random(rows), _NOISE_HALF_WIDTH
        y = x + random.uniform(-e, e, rows)
        return np.stack([x, y], 1), -np.log(np.minimum(y + e, 1) - np.maximum(y - e, 0))
    if name == "gamma-exponential":
        x, k = random.gamma(_GAMMA_SHAPE, size=rows), _GAMMA_SHAPE
        y = random.exponential(1 / x)
        return np.stack([x, y], 1), np.log(x / k) - x * y + xlogy(k + 1, 1 + y)
    pairs = Pairs(dimensions, nats)
    joint = pairs.sample(rows, random)
    truth = pairs.log_density(joint) - Pairs(dimensions, 0).log_density(joint)
    return (np.sign(joint) * np.abs(joint) ** 1.5 if name == "warped-pairs" else joint), truth
