"""A 2-D distribution in standard units, with its exact denoiser or a trained one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import rewards
from cutaway.engine.methods.glass.lab.settings import EXAMPLES, PointSettings, RewardSettings
from cutaway.engine.methods.glass.mixture import Mixture
from cutaway.engine.methods.glass.points import example_points, merge_points, read_points
from cutaway.engine.methods.glass.steps import Denoiser
from cutaway.engine.models.devices import choose_device, describe_device

_GRID = 72
_MOST_CORNERS = 500


@dataclass
class Plane:
    """A point in the data's units is centre + scale × the model's. Noisy states are shown by the same rule."""

    truth: Mixture
    centre: np.ndarray
    scale: np.ndarray
    axes: list[str]
    name: str
    notes: list[str] = field(default_factory=list)
    network: Denoiser | None = None
    clock: Sequence[float] = (0.0, 1.0)

    @property
    def denoise(self) -> Denoiser:
        return self.network or self.truth

    def noise(self, count: int, generator: Generator) -> Tensor:
        return torch.randn(count, 2, generator=generator).to(self.truth.means.device)

    def export(self, x: Tensor) -> np.ndarray:
        return x.cpu().numpy() * self.scale + self.centre

    def standardise(self, values: Any, what: str = "The point") -> Tensor:
        standard = (np.asarray(values, float) - self.centre) / self.scale
        if np.abs(standard).max() > 1000:
            raise CutawayError(f"{what} lies over 1,000 deviations from the points of {self.name}. Check its units.")
        return torch.tensor(standard).to(self.truth.means)

    def usual_state(self) -> Tensor:
        return self.truth.means.new_tensor([0.3, -0.2])

    def target(self, given: Sequence[float] | None = None) -> Tensor:
        means = self.truth.means
        return self.standardise(given, "The target") if given else means[means[:, 1].argmin()]

    def reward(self, settings: RewardSettings) -> tuple[rewards.Reward, dict[str, Any]]:
        """The reward on standard units, and the facts that a figure needs."""
        kind = settings.reward
        if callable(kind):
            centre, scale = (torch.tensor(part).to(self.truth.means) for part in (self.centre, self.scale))
            return lambda z: rewards.score(kind, z * scale + centre), {"reward": "your function"}
        if kind in ("colour", "class") or (kind == "auto" and settings.label):
            raise CutawayError("Colour and class rewards need an image model. Name one, or choose point or region.")
        if kind == "point" or (kind == "auto" and settings.region is None):
            target = self.target(settings.target)
            return rewards.near_point(target, settings.width), {
                "reward": "point",
                "target": self.export(target).tolist(),
            }
        if settings.region is None:
            raise CutawayError("The region reward needs a region. Draw one, or name a file of its corners.")
        corners = read_points(settings.region)
        if not 3 <= len(corners.values) <= _MOST_CORNERS:
            raise CutawayError(
                f"A region takes 3 to {_MOST_CORNERS} corners; {corners.name} has {len(corners.values):,}."
            )
        reward = rewards.inside_region(self.standardise(corners.values, "The region"), settings.width)
        return reward, {"reward": "region", "region": corners.values.tolist()}

    def output(self, **details: Any) -> Output:
        """What every 2-D result holds: the data's density, to draw under it."""
        reach = float(self.truth.means.abs().max()) + 3 * math.sqrt(self.truth.variance)
        half = min(max(reach, 2.8), 8.0)
        box = self.truth.means.new_tensor([[-half, -half], [half, half]])
        denoiser = "trained network" if self.network else "exact denoiser"
        return Output(
            arrays={"density": density_grid(self.truth, box), "box": self.export(box)},
            details={"space": "points", "axes": self.axes, **details},
            warnings=list(self.notes),
            provenance={"model": f"{self.name}, {denoiser}", "device": describe_device(box.device)},
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "kernel_means": self.truth.means.cpu().numpy(),
            "kernel_log_weights": self.truth.log_weights.cpu().numpy(),
            "kernel_variance": np.array([self.truth.variance]),
            "units": np.stack([self.centre, self.scale]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], axes: list[str], name: str, device: torch.device) -> "Plane":
        means, log_weights = (torch.tensor(arrays[f"kernel_{n}"], device=device) for n in ("means", "log_weights"))
        centre, scale = arrays["units"]
        return cls(Mixture(means, log_weights, float(arrays["kernel_variance"][0])), centre, scale, axes, name)


def plane_of(settings: PointSettings) -> Plane:
    """The kernel estimate of the points: a mixture, so its denoiser is exact and needs no training."""
    device = choose_device(settings.device)
    if settings.data in ("ring", None):
        return Plane(ring(device), np.zeros(2), np.ones(2), ["x", "y"], "ring")
    points = (
        example_points(settings.data) if settings.data in EXAMPLES else read_points(settings.data, settings.columns)
    )
    varies = np.ptp(points.values, axis=0) > 0
    if not varies.any():
        raise CutawayError(f"{points.name} holds just one distinct point. Give at least two.")
    centre, deviation = points.values.mean(0), points.values.std(0)
    scale = np.where(varies, deviation, deviation[varies].max())
    means, counts, lost = merge_points((points.values - centre) / scale, settings.kernels)
    variance, notes = settings.smoothing**2 + lost, list(points.notes)
    if lost:
        notes.append(
            f"The {len(points.values):,} points were merged into {len(means):,} kernels, which widens the smoothing "
            f"from {settings.smoothing:g} to {math.sqrt(variance):.2g}. Raise kernels for more detail."
        )
    centres, log_counts = (torch.tensor(part, dtype=torch.float32, device=device) for part in (means, np.log(counts)))
    return Plane(Mixture(centres, log_counts, variance), centre, scale, points.axes, points.name, notes)


def ring(device: torch.device | None = None) -> Mixture:
    """Eight Gaussians on a circle of radius 2, with weights 8 : 7 : … : 1."""
    places = torch.arange(8.0, device=device)
    angles = places * math.pi / 4
    return Mixture(2 * torch.stack([angles.cos(), angles.sin()], 1), (8 - places).log(), 0.2**2)


def density_grid(law: Mixture, box: Tensor) -> np.ndarray:
    """Rows of y and columns of x across the box, peaking at 1. Kernels are widened to a cell, or some would vanish."""
    x, y = (torch.linspace(low, high, _GRID).to(box) for low, high in box.T.tolist())
    widened = Mixture(law.means, law.log_weights, max(law.variance, float(x[1] - x[0]) ** 2 / 2))
    values = widened.density(torch.cartesian_prod(y, x).flip(1)).view(_GRID, _GRID)
    return (values / values.max()).cpu().numpy().astype(np.float16)
