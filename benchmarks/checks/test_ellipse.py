"""The targets, on real models and at full size."""

import pytest

from benchmarks.accuracy.ellipse import forgeries, summary
from cutaway.engine import run
from cutaway.engine.methods.ellipse import key_of
from cutaway.engine.methods.ellipse.lab.data import outputs_on_text, sentences
from cutaway.engine.methods.ellipse.lab.settings import FIVE_MODELS
from cutaway.engine.methods.ellipse.outputs import round_to
from cutaway.engine.models.loading import load_language_model

pytestmark = pytest.mark.slow


def outputs(names, dtype, count):
    return {name: outputs_on_text(load_language_model(name, dtype=dtype), sentences(7), count)[1] for name in names}


@pytest.mark.real_model
def test_five_models_are_told_apart_and_not_forged():
    keys, exact = {name: key_of(name) for name in FIVE_MODELS}, outputs(FIVE_MODELS, "float32", 200)
    for form, least in (("float32", 1000), ("float16", 990), ("2 decimals", 990)):
        found = summary(keys, {name: round_to(values, form) for name, values in exact.items()})
        assert found["right"] >= least and found["wrong"] == found["outsiders named"] == 0, (form, found)
    forged = forgeries(keys, exact)
    assert forged["linear accepts"] == forged["forged"] >= 100 * forged["ellipse accepts"]


@pytest.mark.real_model
def test_siblings_run_in_bfloat16_are_told_apart():
    found = summary({name: key_of(name) for name in FIVE_MODELS[:2]}, outputs(FIVE_MODELS[:2], "bfloat16", 100))
    assert (found["right"], found["outsiders named"]) == (200, 0)


def test_extraction_at_width_64():
    metrics = run("ellipse.extract", width=64, timed_up_to=8).metrics
    assert metrics["axis_error"] < 1e-4 and metrics["forged_accepted"] > 0.95
