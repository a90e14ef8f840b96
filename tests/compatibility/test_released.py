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
