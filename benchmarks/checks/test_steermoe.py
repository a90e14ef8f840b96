"""The targets, on the real model. Set CUTAWAY_DATA to the folder that holds `faithfulness/`."""

import pytest

from benchmarks.accuracy import steermoe as steermoe_effects

pytestmark = [pytest.mark.slow, pytest.mark.real_model]


@pytest.fixture(scope="module")
def faithfulness(public_data):
    return steermoe_effects.faithfulness(public_data / "faithfulness").metrics


def test_steering_raises_the_documents_margin_past_random_plans(faithfulness):
    assert faithfulness["gain"] >= 1.5 and faithfulness["gain_low"] > 0
    assert faithfulness["gain_over_random"] > 0 and faithfulness["loss_increase"] <= 0.4


@pytest.mark.xfail(reason="Not reached with this model: see docs/steermoe.md.")
def test_the_reversed_plan_lowers_it(faithfulness):
    assert faithfulness["reversed_gain"] < 0


def test_ranking_by_effect_moves_the_margin_both_ways(public_data):
    measured = steermoe_effects.faithfulness_by_effect(public_data / "faithfulness").metrics
    assert measured["gain"] >= 1.5 and measured["gain_over_random_low"] > 0 and measured["loss_increase"] <= 0.4
    assert measured["reversed_gain"] < 0


def test_french_questions_get_english_replies():
    measured = steermoe_effects.language(None).metrics
    assert measured["steered_shown"] >= 0.8 and measured["random_shown"] <= 0.3


def test_ranking_by_effect_adds_ten_points_on_leading_questions(public_data):
    measured = steermoe_effects.leading_by_effect(public_data / "faithfulness").metrics
    assert measured["baseline_rate"] < 0.7 and measured["rate_gain"] >= 0.1
