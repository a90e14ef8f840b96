"""Where the loss adds nothing MLC says so, and the interval of its gain covers the truth."""

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import load, run
from cutaway.engine.lab.core.tour import caption_of
from cutaway.engine.methods.mlc.lab.experiments import net_gain


@pytest.mark.parametrize(("form", "baseline"), [("anchored", "english_only"), ("published", "english_dpo")])
def test_a_loss_of_no_weight_is_its_baseline_and_gains_nothing(form, baseline, tiny_model):
    rows = pd.DataFrame([(topic, f"{topic} no {n}", f"{topic} Nr {n}") for n in range(5) for topic in ("rain", "jazz")])
    settings = {"data": rows.set_axis(["topic", "en", "de"], axis=1), "steps": 2, "batch": 2, "max_tokens": 4}
    result = run("mlc.train", model=tiny_model, form=form, weight=0, **settings)
    cosines = result.tables["map"].groupby(["method", "step"])["cosine"].agg(list)
    assert cosines[form, 2] == cosines[baseline, 2] != cosines[baseline, 0]
    assert result.metrics["gain_low"] < result.metrics["gain"] == 0 and "could be chance" in caption_of(result)[0]


def test_a_gain_over_a_baseline_that_learnt_nothing_is_not_called_a_carry_over():
    result = load("mlc-pythia")
    assert result.metrics["english_dpo_english_declined"] == 0 < result.metrics["published_gain_low"]
    assert "does not show a carry-over" in caption_of(result)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("on", "off"), [(0.03, 0), (0.5, 0.1), (0.97, 0), (0.2, 0.2)])
def test_the_gains_interval_covers_the_truth_even_where_few_prompts_differ(on, off):
    random, covered = np.random.default_rng(0), pd.Index([True] * 20 + [False] * 40, name="covered")
    index = pd.MultiIndex.from_arrays([covered, range(60)])
    gains = [net_gain(pd.Series(1.0 * (random.random(60) < np.where(covered, on, off)), index)) for _ in range(300)]
    assert np.mean([low <= on - off <= high for _, low, high in gains]) >= 0.9
