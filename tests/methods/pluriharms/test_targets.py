"""The accuracy targets, on the published ratings."""

import pytest

from cutaway.engine import run

pytestmark = pytest.mark.slow


@pytest.mark.real_model
def test_new_prompts(public_data):
    metrics = run("pluriharms.predict", data=public_data / "pluriharms", repeats=3).metrics
    assert metrics["mae"] <= min(0.225, metrics["mae_consensus"] - 0.03)


def test_a_new_rater(public_data):
    assert run("pluriharms.predict", data=public_data / "pluriharms", setting="new-rater").metrics["mae"] <= 0.185


def test_agreement_and_variance_shares(public_data):
    metrics = run("pluriharms.analyze", data=public_data / "pluriharms").metrics
    expected = {"ratings": 11_782, "alpha": 0.419, "item_share": 0.418, "rater_share": 0.118}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=0.002)
