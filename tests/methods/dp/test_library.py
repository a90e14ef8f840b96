"""A private mean in a user's own script."""

import numpy as np
import pytest

from cutaway.engine import CutawayError
from cutaway.engine.methods.dp import Ledger, private_mean

SIGNALS = np.random.default_rng(0).normal(size=(40, 30, 2))
MATRICES = SIGNALS.mT @ SIGNALS / 30


def test_releases_scatter_about_the_log_euclidean_mean_as_the_guarantee_requires(no_store):
    def logm(matrices):
        values, vectors = np.linalg.eigh(matrices)
        return vectors * np.log(values)[:, None] @ vectors.mT

    logs = logm(np.array([private_mean(MATRICES, mu=2, radius=2).value for _ in range(600)]))
    sigma = 2 * 2 / 40 / 2  # the sensitivity 2r/n, over μ
    # Both margins are six standard errors, since a release takes no seed.
    np.testing.assert_allclose(logs.mean(0), logm(MATRICES).mean(0), atol=6 * sigma / 600**0.5)
    assert logs[:, 0, 0].std() == pytest.approx(sigma, rel=6 / 1200**0.5)


def test_the_mean_of_hyperbolic_points_lies_midway_along_their_geodesic(no_store):
    ball = np.outer(np.tanh(np.repeat([0.2, 1.0], 500) / 2), [1, 0])
    release = private_mean(ball, metric="hyperbolic", epsilon=1000, radius=1.5)
    np.testing.assert_allclose(release.value, [np.tanh(0.3), 0], atol=1e-3)


def test_a_ledger_counts_releases_and_refuses_past_its_budget(empty_home):
    ledger = Ledger("cohort")
    private_mean(MATRICES, epsilon=0.75, radius=1, ledger=ledger, budget=1)
    with pytest.raises(CutawayError, match="past its budget"):
        private_mean(MATRICES, epsilon=0.5, radius=1, ledger=ledger)
    assert ledger.read().epsilon == 0.75


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": None}, "no parameter"),
        ({"epsilon": np.inf}, "epsilon cannot be inf"),
        ({"delta": 0}, "delta cannot be 0"),
        ({"radius": 0}, "radius cannot be 0"),
        ({"radius": 11, "metric": "affine-invariant"}, "at most 10"),
        ({"rows_per_person": 0}, "rows_per_person cannot be 0"),
        ({"metric": "log-euclid"}, "Did you mean 'log-euclidean'"),
        ({"scale": -1}, "scale cannot be -1"),
        ({"budget": 1}, "needs a ledger"),
    ],
)
def test_what_would_void_the_guarantee_is_refused(arguments, message, no_store):
    with pytest.raises(CutawayError, match=message):
        private_mean(MATRICES, **{"epsilon": 1, "radius": 1} | arguments)
