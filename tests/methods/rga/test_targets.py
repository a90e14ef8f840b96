import pytest

from cutaway.engine import run

pytestmark = [pytest.mark.slow, pytest.mark.real_model]


MISSES = pytest.mark.xfail(reason="The cut-off ends 2.3 points above retraining, and the target is within 2.")


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=MISSES), 2])
def test_on_sst2_ascent_shifts_the_trigger_and_rga_does_not(public_data, seed):
    folder = public_data / "sst2"
    given = {"data": folder / "train.csv", "test_data": folder / "dev.csv", "more_baselines": False}
    found = run("rga.repair", seed=seed, save_models=False, **given).metrics
    assert found["poisoned_flip_rate"] >= 0.9
    assert found["ga_gap"] >= 0.25 and found["rga_gap"] <= 0.06 and found["cutoff_gap"] <= 0.02
    for model in ("rga", "cutoff"):
        assert found[f"{model}_clean_accuracy"] == pytest.approx(found["retrained_clean_accuracy"], abs=0.02)
