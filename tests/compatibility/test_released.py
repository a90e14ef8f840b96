"""Programs written against a release keep working, and what it stored still opens."""

import json
import shutil

import pytest

from cutaway.engine import experiments, import_bundle, load, run, runs, sql
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.methods.dp import Ledger
from cutaway.engine.paths import at_home
from tests.compatibility.record import BUNDLE, CONTENTS, HOME, contents, released
from tests.compatibility.surface import surface
from tests.support.prompts import PAD

STORED = json.loads(CONTENTS.read_bytes())


@pytest.fixture(scope="module")
def copied_home(tmp_path_factory):
    return shutil.copytree(HOME, tmp_path_factory.mktemp("released") / "home")


@pytest.fixture
def old_home(copied_home):
    with at_home(copied_home):
        yield


def test_every_released_name_setting_flag_and_address_remains():
    assert sorted(released() - surface()) == []


def test_the_record_has_a_run_of_each_kind():
    missing = set(experiments()) - {each["experiment"] for each in STORED.values()}
    assert not missing, "Run: python -m tests.compatibility.record"


@pytest.mark.parametrize("run_id", STORED)
def test_a_stored_run_opens_whole_and_draws(run_id, old_home):
    result = load(run_id)
    assert contents(result) == STORED[run_id]
    assert result.figure().data
    experiment = find_experiment(result.experiment)
    experiment.parse(result.settings)
    for name, path in result.files.items():
        if experiment.artifact and path.suffix == ".safetensors":
            assert result.artifact(name) != path


@pytest.mark.parametrize("run_id", ["kept-graphshield-scan", "kept-t3-scan"])
def test_a_dropped_setting_leaves_a_stored_run_and_its_file_is_untouched(run_id, old_home):
    result = load(run_id)
    stored = json.loads((result.folder / "run.json").read_bytes())["settings"]
    assert set(stored) - set(result.settings) == {"flag_cut"}


@pytest.mark.real_model
def test_a_released_detector_keeps_its_scores_and_flags_what_it_cannot_read_whole(old_home):
    inspected, detector = load("kept-graphshield-inspect"), load("kept-graphshield-fit").artifact()
    short, long = detector([inspected.settings["prompt"], PAD * 50])
    assert short.score == pytest.approx(inspected.metrics["score"], abs=0.02)
    assert long.flagged and long.unread == "too long" and long.cut_tokens


def test_the_history_labels_inputs_and_ledger_open(old_home):
    listed = runs()
    assert set(listed["id"]) == set(STORED)
    assert sql("SELECT count(*) AS n FROM runs")["n"][0] == len(STORED)
    [own] = listed[listed["name"] == "Own points"].itertuples()
    assert (own.note, own.pinned) == ("Kept", True)
    assert run(own.experiment, keep=False, **load(own.id).settings).figure().data
    assert Ledger("cohort").read().epsilon == pytest.approx(0.5, rel=0.01)


def test_a_bundle_imports_with_its_input(empty_home):
    import_bundle(BUNDLE)
    [own] = runs().itertuples()
    assert own.name == "Own points" and contents(load(own.id)) == STORED[own.id]
    assert run(own.experiment, **load(own.id).settings).figure().data
