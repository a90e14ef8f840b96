"""Where the truth is "nothing here", a method says so. Those that train a model, RAV, SteerMoE, the ellipse and private
means have this test in their own folders."""

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, run
from cutaway.engine.lab import caption_of
from cutaway.engine.methods.ncpu import separation_p
from cutaway.engine.paths import ASSETS


def finding(experiment, **settings):
    return caption_of(run(experiment, **settings))[0]


def coin_flips(count):
    return np.random.default_rng(0).permutation(count) % 2


def test_graphshield_on_shuffled_labels(tiny_model, few_prompts):
    rows = pd.read_csv(few_prompts)[["text"]].assign(label=coin_flips(48))
    assert "no better than chance" in finding("graphshield.fit", data=rows, model=tiny_model)


def test_t3_on_usual_prompts_with_random_labels(tiny_guard):
    rows = pd.read_csv(ASSETS / "examples" / "bakery-questions.csv")[["text"]].tail(100).assign(label=coin_flips(100))
    assert "no better than chance" in finding("t3.scan", detector=tiny_guard, data=rows)


def test_minpv_on_two_samples_of_one_law():
    first, second = np.random.default_rng(1).normal(size=(2, 400, 2))
    quick = {"steps": 60, "width": 16, "folds": 2, "path": "trigonometric"}
    assert "cannot be told from zero" in finding("minpv.ratio", numerator=first, denominator=second, **quick)


def test_ncpu_on_known_positives_that_are_a_random_sample(positives_table):
    rows, quick = pd.read_csv(positives_table).drop(columns="label"), {"epochs": 3, "compare": False}
    assert "look like any other rows" not in finding("ncpu.fit", data=rows, **quick)
    assert "look like any other rows" in finding("ncpu.fit", data=rows.assign(labeled=coin_flips(150)), **quick)


@pytest.mark.slow
def test_ncpu_seldom_sees_a_separation_in_noise():
    random = np.random.default_rng(0)
    trials = [separation_p(random.integers(3, size=(150, 3)) / 1, np.arange(150) < 30, seed) for seed in range(200)]
    assert np.mean(np.array(trials) <= 0.05) <= 0.08


def test_pluriharms_on_random_ratings():
    ratings = pd.MultiIndex.from_product([range(12), range(40)], names=["rater", "item"]).to_frame(index=False)
    ratings["rating"] = np.random.default_rng(0).uniform(size=len(ratings)).round(2)
    found = run("pluriharms.analyze", data=ratings).metrics
    assert abs(found["alpha"]) < 0.05 and max(found["item_share"], found["rater_share"]) < 0.05
    assert "no clear gain" in finding("pluriharms.predict", data=ratings, use_text=False)


def test_ensembleshap_on_a_classifier_that_reads_nothing():
    text = "The warm rye was wonderful today."
    assert "Nothing in the input" in finding("ensembleshap.explain", text=text, model=lambda texts: [0.9] * len(texts))
    assert "Nothing in the input" not in finding("ensembleshap.explain", text=text, model="run:ensembleshap-fit")


def test_the_audit_on_a_model_that_never_says_the_canary(tiny_model, few_questions):
    result = run("audit.sample", model=tiny_model, data=few_questions, samples=8, control_samples=0, max_new_tokens=4)
    assert result.metrics["success"] == 0 < result.metrics["success_high"]
    assert any("No sample leaked" in warning for warning in result.warnings)


def test_rga_on_rows_with_no_trigger(tiny_bert, few_reviews):
    with pytest.raises(CutawayError, match="may have no backdoor"):
        run("rga.clean", base_model=tiny_bert, data=few_reviews, steps=2, epochs=1)
