"""The scorecard: verdicts, other models and data, going on after a stop, and the one that ships."""

import json
import random
import shlex
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy import stats

from cutaway.engine import CutawayError, Progress, load, runs, scorecard
from cutaway.engine.cli.main import main
from cutaway.engine.errors import Cancelled
from cutaway.engine.lab.core import registry as catalog
from cutaway.engine.lab.core.claims import NOT_TESTED, about_the_paper, judge_runs
from cutaway.engine.lab.core.experiment import Match
from cutaway.engine.lab.export.code import as_command
from cutaway.engine.lab.studies.scorecard import data_for
from cutaway.engine.references import locate
from tests.lab import toy
from tools import record_studies

DRAWS = [random.Random(seed).gauss(0, 1) for seed in range(5)]


@pytest.mark.parametrize(("gain", "verdict"), [(1, "holds"), (0.5, "unclear"), (0, "does not hold")])
def test_a_row_has_the_intervals_over_seeds_and_its_runs(gain, verdict):
    card = scorecard("toy", changes={"toy": {"gain": gain}}, workers=0)
    row = card.tables["claims"].iloc[0]
    assert row["verdict"] == verdict and card.metrics[verdict.replace(" ", "_")] == 1
    for ends, scale in ((["measured_low", "measured_high"], 1.1), (["low", "high"], 0.1)):
        expected = stats.ttest_1samp([draw * scale + gain for draw in DRAWS], 0).confidence_interval()
        assert row[ends].tolist() == pytest.approx(list(expected))
    assert [load(name).settings["seed"] for name in row["runs"].split()] == [0, 1, 2, 3, 4]
    ours, named, baseline, *_ = card.figure().data
    assert ours.x[0] / baseline.x[0] == pytest.approx(row["measured"] / row["baseline"])
    assert f"{row['measured']:.3g}" in named.text[0]


def test_seeds_that_agree_do_not_narrow_the_interval_over_rows():
    claim = replace(toy.METHOD.claim, difference="gap", margin=0)

    def judged(gaps, half):
        metrics = [{"gained": g, "value": 0, "gap": g, "gap_low": g - half, "gap_high": g + half} for g in gaps]
        return judge_runs(claim, [SimpleNamespace(id="", metrics=each) for each in metrics])

    assert judged([1, 1, 1], 2).difference == (1, -1, 3) and judged([1, 1, 1], 0.5).verdict == "holds"
    assert judged([0.2, 1, 1.8], 0.1).verdict == "unclear"


def test_runs_with_no_interval_of_their_own_get_one_over_the_runs():
    runs = [SimpleNamespace(id="", metrics={"gained": gain, "value": 1}) for gain in (2, 3, 4)]
    judged = judge_runs(replace(toy.METHOD.claim, difference="gap"), runs)
    assert judged.difference == pytest.approx((2, -0.484, 4.484), abs=1e-3)  # 2 ± 4.303 / √3


def test_it_goes_on_where_it_stopped():
    class Stopping(Progress):
        def stage(self, name, done=None, total=None):
            if done == 3:
                raise Cancelled

    with pytest.raises(Cancelled):
        scorecard("toy", workers=0, progress=Stopping())
    before = set(runs()["id"])
    assert len(before) == 3 and before < set(scorecard("toy", workers=0).details["runs"])
    assert len(runs(experiment="toy")) == 5


def test_another_model_and_a_folder_reach_the_claims_that_take_them(tmp_path, monkeypatch):
    fixed = replace(toy.METHOD, name="fixed", title="Fixed", claim=replace(toy.METHOD.claim, any_model=False))
    monkeypatch.setitem(catalog.methods(), "fixed", fixed)
    (tmp_path / "Toy.CSV").write_text("text")
    card = scorecard(["toy", "fixed"], model="my/model", data=tmp_path, seeds=2, workers=0)
    given, kept = (load(names.split()[1]).settings for names in card.tables["claims"]["runs"])
    assert (given["model"], given["data"], kept["model"], kept["data"]) == (
        "my/model",
        str(tmp_path / "Toy.CSV"),
        None,
        None,
    )
    assert [warning.endswith("kept their own: Fixed.") for warning in card.warnings] == [True, True]


def test_the_public_sets_are_found_by_their_layout(tmp_path):
    (tmp_path / "prompts").mkdir()
    for name in ("benign", "harmful_requests", "jailbreaks"):
        (tmp_path / "prompts" / f"{name}.csv").write_text(f"text,label\nNA,0\n{name},1\n")
    joined = pd.read_parquet(locate(data_for(catalog.methods()["graphshield"], tmp_path)["data"]))
    assert joined["text"].tolist()[2:4] == ["NA", "harmful_requests"]
    assert data_for(catalog.methods()["rga"], tmp_path) == {}


def test_a_claim_that_fails_leaves_the_others(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(catalog.methods(), "other", replace(toy.METHOD, name="other", title="Other"))
    words = ["scorecard", "toy,other", "--set", "other.act=refuse", "--workers", "0"]
    assert main([*words, "--json", "--to", str(tmp_path / "card.html")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [row["verdict"] for row in printed["claims"]] == ["holds", "failed"]
    assert "5 of 5 runs failed. Do it another way." in (tmp_path / "card.html").read_text()
    assert main(shlex.split(as_command(load(printed["id"])))[1:]) == 0
    assert "Of 2 claims, 1 holds and 1 could not be tested." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"methods": "graphsheld"}, "Did you mean 'graphshield'"),
        ({"changes": {"toy": {"gian": 1}}}, "Did you mean 'gain'"),
        ({"data": "no-such-folder"}, "There is no folder"),
        ({"data": "docs/.."}, "holds nothing for any claim"),
        ({"seeds": 0}, "seeds cannot be 0"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(CutawayError, match=message):
        scorecard(**{"methods": "toy", "workers": 0} | given)


def test_the_shipped_scorecard_follows_from_its_runs_and_todays_claims(capsys):
    card = load("scorecard")
    claims, metrics = card.tables["claims"].set_index("method"), card.tables["run_metrics"]
    assert set(claims.index) == set(catalog.methods()) - {"toy"}
    of_runs = {run: dict(zip(rows["metric"], rows["value"], strict=True)) for run, rows in metrics.groupby("run_id")}
    for name, row in claims.iterrows():
        claim = catalog.methods()[name].claim
        judged = judge_runs(claim, [SimpleNamespace(id=run, metrics=of_runs[run]) for run in row["runs"].split()])
        said = record_studies.declared(claim, judged.verdict) | {"own_verdict": judged.verdict}
        assert row[list(said)].to_dict() == said, "Run: python -m tools.record_studies words"
        assert claim.departure or all(claim.match)
        assert claim.measure and claim.against
        assert row[["difference", "low", "high"]].tolist() == pytest.approx(list(judged.difference))
    assert all(load(run).metrics == of_runs[run] for run in card.details["runs"])
    assert main(["scorecard", "--recorded"]) == 0 and "Of 19 claims" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("unlike", "holds", "fails"),
    [("", "holds", "does not hold"), ("size", "holds", NOT_TESTED), ("recipe", "holds", NOT_TESTED)]
    + [(part, NOT_TESTED, NOT_TESTED) for part in ("measure", "baseline", "data")],
)
def test_a_test_speaks_of_the_paper_only_as_far_as_it_is_the_papers(unlike, holds, fails):
    match = Match(*(part != unlike for part in Match._fields))
    assert (about_the_paper(match, "holds"), about_the_paper(match, "does not hold")) == (holds, fails)


def test_the_time_foretold_follows_the_methods_and_the_seeds(monkeypatch, capsys):
    monkeypatch.setattr("cutaway.engine.cli.studies._report", lambda *_: None)
    seconds = load("scorecard").tables["claims"].set_index("method")["seconds"]
    assert main(["scorecard", "slhf", "cappo", "--seeds", "50"]) == 0
    assert f"about {(seconds['slhf'] + seconds['cappo']) * 10 / 60:.0f} minutes" in capsys.readouterr().err
    assert main(["scorecard", "slhf", "--seeds", "many"]) == 2
