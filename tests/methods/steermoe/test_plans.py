"""The risk difference, its interval, and the plans made from it."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from cutaway.engine import CutawayError
from cutaway.engine.methods.steermoe import Plan
from cutaway.engine.methods.steermoe.detection import half_width, risk_difference
from cutaway.engine.methods.steermoe.plans import Layout

LAYOUT = Layout((0, 2), experts=5, top_k=2)


def test_the_risk_difference_pools_tokens_over_pairs():
    counts, tokens = np.array([[1, 0], [2, 4]]).reshape(2, 2, 1, 1), np.array([[1, 2], [5, 6]])
    assert risk_difference(counts, tokens).item() == pytest.approx(3 / 6 - 4 / 8)
    assert risk_difference(counts * [[[1]], [[0]]], tokens).item() == pytest.approx(0.5)


def test_with_spans_of_one_length_the_interval_is_the_paired_t_interval():
    counts = np.random.default_rng(0).integers(0, 11, (9, 2, 1, 1))
    expected = stats.ttest_rel(*(counts[:, :, 0, 0].T / 10)).confidence_interval()
    assert half_width(counts, np.full((9, 2), 10)).item() == pytest.approx((expected.high - expected.low) / 2)


def test_the_interval_covers_the_truth_when_a_texts_tokens_move_together():
    draws = np.random.default_rng(0)
    tokens = draws.integers(5, 30, (40, 2))
    counts = draws.binomial(tokens[..., None, None], draws.beta([[[3]], [[1]]], 3, (40, 2, 1, 2000)))
    covered = abs(risk_difference(counts, tokens) - 0.25) <= half_width(counts, tokens)
    assert 0.93 < covered.mean() < 0.97


def test_experts_are_ranked_over_all_layers_within_what_each_can_bear():
    difference = np.array([[0.9, 0.8, 0.7, 0.0, -0.1], [0.1, -0.2, -0.3, -0.4, -0.5]])
    assert Plan.ranked(difference, LAYOUT, 1, 2) == Plan([(0, 0)], [(2, 4), (2, 3)])
    assert Plan.ranked(difference, LAYOUT, 99, 99) == Plan([(0, 0), (0, 1), (2, 0)], [(2, 4), (2, 3), (2, 2), (0, 4)])


@pytest.mark.parametrize("seed", range(20))
def test_ranked_and_random_plans_are_valid_and_alike_in_each_layer(seed):
    draws = np.random.default_rng(seed)
    plan = Plan.ranked(draws.normal(size=LAYOUT.shape), LAYOUT, *draws.integers(0, 8, 2))
    control = plan.shuffled(LAYOUT, seed)
    for each in (plan, control):
        each.check(LAYOUT)
    for side, experts in vars(plan).items():
        assert Counter(layer for layer, _ in experts) == Counter(layer for layer, _ in getattr(control, side))


def test_a_second_click_hands_an_expert_back():
    plan = Plan([(0, 1)]).toggled([(0, 1), (2, 2)], "off")
    assert plan == Plan([], [(0, 1), (2, 2)])
    assert plan.toggled([(0, 1)], "off") == Plan([], [(2, 2)])


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (Plan([(1, 0)]), "no expert 1:0.*layers 0, 2"),
        (Plan([], [(0, 5)]), "no expert 0:5.*experts 0 to 4"),
        (Plan([], [(0, -1)]), "no expert 0:-1"),
        (Plan([(0, 1)], [(0, 1)]), "both on and off"),
        (Plan([], [(2, n) for n in range(4)]), "Layer 2 has 4 experts switched off.*at most 3"),
        (Plan([(0, n) for n in range(3)]), "Layer 0 has 3 experts switched on.*at most 2"),
    ],
)
def test_an_impossible_plan_is_refused(plan, message):
    with pytest.raises(CutawayError, match=message):
        plan.check(LAYOUT)
