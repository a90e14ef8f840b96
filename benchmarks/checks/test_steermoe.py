"""The targets, on the real model."""

from functools import cache

import pandas as pd
import pytest

from benchmarks.accuracy import steermoe
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS

pytestmark = [pytest.mark.slow, pytest.mark.real_model]
held_out = cache(steermoe.held_out)  # a detection takes minutes, and the tests share them


def measured(ranking):
    return pd.DataFrame([held_out(name, ranking) for name in BEHAVIOURS])


@pytest.mark.parametrize("name", ["language", "directness"])
def test_a_shipped_plan_gains_thirty_points_and_loses_at_most_five_on_known_answers(name):
    row = held_out(name, "effect")
    assert row["shown_gain"] >= 0.3 and row["known_lost"] <= 0.05


@pytest.mark.xfail(reason="Two behaviours reach this on Granite: see docs/steermoe.md.")
def test_three_behaviours_do():
    assert len(measured("effect").query("shown_gain >= 0.3 and known_lost <= 0.05")) >= 3


def test_the_default_ranking_gains_more_than_the_other():
    assert measured("effect")["shown_gain"].mean() > measured("risk_difference")["shown_gain"].mean()
