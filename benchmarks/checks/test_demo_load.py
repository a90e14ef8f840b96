"""A demo under the load of a class."""

import pytest

from benchmarks import demo_load


@pytest.mark.slow
def test_thirty_visitors_meet_no_error_and_share_one_model_in_each_lane(empty_home):
    found = demo_load.main()
    assert found["errors"] == [] and [lane.count("SmolLM2") for lane in found["lanes"]] == [1, 1]
