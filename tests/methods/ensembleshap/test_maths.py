"""Scores, bounds, baselines and the certificate, against closed forms and brute force."""

from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import Ridge

from cutaway.engine.methods.ensembleshap.explanation import CANNOT_FLIP, WILL_SHOW, Votes, certify, draw_subsets
from cutaway.engine.methods.ensembleshap.lab import baselines


def listed(d, k):
    masks, exact = draw_subsets(d, k, 10**6, np.random.default_rng(0))
    assert exact
    return masks


def exact_shapley(value, d):
    gains = np.zeros(d)
    orders = list(permutations(range(d)))
    for order in orders:
        values = [value(frozenset(order[:n])) for n in range(d + 1)]
        gains[list(order)] += np.diff(values)
    return gains / len(orders)


def test_exact_scores_sum_to_the_vote_share_and_plain_ones_always_do():
    random = np.random.default_rng(0)
    for samples in (126, 40):
        masks, exact = draw_subsets(9, 4, samples, random)
        votes = Votes(masks, random.integers(3, size=len(masks)), 3, exact)
        assert exact == (samples == 126) and (masks.sum(1) == 4).all()
        for c in range(3):
            assert votes.plain_scores(c).sum() == pytest.approx((votes.cast == c).mean(), abs=1e-12)
            assert np.allclose(votes.scores(c), votes.plain_scores(c), atol=1e-12) == exact


def test_one_decisive_word_has_its_closed_form():
    d, k, masks = 8, 3, listed(8, 3)
    expected = np.where(np.arange(d) == 2, 1 / d, (k - 1) / (d * (d - 1)))
    np.testing.assert_allclose(Votes(masks, masks[:, 2].astype(int), 2, True).scores(1), expected)


def test_the_ranking_is_that_of_the_ensembles_shapley_values():
    masks = listed(6, 3)
    cast = np.random.default_rng(1).integers(2, size=len(masks))
    subsets = [set(np.flatnonzero(mask)) for mask in masks]

    def share(kept):
        inside = [vote for subset, vote in zip(subsets, cast, strict=True) if subset <= kept]
        return np.mean(inside) if inside else 0.0

    shapley, scores = exact_shapley(share, 6), Votes(masks, cast, 2, True).scores(1)
    assert np.ptp(scores) > 0
    np.testing.assert_array_equal(*(np.sign(np.subtract.outer(v, v).round(9)) for v in (shapley, scores)))


def test_bounds_are_clopper_and_pearsons():
    votes = Votes(np.ones((50, 1), bool), (np.arange(50) < 13).astype(int), 2, False)
    low, high = votes.share_bounds(0.01)
    assert (low[1], high[1]) == pytest.approx(binomtest(13, 50).proportion_ci(0.98))


def test_the_baselines_match_brute_force_and_keep_to_their_budget():
    asked = []

    def value(masks):
        asked.append(masks)
        return masks @ [0.1, 0.4, -0.2, 0] + 0.3 * masks[:, 0] * masks[:, 3]

    random = np.random.default_rng(0)
    np.testing.assert_allclose(baselines.shapley(value, 4, 6000, random), [0.25, 0.4, -0.2, 0.15], atol=0.01)
    np.testing.assert_allclose(baselines.leave_one_out(value, 4, 0, random), [0.4, 0.4, -0.2, 0.3])
    found = baselines.lime(value, 4, 200, random)
    masks = asked[-1]
    weights = np.sqrt(np.exp(-((100 * (1 - np.sqrt(masks.mean(1)))) ** 2) / 25**2))
    assert len(masks) == 200
    np.testing.assert_allclose(found, Ridge().fit(masks, value(masks), sample_weight=weights).coef_)


def worst_cases(votes, t):
    """Over every way to flip the verdict by replacing t features: the r-th best one's lowest rank, ties against it."""
    worst = None
    for changed in combinations(range(votes.d), t):
        touched = np.flatnonzero(votes.masks[:, changed].any(1))
        casts = np.tile(votes.cast, (votes.classes ** len(touched), 1))
        casts[:, touched] = list(product(range(votes.classes), repeat=len(touched)))
        verdicts = np.stack([(casts == c).sum(1) for c in range(votes.classes)]).argmax(0)
        flipped = verdicts != votes.verdict
        if flipped.any():
            scores = (casts == verdicts[:, None])[flipped].astype(int) @ votes.masks
            own, others = -np.sort(-scores[:, changed]), np.delete(scores, changed, 1)
            ranks = ((others[:, None] >= own[..., None]).sum(2) + np.arange(1, t + 1)).max(0)
            worst = ranks if worst is None else np.maximum(worst, ranks)
    return worst


@pytest.mark.parametrize(
    ("d", "k", "classes", "most"), [(7, 2, 2, 2), (7, 2, 3, 1), (6, 3, 2, 1), (6, 1, 3, 4), (5, 2, 2, 3)]
)
def test_no_tampering_breaks_a_certificate(d, k, classes, most):
    random, masks, telling = np.random.default_rng(d * k), listed(d, k), 0
    for dissent in np.linspace(0, 0.6, 12):
        cast = np.where(random.random(len(masks)) < dissent, random.integers(classes, size=len(masks)), classes - 1)
        votes = Votes(masks, (cast + random.integers(classes)) % classes, classes, True)
        for t, rows in certify(votes, most, d).groupby("changed"):
            worst = worst_cases(votes, t)
            assert rows["certified"].fillna(0).is_monotonic_increasing
            assert worst is None or not (rows["state"] == CANNOT_FLIP).any()
            for row in rows[rows["state"] == WILL_SHOW].itertuples():
                assert worst is None or worst[int(row.certified) - 1] <= row.top
                telling += worst is not None and row.top - row.certified < d - t
    assert telling > 0


def test_sampled_votes_and_unknown_classes_certify_no_more_than_the_whole_list():
    random, weights = np.random.default_rng(0), np.linspace(-0.5, 1.5, 16)

    def certified(masks, exact, **options):
        votes = Votes(masks, (masks @ weights > -0.2).astype(int), 2, exact)
        return certify(votes, **options)["certified"].fillna(99)

    whole, sampled = certified(listed(16, 4), True), certified(*draw_subsets(16, 4, 1500, random))
    assert (sampled <= whole).all() and sampled.between(1, 5).any() and (sampled < whole).any()
    assert (certified(listed(16, 4), True, closed=False) <= whole).all()
