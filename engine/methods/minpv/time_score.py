"""Conditional time score matching, the integral log r(x) = ∫ ∂_t log p_t(x) dt, and a classifier to compare with."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from cutaway.engine.methods.minpv.paths import Bridge, Path, nodes
from cutaway.engine.models.batching import Batcher
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded, train

_TRAINING_TIMES = 4096
_VALIDATION_DRAWS = 4096
_INTEGRAL_NODES = 64
_OUTPUT_SCALE = 0.1  # of the target's spread, most of which is noise
_ROWS_AT_ONCE = 4096
_MOST_VALIDATION_ROWS = 4096
BATCH = 256
_FEW_DIMENSIONS = 8
_WAVES = 32
_TOP_FREQUENCY = 8.0
_CHECKS = 24
_SLACK = 2.0  # standard errors. The loss is noisy, and its lowest point is often at a network that is still too flat
_AVERAGING = 0.03  # the newest weights' share of the running average


@dataclass(frozen=True)
class Fold:
    """Scaled rows, as (denominator, numerator) pairs. `held` numbers the numerator's rows in `test`."""

    train: tuple[np.ndarray, np.ndarray]
    validation: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray]
    held: np.ndarray


@dataclass(frozen=True)
class Training:
    """What the time score and the classifier share."""

    width: int
    extended: bool
    steps: int
    seed: int
    device: torch.device


@dataclass(frozen=True)
class TimeScore:
    """A trained network, with the `quadrature` of its path."""

    network: "Network"
    table: np.ndarray

    @torch.no_grad()
    def __call__(self, x: np.ndarray, progress: Progress = SILENT) -> np.ndarray:
        """log r at each scaled row of x."""
        rows, times = on_device((x, self.table), next(self.network.parameters()).device)

        def integral(part: Tensor) -> Tensor:
            progress.check()
            scores = [self.network(part, clock.expand(len(part), 3)).sum(1) for clock in _clock(times)]
            return times[:, -1] @ torch.stack(scores)

        return torch.cat(list(Batcher(_ROWS_AT_ONCE).map(integral, rows))).cpu().numpy().astype(float)


def schedule(bridge: Bridge, path: Path, t: np.ndarray) -> np.ndarray:
    """A row for each time: t, α, β, α̇, β̇, σ, σ̇, and the unit of the network's outputs."""
    curve = path(t)
    variance = bridge.variance_at(t, curve)
    # A drawn path may stand still, and the weight 1/v(t) would then have no bound.
    unit = _OUTPUT_SCALE * np.sqrt(variance.clip(0.01 * bridge.variance(path)) / bridge.dimensions)
    return np.stack([t, *curve, *bridge.sigma(t, curve), unit], 1).astype(np.float32)


def quadrature(bridge: Bridge, path: Path) -> np.ndarray:
    """The schedule at the integral's nodes, with each node's weight folded into its unit."""
    t, weights = nodes(_INTEGRAL_NODES)
    table = schedule(bridge, path, t)
    table[:, -1] *= weights
    return table


def bridge_draws(x0: Tensor, x1: Tensor, z: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
    """x_t, and each coordinate's conditional score c_i = (σ̇/σ)(z_i² − 1) + (α̇ x0_i + β̇ x1_i) z_i / σ."""
    _, alpha, beta, d_alpha, d_beta, sigma, d_sigma, _ = times.T[..., None]
    return alpha * x0 + beta * x1 + sigma * z, (d_sigma * (z**2 - 1) + (d_alpha * x0 + d_beta * x1) * z) / sigma


def fit_time_score(
    fold: Fold, bridge: Bridge, path: Path, settings: Training, progress: Progress, stage: str
) -> TimeScore:
    """Regress output i on c_i, with the weight 1/v(t)."""
    device = settings.device
    table = torch.from_numpy(schedule(bridge, path, (np.arange(_TRAINING_TIMES) + 0.5) / _TRAINING_TIMES)).to(device)

    def draw(sets: list[Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
        # Each draw is used with z and with −z, which cancels the target's noise of order 1/σ.
        x0, x1, times = (x[torch.randint(len(x), (count,), device=device)].repeat(2, 1) for x in (*sets, table))
        z = torch.randn(count, bridge.dimensions, device=device)
        x, target = bridge_draws(x0, x1, torch.cat([z, -z]), times)
        return x, _clock(times), target / times[:, -1:]

    def errors(network: Network, x: Tensor, clock: Tensor, target: Tensor) -> Tensor:
        out = network(x, clock)
        return out * (out - 2 * target)  # without the target's square, which would swamp float32

    training, validation = (on_device(sets, device) for sets in (fold.train, fold.validation))
    with seeded(settings.seed):
        network = Network(bridge.dimensions, settings.width, settings.extended).to(device)
        unseen = draw(validation, _VALIDATION_DRAWS)
    best = train_and_keep_best(
        network,
        lambda: errors(network, *draw(training, BATCH)).mean(),
        lambda candidate: errors(candidate, *unseen).view(2, _VALIDATION_DRAWS, -1).mean((0, 2)),
        slack=_SLACK * network.extended,
        steps=settings.steps,
        learning_rate=(0.005 if network.extended else 0.01) * min(1, 128 / settings.width),
        seed=settings.seed,
        progress=progress,
        stage=stage,
    )
    return TimeScore(best, quadrature(bridge, path))


def on_device(arrays: tuple[np.ndarray, ...], device: torch.device) -> list[Tensor]:
    return [torch.tensor(array, dtype=torch.float32, device=device) for array in arrays]


def _clock(times: Tensor) -> Tensor:
    return 2 * times[:, :3] - 1


def fit_classifier(
    fold: Fold, settings: Training, progress: Progress, stage: str
) -> Callable[[np.ndarray], np.ndarray]:
    """The logit of a classifier with the time score's network, steps and early stopping."""
    device = settings.device
    training = on_device(fold.train, device)
    validation = [x[:_MOST_VALIDATION_ROWS] for x in on_device(fold.validation, device)]

    def logits(network: Network, x: Tensor) -> Tensor:
        return network(x, x.new_zeros(len(x), 3)).sum(1) / x.shape[1] ** 0.5

    def error(network: Network, x0: Tensor, x1: Tensor) -> Tensor:
        on_x0, on_x1 = logits(network, torch.cat([x0, x1])).split([len(x0), len(x1)])
        return softplus(on_x0).mean() + softplus(-on_x1).mean()

    with seeded(settings.seed):
        network = Network(training[0].shape[1], settings.width, settings.extended).to(device)
    best = train_and_keep_best(
        network,
        lambda: error(network, *(x[torch.randint(len(x), (BATCH,), device=device)] for x in training)),
        lambda candidate: error(candidate, *validation),
        steps=settings.steps,
        learning_rate=0.003,
        seed=settings.seed,
        progress=progress,
        stage=stage,
    )
    return lambda x: logits(best, *on_device((x,), device)).cpu().numpy().astype(float)


class Network(nn.Module):
    """An output for each coordinate, from x (n, d) and a `clock` (n, 3) that says where on the path it is.

    `extended` adds what a perceptron learns slowly. One is the product of two linear maps of x, gated by the clock,
    which is the form of each coordinate's time score between Gaussians. The other, in few dimensions, is waves
    over x as further inputs, for fine detail.
    """

    waves: Tensor

    def __init__(self, dimensions: int, width: int, extended: bool) -> None:
        super().__init__()
        count = _WAVES if extended and dimensions <= _FEW_DIMENSIONS else 0
        directions = nn.functional.normalize(torch.randn(dimensions, count), dim=0)
        self.register_buffer("waves", directions * torch.linspace(1, _TOP_FREQUENCY, count))
        first, last = nn.Linear(dimensions + 3 + 2 * count, width), nn.Linear(width, dimensions)
        self.perceptron = nn.Sequential(first, nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last)
        self.extended, small = extended, [last]
        if extended:
            self.maps, gates = nn.Linear(dimensions, 2 * dimensions), nn.Linear(32, 4 * dimensions)
            self.gates = nn.Sequential(nn.Linear(3, 32), nn.SiLU(), gates)
            small += [self.maps, gates]
        with torch.no_grad():
            first.weight[:, : dimensions + 3] *= (first.in_features / (dimensions + 3)) ** 0.5  # as with no waves
            for layer in small:
                layer.weight.mul_(0.1)
                layer.bias.mul_(0.1)

    def forward(self, x: Tensor, clock: Tensor) -> Tensor:
        phases = x @ self.waves
        out = self.perceptron(torch.cat([x, clock, phases.sin(), phases.cos()], 1))
        if not self.extended:
            return out
        left, right = self.maps(x).chunk(2, 1)
        a, b, c, offset = self.gates(clock).chunk(4, 1)
        return out + (x + a * left) * (b * x + (1 + c) * right) + offset


def train_and_keep_best(
    network: Network,
    loss: Callable[[], Tensor],
    validate: Callable[[Network], Tensor],
    *,
    steps: int,
    learning_rate: float,
    seed: int,
    progress: Progress,
    stage: str,
    slack: float = 0.0,
) -> Network:
    """The running average of the weights, at the step where `validate` was lowest.

    With `slack`, `validate` gives each draw's loss, and the last step within that many standard errors of it is taken.
    """
    average = deepcopy(network).requires_grad_(False)
    best, lowest = average, torch.tensor(torch.inf)
    checks = set((steps * np.linspace(0, 1, _CHECKS + 1) ** 2).astype(int).tolist())

    def after_step(step: int) -> None:
        nonlocal best, lowest
        for kept, new in zip(average.parameters(), network.parameters(), strict=True):
            kept.lerp_(new, max(_AVERAGING, 2 / (step + 2)))
        if step + 1 in checks:
            rise = (losses := validate(average)) - lowest
            if rise.mean() < 0:
                best, lowest = deepcopy(average), losses
            elif slack and rise.mean() < slack * rise.std() / len(rise) ** 0.5:
                best = deepcopy(average)

    train(
        network,
        lambda _: loss(),
        steps=steps,
        learning_rate=learning_rate,
        clip=None,
        seed=seed,
        progress=progress,
        curve=None,  # the loss is nearly all noise that no network can remove
        stage=stage,
        after_step=after_step,
    )
    return best
