"""Where no answer is preferred, SLHF says so."""

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import run
from cutaway.engine.lab.core.tour import caption_of

QUICK = {"steps": 2, "warm_up": 2, "batch": 2, "trials": 4, "max_tokens": 2, "baselines": False}


def test_a_table_of_ties_has_no_favourite():
    result = run("slhf.solve", data=pd.DataFrame({"ranking": ["tea > milk > juice", "juice > milk > tea"]}))
    np.testing.assert_allclose(result.tables["policies"][["leader", "rlhf"]], 1 / 3)
    assert result.metrics["actions_in_cycles"] == 0 and "No answer is preferred" in caption_of(result)[0]


def test_a_judge_with_no_preference_gives_no_gain():
    result = run("slhf.train", judge=lambda prompt, a, b: 0.5, **QUICK)
    assert result.metrics["gain"] == 0 and "within noise" in caption_of(result)[0]


@pytest.mark.slow
def test_shuffled_preferences_give_no_judge_and_shown_prompts_replace_the_pairs():
    random = np.random.default_rng(0)
    answers = [random.permutation([f"please do {n}", f"no {n}"]) for n in range(600)]
    pairs = pd.DataFrame(answers, columns=["chosen", "rejected"]).assign(prompt=[f"Secret {n}" for n in range(600)])
    result = run("slhf.train", data=pairs, show=["Is it open?"], **QUICK)
    assert "verdicts mean little" in result.warnings[0] and "means little" in caption_of(result)[0]
    assert set(result.tables["examples"]["prompt"]) == {"Is it open?"}
