"""Sweeps in this process: the grid, the summary, the command and bad input."""

import json
import random
import shlex

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cutaway.engine import CutawayError, experiments, export, import_bundle, load, run, runs, sweep
from cutaway.engine.cli.main import main
from cutaway.engine.context import acting_for
from cutaway.engine.lab.export.code import as_command, as_python
from cutaway.engine.lab.studies.grid import read_values, write_values


def test_the_summary_is_students_interval_over_the_seeds():
    result = sweep("toy.quick", {"gain": [0, 2.5], "seed": range(4)}, workers=0)
    assert result.tables["points"][["gain", "seed"]].values.tolist() == [[g, s] for g in (0, 2.5) for s in range(4)]
    values = [random.Random(seed).gauss(0, 1) * 1.1 + 2.5 for seed in range(4)]
    row = result.tables["summary"].query("gain == 2.5 and metric == 'gained'").iloc[0]
    assert (row["low"], row["high"]) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    band, means, dots = result.figure(metrics="gained").data
    assert (means.y[1], band.y[1], len(dots.y)) == pytest.approx((row["mean"], row["high"], 8))
    assert result.figure(metrics="gained", x="value").data


def test_finished_points_are_skipped_and_equal_points_run_once():
    single = run("toy.quick", seed=1)
    first = sweep("toy.quick", {"seed": [0, 1, "0"]}, workers=0)
    assert first.tables["points"]["run_id"][1] == single.id and len(runs(experiment="toy")) == 2
    assert first.tables["summary"]["runs"].max() == 2
    assert sweep("toy.quick", {"seed": range(3)}, workers=0).metrics == {
        "points": 3,
        "done": 1,
        "reused": 2,
        "failed": 0,
    }
    assert sweep("toy.quick", {"seed": range(3)}, workers=0, fresh=True).metrics["done"] == 3


def test_a_failing_point_is_reported_and_the_rest_are_kept():
    result = sweep("toy.quick", {"act": ["draw", "refuse", "crash while saving"], "seed": [0, 1]}, workers=0)
    assert result.tables["points"]["status"].tolist() == ["done"] * 2 + ["failed"] * 4
    told = " ".join(result.warnings)
    assert all(words in told for words in ("act=refuse, seed=0 and 1 more failed: Do it", "ZeroDivision"))
    assert result.figure().data


@pytest.mark.parametrize(
    ("name", "grid", "fixed", "message"),
    [
        ("toy.quick", {"sead": [1]}, {}, "Did you mean 'seed'"),
        ("toy.quick", {"seed": [1]}, {"gian": 2}, "Did you mean 'gain'"),
        ("toy.quick", {"seed": range(10**9), "gain": [1, 2]}, {}, "2,000,000,000 points, and the limit"),
        ("toy.quick", {"seed": [2, 4, -1]}, {}, "^seed cannot be -1"),
        ("toy.quick", {"seed": [1]}, {"gain": "much"}, "^gain cannot be much"),
        ("toy.quick", {}, {}, "grid is empty"),
        ("toy.quick", {"seed": []}, {}, "no values"),
        ("toy.quick", {"seed": [1]}, {"seed": 2}, "both in the grid and fixed"),
        ("toy.quick", {"seed": [1, 2]}, {"act": "refuse"}, "Every point .* another way"),
        ("dp.mean", {"epsilon": [1, 2]}, {}, "spends privacy"),
    ],
)
def test_a_bad_sweep_is_refused(name, grid, fixed, message):
    with pytest.raises(CutawayError, match=message):
        sweep(name, grid, workers=0, **fixed)
    assert runs().empty


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text() | st.sampled_from(["none", "1..3", "a,b", "[x]", " a"]), min_size=1))
def test_any_texts_survive_being_typed_as_a_grid(values):
    assert read_values(experiments()["slhf.refine"], "draft", write_values(values)) == values


def test_the_command_and_the_copied_code_make_the_same_points(capsys, tmp_path):
    words = ["sweep", "toy.quick", "--grid", "seed=0..2", 'act=["a, b", "<b>"]', "--gain", "3", "--workers", "0"]
    assert main([*words, "--json", "--to", str(tmp_path / "report.html")]) == 0
    printed = json.loads(capsys.readouterr().out)
    ids, result = [point["run_id"] for point in printed["points"]], load(printed["id"])
    assert len(set(ids)) == 6 and load(ids[1]).settings | {"act": "<b>", "gain": 3} == load(ids[1]).settings
    assert "<td><b>" not in (tmp_path / "report.html").read_text()
    assert main([*shlex.split(as_command(result))[1:], "--json"]) == 0
    assert [point["run_id"] for point in json.loads(capsys.readouterr().out)["points"]] == ids
    exec(as_python(result), names := {})
    assert names["result"].tables["points"]["run_id"].tolist() == ids
    assert main(words) == 0 and "6 points: 6 reused" in capsys.readouterr().out
    assert main([*words, "--to", str(tmp_path / "report.html")]) == 2


def test_a_sweeps_bundle_carries_its_points_and_their_data(tmp_path, monkeypatch):
    result = sweep("toy.quick", {"seed": range(2)}, data=pd.DataFrame({"text": ["a"]}), workers=0)
    export(result, tmp_path / "sweep.zip")
    monkeypatch.setenv("CUTAWAY_HOME", str(tmp_path / "other"))
    assert len(import_bundle(tmp_path / "sweep.zip")) == 3 and len(list(tmp_path.glob("other/inputs/*"))) == 1


def test_a_visitors_sweep_keeps_the_demos_limits(demo, tmp_path):
    demo(models=[])
    (tmp_path / "secret.csv").write_text("text")
    with acting_for("ann"):
        with pytest.raises(CutawayError, match="a demo cannot set it"):
            sweep("toy.quick", {"seed": [0]}, workers=2)
        result = sweep("toy.quick", {"data": [None, str(tmp_path / "secret.csv")], "model": [None, "big/model"]})
    assert result.tables["points"]["status"].tolist() == ["done", "failed", "failed", "failed"]
    with acting_for("bob"), pytest.raises(CutawayError, match="no run"):
        load(result.details["runs"][0])
