"""Where two models do not differ, Spectrum Tuning says so."""

import pytest

from cutaway.engine import run
from cutaway.engine.lab.core.tour import caption_of

FEW = {"tasks": 3, "shown": 1, "samples": 2}


def test_a_model_is_no_nearer_the_target_than_itself(tiny_model):
    result = run("spectrum.evaluate", model=tiny_model, instruct=tiny_model, **FEW)
    assert result.metrics["js_minus_instruct"] == 0 and "instruct model is within noise" in caption_of(result)[0]


@pytest.mark.slow
def test_tuning_that_moves_no_weight_gains_nothing(tiny_model):
    result = run("spectrum.tune", model=tiny_model, steps=1, batch=1, learning_rate=1e-20, **FEW)
    assert result.metrics["js_minus_base"] == pytest.approx(0, abs=1e-9)
    assert "base model is within noise" in caption_of(result)[0]
