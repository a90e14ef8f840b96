"""`dp.explore`: many seeded releases beside the true mean. None of it is private."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.dp import riemannian
from cutaway.engine.methods.dp.lab.guarantees import Guarantee
from cutaway.engine.methods.dp.lab.mechanism import Mechanism
from cutaway.engine.methods.dp.lab.reading import Data, read_data, written
from cutaway.engine.methods.dp.lab.settings import ExploreSettings
from cutaway.engine.methods.dp.spaces import Hyperbolic, clipped, norm, to_poincare
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

NOT_PRIVATE = "Not private: this run is seeded and shows the truth. Publish only a release made by dp.mean."
_LOSSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)
_LONGEST_CURVED_NOISE = 8.0  # past this, unclipped releases overrun float64
_SHOWN = 300
_MOST_DRAWN_NUMBERS = 2_000_000
_TIMED_RELEASES = 200


def explore(settings: ExploreSettings, progress: Progress) -> Output:
    progress.stage("Finding the mean")
    data = read_data(settings, settings.size, settings.rows, settings.seed)
    space, random = data.space, np.random.default_rng([settings.seed, 1])
    if (settings.rows or 0) > len(data.offsets):
        raise CutawayError(f"The data has {counted(len(data.offsets), 'row')}. Set rows to no more, or leave it empty.")
    offsets = random.permutation(data.offsets)[: settings.rows]
    shift = np.zeros(space.dimension)
    shift[: len(settings.shift)] = settings.shift[: space.dimension]
    mechanism = Mechanism(space, Guarantee.of(dict(settings)), settings.radius, len(offsets), shift)
    mean, count = mechanism.mean(offsets), min(settings.releases, _MOST_DRAWN_NUMBERS // space.dimension)
    unit_noise = mechanism.noise(random.bytes, count) / mechanism.sigma  # shared, so that the curves are smooth

    losses, rows = sorted({*_LOSSES, mechanism.guarantee.loss}), []
    for done, loss in enumerate(losses):
        progress.stage("Releasing at each budget", done, len(losses))
        at_loss = replace(mechanism, guarantee=mechanism.guarantee.with_loss(loss))
        rows.append({"loss": loss} | _summary(at_loss, mean, unit_noise))
    here = rows[losses.index(mechanism.guarantee.loss)]
    outside = int((norm(offsets) > settings.radius).sum())
    output = Output(
        metrics={name: value for name, value in here.items() if name != "loss" and np.isfinite(value)},
        tables={"errors": pd.DataFrame(rows), "footpoints": _by_footpoint(mechanism, mean, unit_noise, progress)},
        arrays=_scene(data, mechanism, offsets, mean, unit_noise)
        | {"true_mean": written(space.exp(data.centre, mean), settings)},
        details={"private": False, "guarantee": str(mechanism.guarantee)},
        warnings=[NOT_PRIVATE, *data.notes],
    )
    output.metrics |= {"rows": len(offsets), "rows_clipped": outside, "dimension": space.dimension, "releases": count}
    output.metrics |= {"sensitivity": mechanism.sensitivity, "noise_scale": mechanism.sigma}
    if len(offsets) < len(data.offsets):
        output.warnings.append(f"A random {len(offsets):,} of the {len(data.offsets):,} rows were used, as rows asks.")
    if outside:
        output.warnings.append(
            f"{outside:,} of the {len(offsets):,} rows were clipped to the ball (the farthest is at "
            f"{norm(offsets).max():.3g}). Errors are measured from the clipped rows' mean."
        )
    if "error_unclipped" not in output.metrics:
        output.warnings.append("The error without clipping is left out: noise this long overruns float64.")
    if "error_riemannian" not in output.metrics:
        output.warnings.append("Riemannian Laplace is left out: at this budget its density has no finite integral.")
    elif "error_unclipped" in output.metrics:
        gaps = _unclipped_errors(mechanism, mean, mechanism.sigma * unit_noise) - here["error_riemannian"]
        output.metrics |= mean_interval(gaps).as_metrics("wrapped_over_riemannian")
        if settings.chain_steps:
            output.metrics |= timings(mechanism, mean, settings.chain_steps, random, progress)
    return output


def timings(
    mechanism: Mechanism, mean: np.ndarray, steps: int, random: np.random.Generator, progress: Progress
) -> dict[str, float]:
    """CPU seconds for one release by each route, from the known mean to a point of the manifold."""
    progress.stage("Timing the Markov chain")
    space, started = mechanism.space, time.thread_time()
    for _ in range(_TIMED_RELEASES):
        space.exp(space.origin, mechanism.wrap(mean, mechanism.noise(random.bytes, 1)))
    release, started = (time.thread_time() - started) / _TIMED_RELEASES, time.thread_time()
    point = space.exp(space.origin, mean)
    riemannian.metropolis(space, point, _baseline_sigma(mechanism), steps, random, check=progress.check)
    return {"seconds_release": release, "seconds_chain": time.thread_time() - started}


def _summary(mechanism: Mechanism, mean: np.ndarray, unit_noise: np.ndarray) -> dict[str, float]:
    """Mean distances to the true mean. `bound` is the paper's: the noise's length, and twice the footpoint's error."""
    space, noise = mechanism.space, mechanism.sigma * unit_noise
    from_footpoint = float(norm(space.log_between(mechanism.footpoint, mean)))
    return {
        "error": float(norm(space.log_between(mean, mechanism.wrap(mean, noise))).mean()),
        "error_unclipped": float(_unclipped_errors(mechanism, mean, noise).mean()),
        "error_riemannian": riemannian.expected_error(space, _baseline_sigma(mechanism)),
        "error_footpoint": from_footpoint,
        "error_flat": mechanism.noise_length,
        "bound": mechanism.noise_length + 2 * from_footpoint,
    }


def _unclipped_errors(mechanism: Mechanism, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The paper's form. An isometry takes the footpoint to the origin, where the noise is simply added."""
    if mechanism.space.kappa and mechanism.noise_length > _LONGEST_CURVED_NOISE:
        return np.full(len(noise), np.nan)
    tangent = mechanism.space.log_between(mechanism.footpoint, mean)
    return norm(mechanism.space.log_between(tangent, tangent + noise))


def _baseline_sigma(mechanism: Mechanism) -> float:
    return mechanism.sensitivity / mechanism.guarantee.pure_epsilon


def _by_footpoint(mechanism: Mechanism, mean: np.ndarray, unit_noise: np.ndarray, progress: Progress) -> pd.DataFrame:
    """The unclipped error as the footpoint leaves the mean, along an axis on which the space is curved."""
    space, rows = mechanism.space, []
    away = np.zeros(space.dimension)
    away[:2] = [1, -1][: space.dimension]
    for distance in np.linspace(0, 4, 9):
        progress.check()
        moved = replace(mechanism, footpoint=space.exp_from(mean, distance * away / norm(away)))
        rows.append((distance, _unclipped_errors(moved, mean, mechanism.sigma * unit_noise).mean()))
    return pd.DataFrame(rows, columns=["distance", "error_unclipped"])


def _scene(
    data: Data, mechanism: Mechanism, offsets: np.ndarray, mean: np.ndarray, unit_noise: np.ndarray
) -> dict[str, np.ndarray]:
    """Each group's first two offsets, and its points: for matrices, the block of the first two variables."""
    space, shown = data.space, min(_SHOWN, _MOST_DRAWN_NUMBERS // data.space.dimension)
    groups = {
        "rows": clipped(offsets[:shown], mechanism.radius),
        "releases": mechanism.wrap(mean, mechanism.sigma * unit_noise[:shown]),
        "mean": mean[None],
        "footpoint": mechanism.footpoint[None],
    }
    if isinstance(space, Hyperbolic):
        turn = np.linspace(0, 2 * np.pi, 120)
        circle = mechanism.radius * np.stack([np.cos(turn), np.sin(turn)], 1)
        groups["ball"] = np.pad(circle, ((0, 0), (0, space.dimension)))[:, : space.dimension]
    arrays = {}
    for name, group in groups.items():
        arrays[f"{name}_offsets"] = _first_two(group)
        points = space.exp(data.centre, group)
        arrays[f"{name}_points"] = points[:, :2, :2] if points.ndim == 3 else _first_two(to_poincare(points))
    return arrays


def _first_two(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows[:, :2], ((0, 0), (0, 1)))[:, :2]
