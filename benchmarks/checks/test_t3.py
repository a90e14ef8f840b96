"""The targets, on the public sets. Set CUTAWAY_DATA to the folder that holds `prompts/`."""

import pytest

from benchmarks.accuracy.t3 import measure

pytestmark = [pytest.mark.slow, pytest.mark.real_model]


@pytest.fixture(scope="module")
def measured(public_data):
    return measure(public_data / "prompts")


def test_a_batch_is_ranked_well(measured):
    assert measured["broad"].loc["batch_distances", "auroc"] >= 0.90


def test_single_prompts_are_no_worse_than_plain_distance(measured):
    areas = measured["broad"]["auroc"]
    assert areas["single_distances"] >= max(areas["knn"], areas["mahalanobis"])


def test_a_narrow_safe_set(measured):
    assert measured["narrow"].filter(like="bakery", axis=0)["single_distances"].item() >= 0.95


@pytest.mark.parametrize("scorer", ["single_distances", "batch_distances"])
def test_false_alarms_are_within_three_points(measured, scorer):
    assert measured["broad"].loc[scorer, "fpr"] == pytest.approx(0.05, abs=0.03)
