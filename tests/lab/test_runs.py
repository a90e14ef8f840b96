"""Running, reusing, storing, repeating and judging."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cutaway.engine import CutawayError, judge, load, repeat, run, runs
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.methods.slhf.lab.settings import SolveSettings
from cutaway.engine.references import locate
from tests.lab.toy import ToySettings


def test_a_run_comes_back_whole():
    result = load(run("toy.quick").id)
    assert result.tables["parts"]["n"].tolist() == [0, 0, 1, 1, 2, 2]
    assert result.arrays["transposed"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert locate(f"run:{result.id}") == locate(f"run:{result.id}/note") == result.artifact()
    assert result.artifact().read_text() == "learnt"
    assert "ratio" not in result.metrics and "ratio is left out" in result.warnings[0]


def test_a_run_is_reused_until_a_setting_or_an_inputs_content_changes(tmp_path, empty_home):
    data = tmp_path / "data.csv"
    data.write_text("a")
    first = run("toy.quick", data=data)
    shutil.rmtree(empty_home / "cache")
    assert run("toy.quick", data=str(data), seed=0).id == first.id
    others = [run("toy.quick", data=data, seed=1), run("toy.quick", data=data, fresh=True)]
    data.write_text("b")
    assert len({first.id, run("toy.quick", data=data).id, *(other.id for other in others)}) == 4


def test_data_in_memory_is_saved_once_and_a_callable_is_never_reused():
    frame = pd.DataFrame({"text": ["a", 7, None]})
    first = run("toy.quick", data=frame)
    assert run("toy.quick", data=frame.copy()).id == first.id
    assert pd.read_parquet(locate(first.settings["data"]))["text"].tolist()[:2] == ["a", "7"]
    assert np.load(locate(run("toy.quick", data=np.eye(2)).settings["data"])).tolist() == [[1, 0], [0, 1]]
    assert run("toy.quick", data=len).id != run("toy.quick", data=len).id


def test_a_temporary_run_stays_out_of_the_history_until_it_is_kept():
    temporary = run("toy.quick", keep=False)
    assert load(temporary.id).metrics == temporary.metrics and runs().empty
    assert [run("toy.quick").id] == runs()["id"].tolist()


def test_a_failure_while_saving_leaves_nothing(empty_home):
    with pytest.raises(ZeroDivisionError):
        run("toy.quick", act="crash while saving")
    assert runs().empty and list((empty_home / "staging").iterdir()) == []


def test_damaged_and_newer_runs_say_so_and_hide_no_other():
    good, broken, newer = (run("toy.quick", seed=seed) for seed in range(3))
    (broken.folder / "run.json").write_text("{")
    (newer.folder / "run.json").write_text(json.dumps({"format": 99}))
    for result, message in ((broken, "damaged"), (newer, "newer Cutaway")):
        with pytest.raises(CutawayError, match=message):
            load(result.id)
    assert runs().query("problem == ''")["id"].tolist() == [good.id]
    assert run("toy.quick", seed=1).id != broken.id


def test_names_cannot_leave_the_store(empty_home):
    for reference in ("run:..", "run:../cache", "input:../runs"):
        with pytest.raises(CutawayError):
            locate(reference)
    assert locate(save_input("../../up.csv", b"x")).parent.parent == empty_home / "inputs"


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("toy.quik", {}, "Did you mean 'toy.quick'"),
        ("toy.quick", {"sead": 1}, "Did you mean 'seed'"),
        ("toy.quick", {"seed": -1}, "seed cannot be -1"),
        ("toy.quick", {"gain": float("nan")}, "finite"),
        ("toy.quick", {"data": "nowhere.csv"}, "no file 'nowhere.csv'"),
        ("toy.quick", {"data": object()}, "cannot be used as data"),
    ],
)
def test_bad_settings_say_what_to_do(name, settings, message):
    with pytest.raises(CutawayError, match=message):
        run(name, **settings)


def test_a_home_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUTAWAY_HOME", str(tmp_path / "file"))
    with pytest.raises(CutawayError, match="CUTAWAY_HOME"):
        run("toy.quick")


def test_repeat_gives_students_interval():
    summary = repeat("toy.quick", seeds=range(6))
    values = [load(run_id).metrics["value"] for run_id in summary.attrs["ids"]]
    expected = [np.mean(values), *stats.ttest_1samp(values, 0).confidence_interval(), 6]
    assert summary.loc["value"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("gain", "verdict"), [(2, "holds"), (0.5, "unclear"), (0.1, "does not hold")])
def test_a_claim_is_judged_against_its_margin(gain, verdict):
    assert judge("toy", gain=gain).verdict == verdict


def test_a_settings_object_gives_the_run_of_its_keywords():
    table = pd.DataFrame({"ranking": ["Tea > Coffee", "Coffee > Tea", "Tea > Coffee"]})
    assert run(SolveSettings(data=table, seed=3)).id == run("slhf.solve", data=table, seed=3).id
    with pytest.raises(CutawayError, match=r"SolveSettings has no setting 'sead'\. Did you mean 'seed'"):
        SolveSettings(sead=3)
    with pytest.raises(CutawayError, match="2 experiments take a ToySettings"):
        run(ToySettings())
