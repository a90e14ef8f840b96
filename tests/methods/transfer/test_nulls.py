"""Where nothing was recovered the measurement says so, and its interval covers the truth."""

import numpy as np
import pytest

from cutaway.engine import run
from cutaway.engine.lab.core.tour import caption_of
from cutaway.engine.methods.transfer import gap_recovered


def test_tuning_that_changes_nothing_and_a_teacher_with_no_skill_are_named():
    weak, other = [0.2, 0.3, 0.25, 0.35], [0.3, 0.2, 0.35, 0.27]
    assert "within noise of none" in caption_of(run("transfer.gap", weak=weak, tuned=other))[0]
    assert "no gap to recover" in caption_of(run("transfer.gap", weak=weak, strong=other))[0]


@pytest.mark.slow
def test_a_topic_that_shares_no_word_leaks_nothing():
    sizes = {"window": 6, "weak_steps": 120, "teacher_steps": 80, "steps": 30, "batch": 24, "requests": 200}
    result = run("transfer.measure", near_overlap=0, sweeps=False, **sizes)
    assert result.metrics["strong"] > 0.8 and "no clear leak" in caption_of(result)[0]


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("items", "tuned"), [(20, 0.2), (20, 0.5), (100, 0.8)])
def test_fiellers_interval_covers_the_share_of_right_or_wrong_scores(paired, items, tuned):
    random, rates = np.random.default_rng(0), np.array([[0.2], [tuned], [0.9]])
    shares = [gap_recovered(*(random.random((3, items)) < rates), paired=paired) for _ in range(400)]
    assert np.mean([share.low <= (tuned - 0.2) / 0.7 <= share.high for share in shares if share]) >= 0.9
