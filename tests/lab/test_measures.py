"""Detection measures and intervals against brute force, their definitions and simulation."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from cutaway.engine import stats as detection
from cutaway.engine.plots.detection import roc_points
from cutaway.engine.stats import rate_interval


@pytest.mark.parametrize("seed", range(4))
def test_roc_measures_match_a_count_of_pairs_with_ties(seed):
    random = np.random.default_rng(seed)
    positive = random.random(200) < 0.4
    scores = (random.normal(size=200) + positive).round(1)
    alarms, hits, _ = roc_curve(positive, scores, drop_intermediate=False)
    won = (1 + np.sign(scores[positive, None] - scores[~positive]).mean()) / 2
    within = [bar for bar in scores if (scores[~positive] >= bar).mean() <= 0.07]
    assert detection.auroc(scores, positive) == pytest.approx(won)
    assert detection.auroc(np.where(scores == scores.max(), np.inf, scores), positive) == pytest.approx(won)
    assert detection.caught_at(scores, positive, 0.07) == (scores[positive] >= min(within)).mean()
    np.testing.assert_allclose(np.hstack(roc_points(scores, positive)), np.r_[alarms, hits, won])
    draws = detection.resampled_aurocs(scores, positive, np.arange(200), seed)
    assert draws.mean() == pytest.approx(roc_auc_score(positive, scores), abs=0.005)
    # Copies within a group add no certainty.
    copied = detection.resampled_aurocs(np.tile(scores, 3), np.tile(positive, 3), np.tile(np.arange(200), 3), seed)
    np.testing.assert_allclose(copied, draws)


@pytest.mark.parametrize(("rows", "rate"), [(19, 0.05), (99, 0.07), (50, 0.2)])
def test_the_threshold_gives_at_most_the_rate_on_new_rows(rows, rate):
    random = np.random.default_rng(0)
    achieved = np.mean([1 - detection.conformal_threshold(random.random(rows), rate) for _ in range(4000)])
    assert achieved == pytest.approx(np.floor((rows + 1) * rate + 1e-9) / (rows + 1), abs=0.003)


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_the_rate_interval_is_wilsons(hits):
    # Its ends are the rates p at which the score test just rejects: n (observed - p)^2 = z^2 p (1 - p).
    z, observed = stats.norm.ppf(0.975), hits / 20
    ends = np.sort(np.roots([20 + z**2, -(2 * hits + z**2), 20 * observed**2]))
    assert rate_interval(hits, 20) == pytest.approx((observed, *ends))
