"""2-D points as a mixture of Gaussians, whose laws have closed forms, with their rewards and a small network."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import safe_open
from safetensors.numpy import save_file
from torch import Generator, Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from cutaway.engine.errors import CutawayError, counted, first_line, listing
from cutaway.engine.inputs.schema import plain_name
from cutaway.engine.inputs.schemas.samples import find_id, numeric_columns, read_sample_table
from cutaway.engine.lab import Output
from cutaway.engine.methods.glass import Denoiser, Reward, from_velocity, transition_kernel
from cutaway.engine.methods.glass.lab.settings import EXAMPLES, POINTS, PointSettings, RewardSettings
from cutaway.engine.models.devices import choose_device, describe_device

_GRID = 72
_MOST_CORNERS = 500
_LARGEST = 1e30  # past this, samples would not fit a figure's float32
_OCTAVES = 4
_PREFIX = "network."


@dataclass(frozen=True)
class Mixture:
    """Σ_k weight_k N(mean_k, variance I). Call it as a denoiser."""

    means: Tensor  # (components, dimensions)
    log_weights: Tensor  # (components,), up to a constant
    variance: float

    def __call__(self, x: Tensor, t: float) -> Tensor:
        """E[z | x_t = x]: the means, averaged by each component's chance of x, then drawn toward x."""
        spread = t**2 * self.variance + (1 - t) ** 2
        # That average is attention. With the constant as one more column, torch never forms the n × k table.
        constant = self.log_weights - t**2 * self.means.square().sum(-1) / (2 * spread)
        keys = torch.cat([t / spread * self.means, constant[:, None]], 1)
        spare = 0 if x.is_cpu else -keys.shape[1] % 8  # CUDA's kernel for that takes widths in eights
        parts = (pad(part, (0, spare)) for part in (pad(x, (0, 1), value=1.0), keys, pad(self.means, (0, 1))))
        query, key, value = (part[None, None] for part in parts)
        mean = scaled_dot_product_attention(query, key, value, scale=1.0)[0, 0, :, : x.shape[1]]
        return mean + t * self.variance / spread * (x - t * mean)

    def sample(self, count: int, generator: Generator | None = None) -> Tensor:
        device = generator.device if generator else self.means.device
        weights = self.log_weights.softmax(0).to(device)
        centres = self.means[torch.multinomial(weights, count, True, generator=generator).to(self.means.device)]
        noise = torch.randn(centres.shape, generator=generator, device=device, dtype=centres.dtype)
        return centres + math.sqrt(self.variance) * noise.to(centres.device)

    def density(self, points: Tensor) -> Tensor:
        weights = self.log_weights.softmax(0) / (2 * math.pi * self.variance) ** (self.means.shape[1] / 2)
        # Floored, since exp is many times slower where it underflows.
        parts = (torch.cdist(part, self.means).square() / (-2 * self.variance) for part in points.split(1024))
        return torch.cat([exponent.clamp_min(-50).exp() @ weights for exponent in parts])

    def log_density(self, points: Tensor) -> Tensor:
        exponents = self.log_weights.log_softmax(0) - torch.cdist(points, self.means).square() / (2 * self.variance)
        return exponents.logsumexp(-1) - self.means.shape[1] / 2 * math.log(2 * math.pi * self.variance)

    def posterior(self, x: Tensor, t: float) -> "Mixture":
        """p(z | x_t) for one state."""
        spread = t**2 * self.variance + (1 - t) ** 2
        miss = x - t * self.means
        log_weights = self.log_weights - miss.square().sum(-1) / (2 * spread)
        gain = t * self.variance / spread
        return Mixture(self.means + gain * miss, log_weights, self.variance * (1 - t) ** 2 / spread)

    def transition(self, x: Tensor, t: float, t_next: float, rho: float) -> "Mixture":
        """The law of the later state, given one state."""
        z, law = self.posterior(x, t), transition_kernel(t, t_next, rho)
        return Mixture(law.gamma * x + law.alpha * z.means, z.log_weights, law.alpha**2 * z.variance + law.sigma**2)

    def value(self, target: Tensor, width: float) -> Tensor:
        """log E[exp R(z)], for R = −‖z − target‖² / 2 width²."""
        spread = width**2 + self.variance
        near = self.log_weights.log_softmax(0) - (self.means - target).square().sum(-1) / (2 * spread)
        return near.logsumexp(0) + len(target) / 2 * math.log(width**2 / spread)


@dataclass
class Plane:
    """A 2-D distribution in standard units, with its exact denoiser or a trained one.

    A point in the data's units is centre + scale × the model's. Noisy states are shown by the same rule.
    """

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

    def shown(self, x: Tensor) -> np.ndarray:
        """In half the bytes, unless the data lies so far from 0 that float32 would snap it to a lattice."""
        return self.export(x).astype(np.float32 if (np.abs(self.centre) < 100 * self.scale).all() else float)

    def usual_state(self) -> Tensor:
        return self.truth.means.new_tensor([0.3, -0.2])

    def target(self, given: Sequence[float] | None = None) -> Tensor:
        means = self.truth.means
        return self.standardise(given, "The target") if given else means[means[:, 1].argmin()]

    def reward(self, settings: RewardSettings) -> tuple[Reward, dict[str, Any]]:
        """The reward on standard units, and the facts that a figure needs."""
        kind = settings.reward
        if callable(kind):
            centre, scale = (torch.tensor(part).to(self.truth.means) for part in (self.centre, self.scale))
            return lambda z: kind(z * scale + centre), {"reward": "your function"}
        if kind in ("colour", "class") or (kind == "auto" and settings.label):
            raise CutawayError("Colour and class rewards need an image model. Name one, or choose point or region.")
        if kind == "point" or (kind == "auto" and settings.region is None):
            target = self.target(settings.target)
            return near_point(target, settings.width), {"reward": "point", "target": self.export(target).tolist()}
        if settings.region is None:
            raise CutawayError("The region reward needs a region. Draw one, or name a file of its corners.")
        corners = read_points(settings.region)
        if not 3 <= len(corners.values) <= _MOST_CORNERS:
            raise CutawayError(
                f"A region takes 3 to {_MOST_CORNERS} corners; {corners.name} has {len(corners.values):,}."
            )
        reward = inside_region(self.standardise(corners.values, "The region"), settings.width)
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


def wide_mixture(device: torch.device) -> Mixture:
    """64 even Gaussians of deviation 0.5 in 16 dimensions, whose means are standard normal draws."""
    means = torch.tensor(np.random.default_rng(0).normal(size=(64, 16)), dtype=torch.float32, device=device)
    return Mixture(means, means.new_zeros(64), 0.5**2)


def density_grid(law: Mixture, box: Tensor) -> np.ndarray:
    """Rows of y and columns of x across the box, peaking at 1. Kernels are widened to a cell, or some would vanish."""
    x, y = (torch.linspace(low, high, _GRID).to(box) for low, high in box.T.tolist())
    widened = Mixture(law.means, law.log_weights, max(law.variance, float(x[1] - x[0]) ** 2 / 2))
    values = widened.density(torch.cartesian_prod(y, x).flip(1)).view(_GRID, _GRID)
    return (values / values.max()).cpu().numpy().astype(np.float16)


@dataclass(frozen=True)
class Points:
    values: np.ndarray  # (points, 2)
    axes: list[str]
    name: str
    notes: list[str]


def example_points(name: str) -> Points:
    along = np.linspace(0, 1, 150)
    if name == "moons":
        arc = np.stack([np.cos(np.pi * along), np.sin(np.pi * along)], 1)
        values = np.concatenate([arc, [1, 0.5] - arc])
    elif name == "spiral":
        turn = np.pi * np.sqrt(np.linspace(0.25, 16, 300))
        values = np.stack([turn * np.cos(turn), turn * np.sin(turn)], 1) / 6
    else:
        cells = np.indices((28, 28)).reshape(2, -1).T
        values = (cells[(cells // 7).sum(1) % 2 == 0] + 0.5) / 7 - 2
    return Points(values, ["x", "y"], name, [])


def read_points(source: str, columns: Sequence[str] | None = None) -> Points:
    """Two numeric columns. Text, id and label columns are passed over; a third coordinate is refused."""
    table = read_sample_table(source, POINTS)
    named = [name for name in table.frame if plain_name(name) in ("x", "y")]
    if not columns and table.frame.shape[1] > 2:
        table.use("coordinates", named)
        find_id(table), table.columns("label")
    free = {*table.roles.get("coordinates", ()), *table.unused}
    chosen = list(map(table.named, columns)) if columns else [name for name in table.frame if name in free]
    numbers, notes = numeric_columns(table, list(dict.fromkeys(chosen)), _LARGEST), table.notes
    if len(numeric := list(numbers)) != 2:
        found = counted(len(numeric), "numeric column") + f" ({listing(numeric)})" * bool(numeric)
        advice = "Choose two with the columns setting." if len(numeric) > 2 else "Give a row per point, with x and y."
        raise CutawayError(f"{table.name} has {found}, and the points must be 2-D. {advice}")
    if not columns and [plain_name(name) for name in numeric] == ["y", "x"]:
        numeric.reverse()
    table.use("coordinates", numeric)

    values, axes = numbers[numeric].to_numpy(), ["x", "y"] if numeric == ["column 1", "column 2"] else numeric
    whole = ~np.isnan(values).any(1)
    table.rows_used = int(whole.sum())
    if not whole.any():
        raise CutawayError(f"No row of {table.name} has both coordinates. Give a row per point, with x and y.")
    if not whole.all():
        notes.append(f"Left out of {table.name}: {counted(int((~whole).sum()), 'row')} with a missing coordinate.")
    return Points(values[whole], axes, table.name, notes)


def merge_points(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, float]:
    """At most `most` centres, their counts, and the variance lost: points that share a grid cell become their mean."""
    distinct, counts = np.unique(values[:, 0] + 1j * values[:, 1], return_counts=True)  # rows sort 9 × as slowly
    if len(distinct) <= most:
        return np.stack([distinct.real, distinct.imag], 1), counts, 0.0
    shifted = values - values.min(0)

    def cells(side: float) -> np.ndarray:
        place = (shifted / side).astype(np.int64)
        return place[:, 0] << 32 | place[:, 1]

    coarse = 2 * shifted.max()
    fine = coarse / 1e6
    for _ in range(12):
        middle = np.sqrt(fine * coarse)
        fine, coarse = (middle, coarse) if len(pd.unique(cells(middle))) > most else (fine, middle)
    _, cell, counts = np.unique(cells(coarse), return_inverse=True, return_counts=True)
    centres = np.stack([np.bincount(cell, axis) for axis in values.T], 1) / counts[:, None]
    return centres, counts, float(np.square(values - centres[cell]).mean())


def near_point(target: Tensor, width: float) -> Reward:
    """−‖z − target‖² / 2 width²."""
    return lambda z: -(z - target).square().sum(-1) / (2 * width**2)


def inside_region(corners: Tensor, width: float) -> Reward:
    """0 inside the polygon, and −distance² / 2 width² outside it, so that far particles still have a direction."""
    edges = corners.roll(-1, 0) - corners

    def reward(z: Tensor) -> Tensor:
        offset = z[:, None] - corners
        along = ((offset * edges).sum(-1) / edges.square().sum(-1).clamp_min(1e-12)).clamp(0, 1)
        squared = (offset - along[..., None] * edges).square().sum(-1).amin(-1)
        # Inside, a ray to the right crosses the outline an odd number of times.
        spans = (offset[..., 1] < 0) != (offset[..., 1].roll(-1, 1) < 0)
        side = edges[:, 0] * offset[..., 1] - edges[:, 1] * offset[..., 0]
        inside = (spans & (side * edges[:, 1] > 0)).sum(-1) % 2 == 1
        return torch.where(inside, 0.0, -squared / (2 * width**2))

    return reward


class FlowNetwork(nn.Module):
    """Predicts the velocity z − ε. Sines of its inputs let so small a network draw thin shapes."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        widths = [3 * (1 + 2 * _OCTAVES), hidden, hidden, hidden]
        layers = [part for n in range(3) for part in (nn.Linear(widths[n], widths[n + 1]), nn.SiLU())]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden, 2))

    def forward(self, x: Tensor, t: Tensor | float) -> Tensor:
        inputs = torch.cat([x, torch.as_tensor(t).to(x).expand(len(x), 1)], 1)
        angles = (inputs[:, :, None] * 2 ** torch.arange(_OCTAVES, device=x.device)).flatten(1)
        return self.layers(torch.cat([inputs, angles.sin(), angles.cos()], 1))


def save_flow(network: FlowNetwork, plane: Plane, path: Path) -> None:
    """The weights, with the distribution that they were trained on: it is the truth that errors are measured from."""
    weights = {_PREFIX + name: weight.cpu().numpy() for name, weight in network.state_dict().items()}
    save_file(weights | plane.to_arrays(), path, {"plane": json.dumps({"axes": plane.axes, "name": plane.name})})


def load_flow(path: Path, device: torch.device) -> Plane:
    try:
        with safe_open(path, framework="np") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            about = json.loads(file.metadata()["plane"])
        weights = {n.removeprefix(_PREFIX): torch.tensor(a) for n, a in arrays.items() if n.startswith(_PREFIX)}
        with torch.device("meta"):
            network = FlowNetwork(len(weights["layers.0.bias"]))
        network.load_state_dict(weights, assign=True)
        plane = Plane.from_arrays(arrays, about["axes"], about["name"], device)
    except Exception as error:
        raise CutawayError(
            f"{path.name} is not a network saved by glass.train ({first_line(error)}). "
            "Name such a run as run:ID, or the folder of a diffusers pipeline."
        ) from error
    plane.network = from_velocity(network.to(device).eval().requires_grad_(False))
    return plane


def load_denoiser(path: Path) -> Denoiser:
    """The trained `denoise(x, t)`, on the CPU. It works on the data standardised to mean 0 and deviation 1."""
    return load_flow(path, torch.device("cpu")).denoise
