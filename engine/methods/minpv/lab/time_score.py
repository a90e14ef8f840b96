"""Conditional time score matching, and the integral log r(x) = ∫ ∂_t log p_t(x) dt."""

import numpy as np
import torch
from torch import Tensor

from cutaway.engine.methods.minpv.lab.settings import TrainingSettings
from cutaway.engine.methods.minpv.network import BATCH, Network, train_and_keep_best
from cutaway.engine.methods.minpv.paths import Bridge, Path, nodes
from cutaway.engine.methods.minpv.problem import Fold
from cutaway.engine.models.batching import Batcher
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.training.loop import seeded

_TRAINING_TIMES = 4096
_VALIDATION_DRAWS = 4096
_INTEGRAL_NODES = 64
_OUTPUT_SCALE = 0.1  # of the target's spread, most of which is noise
_ROWS_AT_ONCE = 4096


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
    fold: Fold,
    bridge: Bridge,
    path: Path,
    settings: TrainingSettings,
    device: torch.device,
    progress: Progress,
    stage: str,
) -> Network:
    """Regress output i on c_i, with the weight 1/v(t)."""
    table = torch.from_numpy(schedule(bridge, path, (np.arange(_TRAINING_TIMES) + 0.5) / _TRAINING_TIMES)).to(device)

    def draw(sets: list[Tensor], count: int) -> tuple[Tensor, Tensor, Tensor]:
        # Each draw is used with z and with −z, which cancels the target's noise of order 1/σ.
        x0, x1, times = (x[torch.randint(len(x), (count,), device=device)].repeat(2, 1) for x in (*sets, table))
        z = torch.randn(count, bridge.dimensions, device=device)
        x, target = bridge_draws(x0, x1, torch.cat([z, -z]), times)
        return x, _clock(times), target / times[:, -1:]

    def error(network: Network, x: Tensor, clock: Tensor, target: Tensor) -> Tensor:
        out = network(x, clock)
        return (out * (out - 2 * target)).mean()  # without the target's square, which would swamp float32

    training, validation = (on_device(sets, device) for sets in (fold.train, fold.validation))
    with seeded(settings.seed):
        network = Network(bridge.dimensions, settings.width, settings.network == "extended").to(device)
        unseen = draw(validation, _VALIDATION_DRAWS)
    return train_and_keep_best(
        network,
        lambda: error(network, *draw(training, BATCH)),
        lambda candidate: error(candidate, *unseen),
        steps=settings.steps,
        learning_rate=(0.005 if network.extended else 0.01) * min(1, 128 / settings.width),
        seed=settings.seed,
        progress=progress,
        stage=stage,
    )


@torch.no_grad()
def integrate(network: Network, table: np.ndarray, x: np.ndarray, progress: Progress = SILENT) -> np.ndarray:
    """log r at each scaled row of x. `table` is the path's `quadrature`."""
    rows, times = on_device((x, table), next(network.parameters()).device)

    def integral(part: Tensor) -> Tensor:
        progress.check()
        scores = [network(part, clock.expand(len(part), 3)).sum(1) for clock in _clock(times)]
        return times[:, -1] @ torch.stack(scores)

    return torch.cat(list(Batcher(_ROWS_AT_ONCE).map(integral, rows))).cpu().numpy().astype(float)


def on_device(arrays: tuple[np.ndarray, ...], device: torch.device) -> list[Tensor]:
    return [torch.tensor(array, dtype=torch.float32, device=device) for array in arrays]


def _clock(times: Tensor) -> Tensor:
    return 2 * times[:, :3] - 1
