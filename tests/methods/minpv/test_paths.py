"""The paths, their variance and the integral, against sampling and closed forms."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from cutaway.engine.methods.minpv import FIXED_PATHS, Bridge, Kumaraswamy
from cutaway.engine.methods.minpv.estimator import Scaling
from cutaway.engine.methods.minpv.lab.data import joint_sample, law
from cutaway.engine.methods.minpv.paths import drawn, learn_path, nodes
from cutaway.engine.methods.minpv.time_score import bridge_draws, schedule

MIXTURE = np.array([[0.3, -0.2], [2.0, 3.5], [1.2, 2.0]])
PATHS = FIXED_PATHS | {
    f"{name} {constraint}": path
    for constraint in ("affine", "spherical")
    for name, path in (
        ("mixture", Kumaraswamy(MIXTURE, constraint)),
        ("drawn", drawn([0.9, 0.8, 0.45, 0.3, 0.1], constraint)),
    )
}
TIMES = np.array([0.1, 0.45, 0.9])


@pytest.fixture(scope="module")
def sets():
    random = np.random.default_rng(0)
    return 1 + random.normal(size=(60_000, 4)), 0.5 + random.uniform(0, 3, (60_000, 4)), random.normal(size=(60_000, 4))


@pytest.mark.parametrize("name", PATHS)
def test_a_path_joins_the_sets_and_knows_its_derivatives(name):
    path, bridge = PATHS[name], Bridge(4, 1, 1, 0, 0.01, 0.005)
    ends = path(np.array([1e-9, 1 - 1e-9]))
    np.testing.assert_allclose([ends.alpha, ends.beta], [[1, 0], [0, 1]], atol=0.007)  # VP stops at 0.0066
    before, after = ((*path(t)[:2], bridge.sigma(t, path(t))[0]) for t in (TIMES - 1e-6, TIMES + 1e-6))
    slopes = (*path(TIMES)[2:], bridge.sigma(TIMES, path(TIMES))[1])
    np.testing.assert_allclose((np.array(after) - before) / 2e-6, slopes, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("name", PATHS)
@pytest.mark.parametrize(("noise", "blur"), [(0.01, 0.005), (10, 0.001)])
def test_the_closed_form_variance_matches_monte_carlo(name, sets, noise, blur):
    bridge, path = Bridge.between(*sets[:2], noise, blur), PATHS[name]
    rows = torch.from_numpy(schedule(bridge, path, TIMES))
    sampled = [bridge_draws(*map(torch.from_numpy, sets), row[None])[1].sum(1).var() for row in rows]
    np.testing.assert_allclose(sampled, bridge.variance_at(TIMES, path(TIMES)), rtol=0.04)


def test_the_target_is_the_time_derivative_of_the_conditional_density(sets):
    bridge, path = Bridge(4, 1, 1, 0, 0.3, 0.05), PATHS["mixture affine"]
    x0, x1, z = (x[:1] for x in sets)
    x, target = bridge_draws(*map(torch.from_numpy, (x0, x1, z, schedule(bridge, path, np.array([0.3])))))

    def log_density(time):
        curve = path(t := np.array([time]))
        mean, sigma = curve.alpha * x0[0] + curve.beta * x1[0], bridge.sigma(t, curve)[0][0]
        return multivariate_normal(mean, sigma**2).logpdf(x.numpy())

    assert target.sum().item() == pytest.approx((log_density(0.30001) - log_density(0.29999)) / 2e-5, rel=1e-4)


@pytest.mark.parametrize(
    "bridge",
    [
        Bridge(40, 40, 40, 0, 0.004, 0.002),
        Bridge(2, 12, 12, -10, 0.004, 0.002),
        Bridge(5, 9, 1, -0.2, 0.01, 0.005),
        Bridge(1, 1, 1, 0, 0.1, 0.001),
        Bridge(1, 101, 101, -100, 0.004, 0.002),
    ],
)
def test_the_learned_path_has_the_lowest_variance(bridge):
    learned = learn_path(bridge)[-1]
    assert bridge.variance(learned) < min(map(bridge.variance, FIXED_PATHS.values()))
    np.testing.assert_allclose(learned(np.array([1e-9, 1 - 1e-9])).alpha, [1, 0], atol=1e-6)


def test_the_learned_path_finds_the_known_optimum():
    # With no bridge noise and like sets, the best spherical path turns at a constant speed.
    bridge = Bridge(20, 20, 20, 0, 0, 0.005)
    learned = learn_path(bridge, constraint="spherical")[-1]
    assert bridge.variance(learned) == pytest.approx(20 * (np.pi / 2) ** 2 / 0.005, rel=0.01)


def test_the_quadrature_integrates_a_singular_end():
    t, weights = nodes(64)
    assert (t**2 + 0.5 / np.sqrt(1 - t)) @ weights == pytest.approx(4 / 3, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "nats"),
    [("gaussian-pairs", 2), ("warped-pairs", 2), ("additive-noise", 1.7094), ("gamma-exponential", 0.2528)],
)
def test_each_example_has_its_known_information(name, nats):
    _, truth = joint_sample(name, 100_000, 8, 2, np.random.default_rng(0))
    assert truth.mean() == pytest.approx(nats, abs=0.02)


def test_an_examples_density_fits_its_samples():
    moons, cloud = law("moons", 2, 0), law("cloud", 2, 0)
    x = cloud.sample(40_000, np.random.default_rng(0))
    assert np.exp(moons.log_density(x) - cloud.log_density(x)).mean() == pytest.approx(1, abs=0.04)


def test_scaling_whitens_within_the_sets_and_ranks_heavy_tails():
    random = np.random.default_rng(0)
    x0, x1 = random.normal(size=(2, 3000, 3)) @ [[1, 5, 0], [0, 2, 0], [0, 0, 1]]
    x0[:, 2], x1[:, 2], x1[:, 0] = np.exp(2 * x0[:, 2]), np.exp(2 * x1[:, 2]), x1[:, 0] + 30
    scaling = Scaling.fit(x0, x1, "auto")
    assert scaling.ranked.tolist() == [False, False, True]
    np.testing.assert_allclose((np.cov(scaling(x0).T) + np.cov(scaling(x1).T)) / 2, np.eye(3), atol=1e-8)
