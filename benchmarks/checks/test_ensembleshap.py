"""The targets, on the public sets. Set CUTAWAY_DATA to the folder that holds `sst2/` and `prompts/`."""

import pytest

from benchmarks.accuracy.ensembleshap import measure

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def measured(public_data):
    return measure(public_data)


def test_a_planted_trigger_is_in_the_top_three(measured):
    assert measured["trigger"]["explained"] >= 100 and measured["trigger"]["found_ensembleshap"] >= 0.9


@pytest.mark.parametrize("case", ["reviews", "trigger", "substitution", "prompt detector"])
def test_it_is_twice_as_faithful_as_chance(measured, case):
    assert measured[case]["faithfulness_ensembleshap"] >= 2 * measured[case]["faithfulness_random"]
