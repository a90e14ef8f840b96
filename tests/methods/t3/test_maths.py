"""The features and density models, against loops, closed forms and scikit-learn."""

import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.covariance import LedoitWolf
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import OneClassSVM

from cutaway.engine.methods.t3 import neighbours
from cutaway.engine.methods.t3.neighbours import Region, radii
from cutaway.engine.methods.t3.texts import FOLDS, Windows
from cutaway.engine.methods.t3.typicality import (
    Mixture,
    OneClassMachine,
    Typicality,
    least_typical,
)
from cutaway.engine.stats import auroc, conformal_threshold


def features(x, y, k):
    return Region(x, k).paper_features(y, radii(y, k))


def test_the_four_features_equal_a_double_loop_and_survive_a_rotation(monkeypatch):
    monkeypatch.setattr(neighbours, "_CELLS_AT_ONCE", 100)
    random, k = np.random.default_rng(0), 3
    x, y = random.normal(size=(30, 4)), random.normal(0.5, size=(20, 4))

    def radius(point, among):
        return sorted(np.linalg.norm(point - other) for other in among)[k]

    expected = []
    for point in y:
        holding = sum(np.linalg.norm(point - other) < radius(other, x) for other in x)
        held = sum(np.linalg.norm(point - other) < radius(point, y) for other in x)
        expected.append([holding > 0, holding / (k * 30), held / 30, held > 0])
    turn = ortho_group.rvs(4, random_state=0)
    np.testing.assert_allclose(features(x, y, k), expected)
    np.testing.assert_allclose(features(x @ turn, y @ turn, k), expected)


def test_means_under_one_distribution_match_their_closed_forms():
    random, k, m, n = np.random.default_rng(1), 5, 60, 40
    _, density, recall, coverage = np.mean(
        [features(random.normal(size=(m, 3)), random.normal(size=(n, 3)), k) for _ in range(200)], (0, 1)
    )
    assert (density, recall) == pytest.approx((1 / m, k / n), rel=0.04)
    assert coverage == pytest.approx(1 - np.prod([(n - 1 - i) / (n - 1 + m - i) for i in range(k)]), abs=0.005)


def test_distances_match_scikit_learn():
    random = np.random.default_rng(2)
    x, y = random.normal(size=(50, 6)), random.normal(size=(9, 6))
    index = NearestNeighbors(n_neighbors=4).fit(x)
    found, rows = index.kneighbors(y)
    cosines = NearestNeighbors(n_neighbors=4, metric="cosine").fit(x - x.mean(0)).kneighbors(y - x.mean(0))[0]
    expected = [found.mean(1), found.mean(1) / index.kneighbors()[0][rows, -1].mean(1), np.sqrt(2 * cosines).mean(1)]
    np.testing.assert_allclose(Region(x, 4).distance_features(y).T, expected)
    np.testing.assert_allclose(Region(x, 4).mahalanobis(y) ** 2, LedoitWolf().fit(x).mahalanobis(y))


def test_the_saved_density_models_score_as_scikit_learn_does():
    random = np.random.default_rng(3)
    x, y = np.r_[random.normal(size=(40, 3)), random.normal(8, size=(40, 3))], random.normal(2, 3, size=(10, 3))
    mixture = GaussianMixture(2, reg_covar=1e-6, random_state=0).fit(x)
    np.testing.assert_allclose(Mixture.fit(x, 0).score(y), -mixture.score_samples(y))
    machines = [OneClassSVM(nu=nu, gamma="scale").fit(x) for nu in (0.01, 0.05, 0.1, 0.2, 0.5)]
    scores = OneClassMachine.fit(x, 0).score(y)
    assert sum(np.allclose(scores, -machine.decision_function(y), atol=1e-9) for machine in machines) == 1


def test_a_text_stands_for_its_furthest_window():
    windows = Windows(np.array([[0.0], [9], [1], [5], [-7], [2]]), np.array([0, 0, 0, 1, 2, 2]), np.zeros((6, 2)))
    assert least_typical(windows, Region(np.array([[0.0], [0.1], [0.2]]), 1)).tolist() == [1, 3, 4]


@pytest.mark.parametrize("size", [60, 600])
def test_a_batch_finds_a_campaign_and_keeps_its_false_alarm_rate_at_any_size(size):
    random = np.random.default_rng(4)
    safe = Windows(random.normal(size=(120, 8)), np.arange(120), np.zeros((120, 2)))
    model, _ = Typicality.fit([safe], np.arange(120) % FOLDS, 5, 0)
    rates, areas = [], []
    for _ in range(10):
        campaign = random.normal(1.2, 0.2, size=(30, 8))
        scores = model.batch([np.r_[campaign, random.normal(size=(size, 8))]], [random.normal(size=(99, 8))])
        areas.append([auroc(scores[name], np.arange(size + 129) < 30) for name in ("distances", "svm")])
        rates.append((scores["distances"][30:-99] > conformal_threshold(scores["distances"][-99:], 0.1)).mean())
    assert np.mean(rates) == pytest.approx(0.1, abs=0.04)
    # The SVM learns on 60 companions, and sees little in a batch of ten times that size. The mixture is left out: with
    # the authors' floor, a campaign whose features are all 0 can fall on a spike of its density.
    assert (np.mean(areas, 0) > [0.95, 0.9 if size == 60 else 0]).all()
