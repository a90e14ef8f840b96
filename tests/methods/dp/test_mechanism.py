"""The noise, its calibration, the baseline and the audit."""

import numpy as np
import pytest
from scipy import integrate, stats

from cutaway.engine import run
from cutaway.engine.methods.dp import SPACES, Guarantee, Mechanism, private_mean
from cutaway.engine.methods.dp.lab.experiments import expected_error, metropolis

GUARANTEES = [{"epsilon": 1.0}, {"epsilon": 1.0, "delta": 1e-5}, {"mu": 1.0}, {"epsilon": 1.0, "order": 4.0}]


@pytest.mark.parametrize(("epsilon", "scale"), [(0.5, 7.0318), (1, 3.7306), (4, 1.0812)])
def test_the_analytic_gaussian_spends_exactly_delta(epsilon, scale):
    mu = Guarantee(epsilon, 1e-5).signal
    assert 1 / mu == pytest.approx(scale, abs=1e-4)
    start = epsilon / mu + mu / 2
    excess = integrate.quad(lambda x: stats.norm.pdf(x, mu) - np.exp(epsilon) * stats.norm.pdf(x), start, start + 10)
    assert excess[0] == pytest.approx(1e-5, rel=1e-4)


def test_the_renyi_calibration_has_the_stated_divergence():
    mu = Guarantee(0.7, order=3).signal
    moment = integrate.quad(lambda x: np.exp(3 * stats.norm.logpdf(x, mu) - 2 * stats.norm.logpdf(x)), -20, 20)[0]
    assert np.log(moment) / 2 == pytest.approx(0.7)
    assert Guarantee(mu=1).pure_epsilon == pytest.approx(0.807, abs=1e-3)


@pytest.mark.parametrize(("guarantee", "length"), [(Guarantee(2.0), stats.gamma(6)), (Guarantee(mu=2.0), stats.chi(6))])
def test_the_noise_has_its_law(guarantee, length):
    mechanism = Mechanism(SPACES["log-euclidean"](3), guarantee, 1.0, 10, np.zeros(6))
    noise = mechanism.noise(np.random.default_rng(0).bytes, 20_000).astype(float) * mechanism.grid / 0.1
    assert stats.kstest(mechanism.space.norm(noise), length.cdf).pvalue > 0.01
    np.testing.assert_allclose(np.cov(noise.T) / length.moment(2) * 6, np.eye(6), atol=0.05)
    assert mechanism.noise_length == pytest.approx(0.1 * length.mean(), rel=1e-5)


@pytest.mark.parametrize(("metric", "sigma"), [("hyperbolic", 0.25), ("affine-invariant", 0.3), ("log-cholesky", 0.2)])
def test_the_chain_reaches_the_baselines_exact_law(metric, sigma):
    space = SPACES[metric](3)
    ends = metropolis(space, space.origin, sigma, 400, np.random.default_rng(0), chains=200)
    errors = space.distance(space.origin, ends)
    assert errors.mean() == pytest.approx(expected_error(space, sigma), abs=3 * stats.sem(errors))


def test_the_baselines_law_in_hyperbolic_space():
    # ∫ρ e^(−aρ) sinh²ρ / ∫e^(−aρ) sinh²ρ = 1/a + 2a/(a² − 4)
    assert expected_error(SPACES["hyperbolic"](3), 1 / 3) == pytest.approx(1 / 3 + 6 / 5, rel=1e-3)
    assert np.isnan(expected_error(SPACES["hyperbolic"](15), 0.093))


@pytest.mark.parametrize(("metric", "guarantee"), list(zip(SPACES, GUARANTEES, strict=True)))
def test_errors_follow_the_flat_formula_and_stay_under_the_bound(metric, guarantee):
    result = run("dp.explore", metric=metric, rows=400, shift=(0.5, -0.4), releases=2000, chain_steps=0, **guarantee)
    errors = result.tables["errors"].dropna()
    assert result.metrics["error"] == pytest.approx(result.metrics["error_flat"], rel=0.05)
    assert (errors["error"] <= errors["error_unclipped"] * 1.001).all()
    assert (errors["error_unclipped"] <= errors["bound"] * 1.05).all()
    by_distance = result.tables["footpoints"]["error_unclipped"]
    assert (by_distance.iloc[-1] > 1.2 * by_distance.iloc[0]) == (metric in ("affine-invariant", "hyperbolic"))
    assert result.details["private"] is False and result.warnings[0].startswith("Not private")


@pytest.mark.parametrize("metric", SPACES)
@pytest.mark.parametrize("guarantee", GUARANTEES)
def test_the_audit_passes_a_correct_mechanism_and_catches_halved_noise(metric, guarantee):
    right, wrong = (
        run("dp.audit", metric=metric, releases=12_000, fault=fault, **guarantee).metrics
        for fault in ("none", "half-noise")
    )
    assert 0.3 < right["lower_bound"] <= 1 < wrong["lower_bound"]
    assert right["low_bits_bound"] < 0.1
    assert (right["violated"], wrong["violated"]) == (0, 1)


@pytest.mark.parametrize("fault", ["per-coordinate", "no-clipping"])
def test_the_audit_catches_the_other_faults(fault):
    assert run("dp.audit", metric="affine-invariant", releases=12_000, fault=fault).metrics["violated"]


@pytest.mark.slow
def test_the_wrapped_gaussian_has_a_third_of_the_baselines_error():
    metrics = run("dp.explore", metric="affine-invariant", size=5, rows=40, mu=1, chain_steps=0).metrics
    assert metrics["error_unclipped"] <= metrics["error_riemannian"] / 3


@pytest.mark.parametrize("metric", ["log-euclidean", "affine-invariant"])
@pytest.mark.parametrize("guarantee", [{"epsilon": 1.0}, {"mu": 1.0}])
def test_the_error_bound_covers_the_mean(metric, guarantee):
    mechanism = private_mean(np.tile(np.diag([2.0, 0.5]), (200, 1, 1)), radius=2, metric=metric, **guarantee).mechanism
    space, mean = mechanism.space, np.array([0.9, -0.6, 0.7])
    released = mechanism.wrap(mechanism.perturb(mean, mechanism.noise(np.random.default_rng(0).bytes, 4000)))
    covered = np.mean(space.norm(space.log_between(mean, released)) <= mechanism.error_bound)
    assert 0.94 < covered < (1 if space.kappa else 0.96)
