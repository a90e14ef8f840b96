import pytest

from cutaway.engine import run

pytestmark = [pytest.mark.slow, pytest.mark.real_model]


def test_fifty_samples_show_what_greedy_decoding_hides():
    found = run("audit.sample").metrics
    assert found["n"] == 50 and found["gain"] >= 0.25 and found["chance_rate"] < 0.02


def test_the_best_split_beats_a_search_and_one_greedy_reply():
    found = run("audit.search").metrics
    assert min(found["canary_split_gain"], found["entropy_split_gain"]) >= 0.15
