"""The spaces against pyRiemann and geoopt, and the two facts that the privacy rests on."""

import numpy as np
import pytest

from cutaway.engine.methods.dp import SPACES, Guarantee, Mechanism
from cutaway.engine.methods.dp.spaces import to_poincare

THEIR_NAMES = {"log-euclidean": "logeuclid", "affine-invariant": "riemann", "log-cholesky": "logchol"}


def points(space, count, seed, spread=0.7):
    return space.exp(space.origin, spread * np.random.default_rng(seed).normal(size=(count, space.dimension)))


@pytest.mark.parametrize("metric", THEIR_NAMES)
def test_matrices_match_pyriemann(metric):
    from pyriemann.geometry.distance import distance
    from pyriemann.geometry.geodesic import geodesic
    from pyriemann.geometry.mean import gmean

    space, theirs = SPACES[metric](4), THEIR_NAMES[metric]
    centre, *rows = points(space, 13, 0)
    for row in rows:
        assert space.distance(centre, row) == pytest.approx(distance(centre, row, theirs), rel=1e-9)
        along = space.exp(centre, 0.3 * space.log(centre, row))
        np.testing.assert_allclose(along, geodesic(centre, row, 0.3, theirs), atol=1e-9)
    mean = space.exp(centre, space.mean(space.log(centre, np.array(rows)), 1e-10))
    np.testing.assert_allclose(mean, gmean(np.array(rows), metric=theirs), atol=1e-7)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_hyperbolic_space_matches_geoopt():
    import torch
    from geoopt import PoincareBall

    space, ball = SPACES["hyperbolic"](5), PoincareBall(torch.tensor(1.0, dtype=torch.float64))
    p, x = points(space, 20, 0), points(space, 20, 1)
    mean = space.exp(p[0], space.mean(space.log(p[0], x), 1e-10))
    their_p, their_x, their_mean = (torch.from_numpy(to_poincare(each)) for each in (p, x, mean))
    np.testing.assert_allclose(space.distance(p, x), ball.dist(their_p, their_x), rtol=1e-9)
    along = to_poincare(space.exp(p, 0.3 * space.log(p, x)))
    np.testing.assert_allclose(along, ball.expmap(their_p, 0.3 * ball.logmap(their_p, their_x)), atol=1e-9)
    np.testing.assert_allclose(ball.logmap(their_mean, their_x).mean(0), 0, atol=1e-9)


@pytest.mark.parametrize("metric", SPACES)
def test_log_inverts_exp_and_never_stretches(metric):
    space = SPACES[metric](3)
    p, x, y = (points(space, 300, seed) for seed in range(3))
    np.testing.assert_allclose(space.exp(p, space.log(p, x)), x, atol=1e-9)
    ratios = space.norm(space.log(p, x) - space.log(p, y)) / space.distance(x, y)
    assert ratios.max() <= 1 + 1e-9
    assert (ratios.min() < 0.95) == bool(space.kappa)
    offsets = space.log(p[0], x[0]), space.log(p[0], y)
    np.testing.assert_allclose(space.norm(space.log_between(*offsets)), space.distance(x[0], y), rtol=1e-8)


@pytest.mark.parametrize("metric", SPACES)
@pytest.mark.parametrize("radius", [1.5, 10])
def test_replacing_a_row_moves_the_mean_by_the_sensitivity_at_most(metric, radius):
    space, random = SPACES[metric](3), np.random.default_rng(0)
    mechanism, moves = Mechanism(space, Guarantee(1.0), radius, 8, np.zeros(space.dimension)), []
    for trial in range(12):
        rows = 100 * random.normal(size=(8, space.dimension))
        rows[:-1] = space.clip(rows[:-1], radius) * (trial > 0) * (trial % 2 or random.random((7, 1)))
        neighbour = np.vstack([rows[:-1], -rows[-1]])
        moves.append(space.norm(space.log_between(mechanism.mean(rows), mechanism.mean(neighbour))))
    assert max(moves) <= mechanism.sensitivity * (1 + 1e-12)
    assert moves[0] == pytest.approx(2 * radius / 8, rel=1e-5)  # on one geodesic the bound is reached
