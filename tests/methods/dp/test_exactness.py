"""The steps of the privacy argument in docs/dp.md, each against exact laws or 60-digit arithmetic."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from cutaway.engine import run
from cutaway.engine.methods.dp import SPACES, Chart, Guarantee, Mechanism, private_mean
from cutaway.engine.methods.dp.lab.experiments import perturbation
from cutaway.engine.methods.dp.sampling import rounded_noise

GUARANTEES = [{"epsilon": 1.0}, {"epsilon": 1.0, "delta": 1e-5}, {"mu": 1.0}, {"epsilon": 1.0, "order": 4.0}]
NEIGHBOURS = [np.array([np.eye(2)] * 99 + [last]) for last in (np.eye(2), [[1, 1.4], [1.4, 2.96]])]


def fits(cells, chances):
    """The p-value of the counts of 0, 1, …, with all the later cells as one."""
    counts = np.bincount(cells.astype(int).clip(max=len(chances)), minlength=len(chances) + 1)
    return stats.chisquare(counts, len(cells) * np.append(chances, 1 - np.sum(chances))).pvalue


@pytest.mark.parametrize(
    ("bits", "count"),
    [
        (64, 50_000),
        (3, 2000),
        pytest.param(64, 10**6, marks=pytest.mark.slow),
        pytest.param(1, 20_000, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("law", [stats.norm, stats.laplace])
def test_each_integer_has_the_chance_of_its_cell_however_often_digits_tie(law, bits, count):
    entropy = np.random.default_rng(0).bytes
    noise = rounded_noise(entropy, count, 1, 5, laplace=law is stats.laplace, digit_bits=bits)[:, 0]
    assert fits(abs(noise), np.diff(2 * law.cdf((np.arange(14) + 0.5) / 5) - 1, prepend=0)) > 0.001
    assert stats.binomtest(sum(noise > 0), sum(noise != 0)).pvalue > 0.001


def test_laplace_noise_is_spherical():
    noise = abs(rounded_noise(np.random.default_rng(0).bytes, 30_000, 2, 1, laplace=True))
    cells = [(x, y) for x in range(4) for y in range(4)]
    chances = [
        integrate.dblquad(lambda a, b: math.exp(-math.hypot(a, b)), max(x - 0.5, 0), x + 0.5, max(y - 0.5, 0), y + 0.5)
        for x, y in cells
    ]
    assert fits(np.where(noise.max(1) < 4, noise @ [4, 1], 16), np.array(chances)[:, 0] * 4 / (2 * np.pi)) > 0.001


def test_noise_wider_than_a_digit_has_random_low_bits():
    noise = rounded_noise(np.random.default_rng(0).bytes, 2000, 2, 2**100, laplace=True).ravel()
    assert fits(noise % 16, np.full(15, 1 / 16)) > 0.001


@pytest.mark.parametrize("metric", SPACES)
@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_the_audit_finds_the_low_bits_of_floating_point_noise(metric, guarantee):
    found = run("dp.audit", metric=metric, releases=12_000, fault="floating-point", **guarantee).metrics
    assert found["lower_bound"] <= 1 < found["low_bits_bound"] and found["violated"]


def test_the_audit_finds_a_mean_that_was_not_rounded_to_the_grid(monkeypatch):
    monkeypatch.setattr(Mechanism, "perturb", lambda self, mean, noise: mean + noise.astype(float) * self.grid)
    assert run("dp.audit", releases=2000, fresh=True, keep=False, seed=7).metrics["low_bits_bound"] > 3


def test_an_event_on_a_published_entrys_low_bits_tells_neighbours_apart_only_with_floating_point_noise():
    space = SPACES["log-cholesky"](2)
    mechanism, hits = Mechanism(space, Guarantee(1.0), 1.5, 100, np.zeros(3)), {}
    means = [mechanism.mean(space.log(space.origin, rows)) for rows in NEIGHBOURS]
    for fault in ("floating-point", "none"):
        for side, mean in enumerate(means):
            noisy = perturbation(mechanism, np.random.default_rng(side), 10_000, fault)(mean)
            published = space.exp(space.origin, mechanism.wrap(noisy))
            entry = published[:, 1, 0] / np.sqrt(published[:, 0, 0]) * 2**60  # the second mean's noise gives integers
            hits[fault, side] = np.sum((abs(entry) < 2**50) & (abs(entry - entry.round()) > 0.3))
    assert hits["floating-point", 0] > 10 and hits["floating-point", 1] == hits["none", 0] == hits["none", 1] == 0


@pytest.mark.parametrize("metric", SPACES)
@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_every_bit_of_a_release_follows_from_a_point_of_the_public_grid(metric, guarantee):
    for rows in NEIGHBOURS:
        rows = rows[:, 1] / 4 if metric == "hyperbolic" else rows
        release = private_mean(rows, metric=metric, radius=1.5, **guarantee)
        mechanism = release.mechanism
        chart, offsets = Chart.of([release.value] * 2, "", metric=metric, centre=None, scale=1, coordinates="poincare")
        point = np.rint(offsets[:1] / mechanism.grid) * mechanism.grid
        assert (chart.write(chart.space.exp(chart.centre, mechanism.wrap(point)[0])) == release.value).all()


@pytest.mark.parametrize("epsilon", [1e-6, 1e-3, 1, 1000])
@pytest.mark.parametrize("delta", [1e-300, 1e-12, 1e-5, 0.9])
def test_the_noise_keeps_delta_in_exact_arithmetic(epsilon, delta):
    mechanism = Mechanism(SPACES["log-euclidean"](2), Guarantee(epsilon, delta), 1.5, 100, np.zeros(3))
    with mpmath.workdps(60):
        mu = mpmath.mpf(mechanism.sensitivity) / mechanism.sigma
        spent = mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)
        assert 0.99 * delta < spent <= delta


@pytest.mark.parametrize("size", [1, 5, 128])
@pytest.mark.parametrize("guarantee", [*GUARANTEES, {"epsilon": 1e-6}, {"epsilon": 1000}])
def test_the_grid_and_the_margins_add_a_hundred_thousandth_to_the_noise_at_most(size, guarantee):
    space = SPACES["log-euclidean"](size)
    mechanism = Mechanism(space, Guarantee(**guarantee), 1.5, 10**6, np.zeros(space.dimension))
    assert 1 < mechanism.sigma * mechanism.guarantee.signal / 3e-6 < 1 + 1e-5
    assert (mechanism.sigma / mechanism.grid).is_integer()


def exact_log(space, a, b):
    """`log_between`, from the textbook formulas."""
    if space.is_hyperbolic:
        p, x = (mpmath.matrix(v) * mpmath.sinh(mpmath.norm(v)) / mpmath.norm(v) for v in (a.tolist(), b.tolist()))
        y = x - p * (mpmath.hypot(1, mpmath.norm(x)) - mpmath.fdot(p, x) / (1 + mpmath.hypot(1, mpmath.norm(p))))
        return y * mpmath.asinh(mpmath.norm(y)) / mpmath.norm(y)

    def spectral(matrix, function):
        values, vectors = mpmath.eigsy(matrix)
        return vectors * mpmath.diag(values.apply(function)) * vectors.T

    first, second = (mpmath.matrix(space.as_matrix(v).tolist()) for v in (a, b))
    root = spectral(-first / 2, mpmath.exp)
    return spectral(root * spectral(second, mpmath.exp) * root, mpmath.log)


@pytest.mark.parametrize(
    ("metric", "size"), [("affine-invariant", 2), ("affine-invariant", 4), ("hyperbolic", 2), ("hyperbolic", 50)]
)
@pytest.mark.parametrize("radius", [1.5, 5.75, 10])
def test_a_curved_log_errs_by_a_fifth_of_what_the_sensitivity_allows_it_at_most(metric, size, radius):
    space, random = SPACES[metric](size), np.random.default_rng(0)
    allowed = Mechanism(space, Guarantee(1.0), radius, 2, np.zeros(space.dimension)).tolerance / 4
    for side, spread in [(side, spread) for side in (-1, 1) for spread in (0, 1e-6, 1e-3, 0.1, 10)]:
        a = space.clip(100 * random.normal(size=space.dimension), radius)
        b = space.clip(side * a + spread * random.normal(size=space.dimension) + 1e-9, radius)
        ours = space.log_between(a, b)
        with mpmath.workdps(60):
            exact = np.array(exact_log(space, a, b).tolist(), float).squeeze()
        assert np.linalg.norm(exact - (ours if space.is_hyperbolic else space.as_matrix(ours))) < allowed / 5


def test_a_flat_mean_of_many_rows_stays_within_its_tolerance():
    mechanism = Mechanism(SPACES["log-cholesky"](2), Guarantee(1.0), 1.5, 300_000, np.zeros(3))
    rows = np.tile([0.1, 0.7, -1.1], (mechanism.rows, 1))
    assert (
        np.linalg.norm(mechanism.mean(rows) - rows[0]) <= mechanism.tolerance < np.linalg.norm(rows.mean(0) - rows[0])
    )
