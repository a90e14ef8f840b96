"""`dp.mean`, the one real release, and `dp.ledger`. `dp.explore` and `dp.audit` are seeded studies, and not private."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, softmax

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.dp import SPACES, Guarantee, Ledger, Mechanism, Space, private_mean
from cutaway.engine.methods.dp.lab.data import Data, read_data, read_numbers, read_points
from cutaway.engine.methods.dp.lab.settings import (
    CONFIDENCE,
    GUARANTEE_SETTINGS,
    AuditSettings,
    ExploreSettings,
    LedgerSettings,
    MeanSettings,
    is_example,
)
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_NOT_PRIVATE = "Not private: this run is seeded and shows the truth. Publish only a release made by dp.mean."
_EXAMPLE = "This is a release of a built-in example, and of no data of yours. It was entered in the examples' ledger."
_LOSSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0)
_LONGEST_CURVED_NOISE = 8.0  # past this, unclipped releases overrun float64
_SHOWN = 300
_MOST_DRAWN_NUMBERS = 2_000_000
_TIMED_RELEASES = 50
_OUTLIER = 2.0  # the odd row's distance, in radii
_AT_ONCE = 10_000
_MOST_AUDITED_NUMBERS = 200_000  # at once
_MOST_RADIUS = 5.0
_NODES = 200
_DIRECTION_WORK = 3000  # directions times curvatures, for each length


def mean(settings: MeanSettings, progress: Progress) -> Output:
    """The reader's notes are left out: like a count of clipped rows, they would leak."""
    progress.stage("Reading the data")
    points, name, _ = read_points(settings)
    example = is_example(settings.data)
    public = (*GUARANTEE_SETTINGS, "radius", "metric", "scale", "coordinates", "rows_per_person", "budget")
    release = private_mean(
        points,
        **{setting: getattr(settings, setting) for setting in public},
        centre=read_numbers(settings, "centre").values,
        footpoint=read_numbers(settings, "footpoint").values,
        ledger=Ledger(settings.ledger, examples=example),
        name=name,
        progress=progress,
    )
    mechanism, guarantee = release.mechanism, release.mechanism.guarantee
    return Output(
        metrics={
            "rows": mechanism.rows,
            "sensitivity": mechanism.sensitivity,
            "noise_scale": mechanism.sigma,
            "noise_length": mechanism.noise_length,
            "error_bound": mechanism.error_bound,
        },
        arrays={"private_mean": release.value, "centre": release.centre, "footpoint": release.footpoint},
        details={
            "guarantee": str(guarantee),
            "noise": "Laplace" if guarantee.is_laplace else "Gaussian",
            "grid": mechanism.grid,
            "example": example,
        },
        warnings=[_EXAMPLE] * example + release.warnings,
    )


def account(settings: LedgerSettings, progress: Progress) -> Output:
    if settings.lift_budget and settings.budget is not None:
        raise CutawayError("A budget cannot be set and lifted at once. Choose one.")
    ledger = Ledger(settings.ledger, examples=settings.examples)
    if settings.lift_budget or settings.budget is not None:
        ledger.set_budget(settings.budget)
    spent = ledger.read()
    metrics = {name: getattr(spent, name) for name in ("epsilon", "delta", "laplace_epsilon", "gaussian_mu")}
    if spent.budget is not None:
        metrics |= {"budget": spent.budget, "epsilon_left": max(spent.budget - spent.epsilon, 0)}
    releases = pd.DataFrame(spent.releases, columns=["time", "guarantee", "laplace", "gaussian"])
    return Output({"releases": len(releases)} | metrics, {"releases": releases})


def explore(settings: ExploreSettings, progress: Progress) -> Output:
    progress.stage("Finding the mean")
    data = read_data(settings, settings.size, settings.rows, settings.seed)
    space, random = data.chart.space, np.random.default_rng([settings.seed, 1])
    if (settings.rows or 0) > len(data.offsets):
        raise CutawayError(f"The data has {counted(len(data.offsets), 'row')}. Set rows to no more, or leave it empty.")
    offsets = random.permutation(data.offsets)[: settings.rows]
    shift = np.zeros(space.dimension)
    shift[: len(settings.shift)] = settings.shift[: space.dimension]
    mechanism = Mechanism(space, settings.guarantee(), settings.radius, len(offsets), shift)
    mean, count = mechanism.mean(offsets), min(settings.releases, _MOST_DRAWN_NUMBERS // space.dimension)
    # One draw is scaled to every budget, so that the curves are smooth.
    unit_noise = mechanism.noise(random.bytes, count).astype(float) * mechanism.grid / mechanism.sigma

    losses, rows = sorted({*_LOSSES, mechanism.guarantee.loss}), []
    for done, loss in enumerate(losses):
        progress.stage("Releasing at each budget", done, len(losses))
        at_loss = replace(mechanism, guarantee=mechanism.guarantee.with_loss(loss))
        rows.append({"loss": loss} | _summary(at_loss, mean, unit_noise))
    here = rows[losses.index(mechanism.guarantee.loss)]
    outside = int((Space.norm(offsets) > settings.radius).sum())
    output = Output(
        metrics={name: value for name, value in here.items() if name != "loss" and np.isfinite(value)},
        tables={"errors": pd.DataFrame(rows), "footpoints": _by_footpoint(mechanism, mean, unit_noise, progress)},
        arrays=_plotted_points(data, mechanism, offsets, mean, unit_noise)
        | {"true_mean": data.chart.write(space.exp(data.chart.centre, mean))},
        details={"private": False, "guarantee": str(mechanism.guarantee)},
        warnings=[_NOT_PRIVATE, *(data.table.notes if data.table else ())],
    )
    output.metrics |= {"rows": len(offsets), "rows_clipped": outside, "dimension": space.dimension, "releases": count}
    output.metrics |= {"sensitivity": mechanism.sensitivity, "noise_scale": mechanism.sigma}
    if len(offsets) < len(data.offsets):
        if data.table:
            data.table.rows_used = len(offsets)
        output.warnings.append(f"A random {len(offsets):,} of the {len(data.offsets):,} rows were used, as rows asks.")
    if outside:
        output.warnings.append(
            f"{outside:,} of the {len(offsets):,} rows were clipped to the ball (the farthest is at "
            f"{Space.norm(offsets).max():.3g}). Errors are measured from the clipped rows' mean."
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
        space.exp(space.origin, mechanism.wrap(mechanism.perturb(mean, mechanism.noise(os.urandom, 1))))
    release, started = (time.thread_time() - started) / _TIMED_RELEASES, time.thread_time()
    point = space.exp(space.origin, mean)
    metropolis(space, point, _baseline_sigma(mechanism), steps, random, check=progress.check)
    return {"seconds_release": release, "seconds_chain": time.thread_time() - started}


def _summary(mechanism: Mechanism, mean: np.ndarray, unit_noise: np.ndarray) -> dict[str, float]:
    """Mean distances to the true mean. `bound` is the paper's: the noise's length, and twice the footpoint's error."""
    space, noise = mechanism.space, mechanism.sigma * unit_noise
    tangent = mechanism.tangent(mean)
    from_footpoint = float(Space.norm(tangent))
    return {
        "error": float(Space.norm(space.log_between(mean, mechanism.wrap(tangent + noise))).mean()),
        "error_unclipped": float(_unclipped_errors(mechanism, mean, noise).mean()),
        "error_riemannian": expected_error(space, _baseline_sigma(mechanism)),
        "error_footpoint": from_footpoint,
        "error_flat": mechanism.noise_length,
        "bound": mechanism.noise_length + 2 * from_footpoint,
    }


def _unclipped_errors(mechanism: Mechanism, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The paper's form. An isometry takes the footpoint to the origin, where the noise is simply added."""
    if mechanism.space.kappa and mechanism.noise_length > _LONGEST_CURVED_NOISE:
        return np.full(len(noise), np.nan)
    tangent = mechanism.tangent(mean)
    return Space.norm(mechanism.space.log_between(tangent, tangent + noise))


def _baseline_sigma(mechanism: Mechanism) -> float:
    return mechanism.sensitivity / mechanism.guarantee.pure_epsilon


def _by_footpoint(mechanism: Mechanism, mean: np.ndarray, unit_noise: np.ndarray, progress: Progress) -> pd.DataFrame:
    """The unclipped error as the footpoint leaves the mean, along an axis on which the space is curved."""
    space, rows = mechanism.space, []
    away = np.zeros(space.dimension)
    away[:2] = [1, -1][: space.dimension]
    for distance in np.linspace(0, 4, 9):
        progress.check()
        moved = replace(mechanism, footpoint=space.exp_from(mean, distance * away / Space.norm(away)))
        rows.append((distance, _unclipped_errors(moved, mean, mechanism.sigma * unit_noise).mean()))
    return pd.DataFrame(rows, columns=["distance", "error_unclipped"])


def _plotted_points(
    data: Data, mechanism: Mechanism, offsets: np.ndarray, mean: np.ndarray, unit_noise: np.ndarray
) -> dict[str, np.ndarray]:
    """Each group's first two offsets, and its points: for matrices, the block of the first two variables."""
    space, shown = data.chart.space, min(_SHOWN, _MOST_DRAWN_NUMBERS // data.chart.space.dimension)
    groups = {
        "rows": Space.clip(offsets[:shown], mechanism.radius),
        "releases": mechanism.wrap(mechanism.tangent(mean) + mechanism.sigma * unit_noise[:shown]),
        "mean": mean[None],
        "footpoint": mechanism.footpoint[None],
    }
    if space.is_hyperbolic:
        turn = np.linspace(0, 2 * np.pi, 120)
        circle = mechanism.radius * np.stack([np.cos(turn), np.sin(turn)], 1)
        groups["ball"] = np.pad(circle, ((0, 0), (0, space.dimension)))[:, : space.dimension]
    arrays = {}
    for name, group in groups.items():
        arrays[f"{name}_offsets"] = _first_two(group)
        points = space.exp(data.chart.centre, group)
        arrays[f"{name}_points"] = (
            points[:, :2, :2]
            if points.ndim == 3
            else _first_two(replace(data.chart, coordinates="poincare").write(points))
        )
    return arrays


def _first_two(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows[:, :2], ((0, 0), (0, 1)))[:, :2]


def audit(settings: AuditSettings, progress: Progress) -> Output:
    """A lower bound on the privacy loss, from releases alone. It can refute a guarantee, and never prove it.

    The two data sets have every row at the centre but one, which lies far out on one side or on the other. The test
    of the low bits sets the second beside one with every row at the centre, whose mean is 0 and rounds nothing away.
    """
    space, guarantee = SPACES[settings.metric](settings.size), settings.guarantee()
    if settings.fault == "per-coordinate" and not guarantee.is_laplace:
        raise CutawayError("Gaussian noise is rightly drawn per coordinate. Plant that fault with epsilon alone.")
    if settings.radius > _MOST_RADIUS:
        raise CutawayError(f"The audit takes a radius of at most {_MOST_RADIUS:g}, to keep its odd row within float64.")
    mechanism = Mechanism(space, guarantee, settings.radius, settings.rows, np.zeros(space.dimension))
    direction, random = np.full(space.dimension, space.dimension**-0.5), np.random.default_rng(settings.seed)
    means = [_mean_with(side * _OUTLIER * settings.radius * direction, mechanism, settings.fault) for side in (-1, 1)]

    scores, finest = np.empty((2, 2, settings.releases))
    at_once = min(_AT_ONCE, _MOST_AUDITED_NUMBERS // space.dimension)
    for start in range(0, settings.releases, at_once):
        progress.stage("Releasing from both data sets", start, settings.releases)
        part = slice(start, start + at_once)
        for side, mean in enumerate(means):
            perturb = perturbation(mechanism, random, min(at_once, settings.releases - start), settings.fault)
            published = space.exp(space.origin, mechanism.wrap(perturb(mean)))
            scores[side, part] = _score(space.log(space.origin, published), means, guarantee, settings.fault)
            finest[side, part] = _finest_bit(perturb(side * mean))

    picking = np.array_split(finest, 2, axis=1)[0].mean(1)  # which side has the finer bits is learnt from this half
    from_bits = lower_bound(-finest[picking.argsort()[::-1]], guarantee)[0]
    found, false_rate, true_rate = lower_bound(scores, guarantee)
    rates = np.unique(np.concatenate([np.geomspace(10 / settings.releases, 1, 60), np.linspace(0.02, 1, 50)]))
    false_rates, true_rates = _passing(scores, np.quantile(scores[0], 1 - rates)) / settings.releases
    curve = {"false_positive_rate": false_rates, "true_positive_rate": true_rates}
    return Output(
        metrics={
            "stated": guarantee.loss,
            "lower_bound": found,
            "low_bits_bound": from_bits,
            "violated": int(max(found, from_bits) > guarantee.loss),
            "false_positive_rate": false_rate,
            "true_positive_rate": true_rate,
        },
        tables={"roc": pd.DataFrame(curve | {"limit": guarantee.most_power(false_rates)})},
        details={"private": False, "guarantee": str(guarantee), "symbol": guarantee.symbol},
        warnings=[_NOT_PRIVATE],
    )


def lower_bound(scores: np.ndarray, guarantee: Guarantee) -> tuple[float, float, float]:
    """The loss that the scores prove, and the test's two rates. One half picks the threshold; the other tests it."""
    picking, testing = np.array_split(scores, 2, axis=1)
    thresholds = np.quantile(picking[0], 1 - np.geomspace(1 / picking.shape[1], 0.9, 200))
    thresholds = np.concatenate([thresholds, np.nextafter(thresholds, np.inf)])  # for scores that tie
    best = _proved(_passing(picking, thresholds), picking.shape[1], guarantee).argmax()
    passed, trials = _passing(testing, thresholds[[best]]), testing.shape[1]
    return guarantee.loss_at(float(_proved(passed, trials, guarantee)[0])), passed[0, 0] / trials, passed[1, 0] / trials


def _proved(passed: np.ndarray, trials: int, guarantee: Guarantee) -> np.ndarray:
    """The least Δ/σ that Clopper–Pearson bounds on the two rates allow.

    For pure DP that holds of any mechanism. The other guarantees are read off the Gaussian curve, since a direct test
    of (ε, δ) needs events as rare as δ, and misses halved noise.
    """

    def least(hits: np.ndarray) -> np.ndarray:
        return np.where(hits > 0, betaincinv(hits.clip(1), trials - hits + 1, (1 - CONFIDENCE) / 2), 0.0)

    false, true = 1 - least(trials - passed[0]), least(passed[1])
    true = np.maximum(true, false)
    if guarantee.is_laplace:
        return np.log(true / false)
    return ndtri(true.clip(max=1 - 1e-15)) - ndtri(false.clip(max=1 - 1e-15))


def _passing(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return np.stack([len(side) - np.searchsorted(np.sort(side), thresholds) for side in scores])


def _mean_with(odd_row: np.ndarray, mechanism: Mechanism, fault: str) -> np.ndarray:
    offsets = np.vstack([np.zeros((mechanism.rows - 1, len(odd_row))), odd_row])
    if fault == "no-clipping":
        return mechanism.space.mean(offsets, 1e-5)
    return mechanism.mean(offsets)


def perturbation(
    mechanism: Mechanism, random: np.random.Generator, count: int, fault: str
) -> Callable[[np.ndarray], np.ndarray]:
    """Draws noise, and returns the function that adds it to a mean, with the planted fault.

    "floating-point" is the textbook mechanism: noise of the right law, drawn and added in float64.
    """
    shape = (count, mechanism.space.dimension)
    if fault == "floating-point":
        noise = random.standard_normal(shape)
        if mechanism.guarantee.is_laplace:
            noise *= (random.gamma(shape[1], size=count) / Space.norm(noise))[:, None]
        return lambda mean: mechanism.tangent(mean) + mechanism.sigma * noise
    if fault == "per-coordinate":
        steps = random.laplace(0, mechanism.sigma / mechanism.grid, shape).round()
    else:
        steps = mechanism.noise(random.bytes, count) // (2 if fault == "half-noise" else 1)
    return lambda mean: mechanism.perturb(mean, steps)


def _finest_bit(vectors: np.ndarray) -> np.ndarray:
    """For each vector, the exponent of the smallest power of two in the binary digits of any coordinate."""
    fractions, exponents = np.frexp(vectors)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return np.where(digits, exponents - 54 + np.frexp(digits & -digits)[1], 0).min(1)


def _score(released: np.ndarray, means: list[np.ndarray], guarantee: Guarantee, fault: str) -> np.ndarray:
    """The log-likelihood ratio, up to its scale: the auditor knows the mechanism, with its fault."""
    if not guarantee.is_laplace:
        return released @ (means[1] - means[0])
    length = (lambda v: np.abs(v).sum(1)) if fault == "per-coordinate" else Space.norm
    return length(released - means[0]) - length(released - means[1])


def metropolis(
    space: Space,
    mean: np.ndarray,
    sigma: float,
    steps: int,
    random: np.random.Generator,
    chains: int = 1,
    check: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """The baseline, Riemannian Laplace (Reimherr et al.), with density ∝ exp(−dist(x, mean)/σ) against the volume.

    Returns each chain's last point. A short chain stays too near the mean, and is then not private.
    """
    points, distances = np.stack([mean] * chains), np.zeros(chains)
    for step in range(steps):
        proposed = space.exp(points, 2 * sigma * random.standard_normal((chains, space.dimension)))
        further = space.distance(mean, proposed)
        accepted = further - distances < random.exponential(sigma, chains)
        points[accepted], distances[accepted] = proposed[accepted], further[accepted]
        if step % 200 == 0:
            check()
    return points


def _has_law(space: Space, sigma: float) -> bool:
    """The density must fall faster than the volume grows."""
    if space.is_hyperbolic:
        return sigma * (space.size - 1) < 1
    return not space.kappa or sigma * math.sqrt(space.size * (space.size**2 - 1) / 12) < 1


def expected_error(space: Space, sigma: float) -> float:
    """The baseline's mean distance, as a perfectly mixed chain would give it. NaN if there is no law.

    It is integrated in polar coordinates, where each curvature −k² multiplies the flat volume by sinh(kρ)/kρ.
    """
    if not space.kappa:
        return sigma * space.dimension
    if not _has_law(space, sigma):
        return math.nan
    rates, d = _rates(space), space.dimension
    slowest = 1 / sigma - rates.sum(1).max()
    far = (d + 8 * math.sqrt(d) + 8) / slowest
    step = (np.arange(_NODES) + 0.5) / _NODES
    lengths = far * step**2
    bent = lengths[:, None, None] * rates
    stretch = (bent + np.log(-np.expm1(-2 * bent) / (2 * bent))).sum(2)
    flat = (d - 1) * np.log(lengths) - lengths / sigma + np.log(step)
    return float(softmax(flat[:, None] + stretch).sum(1) @ lengths)


def _rates(space: Space) -> np.ndarray:
    """The k of each curvature, for a sample of directions. In hyperbolic space all directions are alike."""
    if space.is_hyperbolic:
        return np.ones((1, space.size - 1))
    lower, upper = np.triu_indices(space.size, 1)
    directions = np.random.default_rng(0).normal(size=(max(4, _DIRECTION_WORK // space.dimension), space.dimension))
    values = np.linalg.eigvalsh(space.as_matrix(directions / Space.norm(directions)[:, None]))
    return (values[:, upper] - values[:, lower]) / 2
