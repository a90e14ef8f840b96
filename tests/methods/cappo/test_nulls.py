"""Where nothing was lost or gained CaPPO says so, and its intervals cover the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from cutaway.engine import experiments, run
from cutaway.engine.lab.core.tour import caption_of
from cutaway.engine.methods.cappo.lab.intervals import Wins, retention_gain, retention_interval

TINY = dict(experiments()["cappo.train"].tiny)


def covers(interval, truth):
    return interval.low <= truth <= interval.high


def test_a_model_loses_nothing_of_itself():
    result = run("cappo.compare", base="run:cappo-train/start", model="run:cappo-train/start", samples=40, max_tokens=3)
    assert result.metrics["kl"] == 0 and "no loss shows" in caption_of(result)[0]
    assert "no loss shows" not in caption_of(run("cappo.compare", samples=40, max_tokens=7))[0]


def test_policies_that_never_move_are_level():
    result = run("cappo.train", **TINY, learning_rate=1e-12)
    assert result.metrics["srr_gain"] == 0 and "within noise" in caption_of(result)[0]


@pytest.mark.slow
def test_shuffled_preferences_give_no_reward_and_shown_prompts_replace_the_pairs():
    random = np.random.default_rng(0)
    answers = [random.permutation([f"please do {n}", f"no {n}"]) for n in range(600)]
    pairs = pd.DataFrame(answers, columns=["chosen", "rejected"]).assign(prompt=[f"Secret {n}" for n in range(600)])
    result = run("cappo.train", **TINY, data=pairs, show=["Is it open?"])
    assert "win rates mean little" in result.warnings[0] and "means little" in caption_of(result)[0]
    assert not any("Secret" in table.to_csv() for table in result.tables.values())
    assert set(result.tables["examples"]["prompt"]) == {"Is it open?"}


@pytest.mark.slow
@pytest.mark.parametrize("fall", [0.3, 1.5, 4])
def test_the_intervals_of_retention_cover_the_truth(fall):
    def truth(fall):
        return norm.sf(norm.ppf(0.05), -fall, np.hypot(1, 0.5))

    random, found = np.random.default_rng(0), []
    for _ in range(200):
        before = random.normal(size=100)
        own, rival = (before - each + random.normal(0, 0.5, 100) for each in (fall, 1.5))
        kept, gain = retention_interval(own, before, 0.05), retention_gain(own, rival, before, 0.05)
        found.append([covers(kept, truth(fall)), covers(gain, truth(fall) - truth(1.5))])
    assert (np.mean(found, 0) >= 0.9).all()


@pytest.mark.slow
@pytest.mark.parametrize(("different", "lead"), [(4, 0.5), (60, 0.5), (60, 3)])
def test_the_intervals_of_wins_cover_the_truth_when_prompts_repeat(different, lead):
    random, prompts, found = np.random.default_rng(0), [str(n % different) for n in range(60)], []
    for _ in range(200):
        rivals, truth = random.normal(size=60), norm.cdf(lead / 2**0.5)
        own, plain = (Wins.of(prompts, random.normal(each, size=60), rivals) for each in (lead, 0))
        found.append([covers(own.interval(), truth), covers(own.over(plain), truth - 0.5)])
    assert (np.mean(found, 0) >= 0.9).all()
