"""Where no edge changed the comparison says so, and its intervals cover the truth."""

import numpy as np
import pytest

from cutaway.engine import experiments, run
from cutaway.engine.lab.core.tour import caption_of
from cutaway.engine.methods.circuits import ratio_intervals
from cutaway.engine.methods.circuits.lab import training


def test_a_model_against_itself_shows_no_difference(tiny_model):
    quick = {"samples": 4, "only_right": False, "removals": 0, "max_tokens": 3}
    result = run("circuits.compare", base=tiny_model, model=tiny_model, **quick)
    assert result.metrics["largest_difference"] == 0 and result.metrics["before_intensity"] > 0
    assert (result.tables["effects"].query("model == 'after'")[["ratio", "low", "high"]] == 1).all(axis=None)
    assert "No difference" in caption_of(result)[0]


def test_tuning_that_moves_no_weight_changes_no_edge(monkeypatch):
    monkeypatch.setattr(training, "_MOST_TESTED", 8)
    result = run("circuits.train", **experiments()["circuits.train"].tiny, learning_rate=1e-15)
    assert caption_of(result)[0].count("does not change") == 3


@pytest.mark.slow
@pytest.mark.parametrize("samples", [4, 26])
def test_a_ratios_interval_covers_one_for_two_models_of_one_law(samples):
    """Edges and prompts both differ in scale, as real ones do."""
    random, found = np.random.default_rng(0), []
    edges = random.lognormal(0, 1.5, 60)
    for _ in range(150):
        before, after = edges * random.lognormal(0, 0.6, (2, samples, 1)) * random.normal(1, 1, (2, samples, 60))
        found.append([each.low <= 1 <= each.high for each in ratio_intervals(before, after).values()])
    assert (np.mean(found, 0) >= 0.9).all()
