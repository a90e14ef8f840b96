"""What the engine keeps from a demo's visitors, with no page in between."""

import time

import pytest

from cutaway.engine import CutawayError, export, import_bundle, label_run, load, run, runs, sql
from cutaway.engine.context import acting_for
from cutaway.engine.inputs.table import read_table
from cutaway.engine.lab.access.limits import Limits
from cutaway.engine.lab.access.sharing import share, stop_sharing
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.store import cleanup as upkeep
from cutaway.engine.lab.store.cleanup import trash
from cutaway.engine.lab.store.dependencies import references_in
from cutaway.engine.lab.store.history import find_runs
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.progress import SILENT
from cutaway.engine.references import is_hub_id, locate


def refused(action, *arguments, **settings):
    with pytest.raises(CutawayError) as error:
        action(*arguments, **settings)
    return str(error.value)


def test_runs_and_uploads_are_private_until_shared(demo, empty_home):
    demo()
    hosts = run("toy.quick")
    with acting_for("ann"):
        upload, other = save_input("a.csv", b"x\n1"), run("toy.quick", seed=5)
        fit = run("toy.quick", data=upload)
        scan = run("toy.quick", base=fit, act=f"run:{other.id}")
        assert run("toy.quick", data=upload).id == fit.id
    with acting_for("bob"):
        assert runs().empty and run("toy.quick", seed=5).id != other.id
        assert refused(load, fit.id).replace(fit.id, "r0") == refused(load, "r0")
        for reference in (upload, f"run:{fit.id}", f"run:{hosts.id}", fit.artifact_path()):
            assert str(empty_home) not in refused(locate, reference)
        assert "does not exist" in refused(sql, f"FROM {fit.id}.parts")
        assert len(sql("SELECT DISTINCT run_id FROM parts")) == 1
    with acting_for("ann"):
        share([scan.id])
    with acting_for("bob"):
        assert load(scan.id).metrics and locate(upload).exists() and locate(fit.artifact_path()).exists()
        assert "not shared" in refused(load, other.id)  # its id was only the text of a prompt
        assert "not in your history" in refused(trash, [scan.id]) + refused(label_run, scan.id, name="x")
        stop_sharing([scan.id])
        assert load(scan.id).id not in runs()["id"].tolist()
    with acting_for("ann"):
        stop_sharing([scan.id])
    with acting_for("bob"):
        assert "not shared" in refused(load, fit.id) and "not shared" in refused(locate, upload)


def test_no_server_path_opens_or_shows_that_it_exists(demo, tmp_path, monkeypatch):
    demo()
    (tmp_path / "folder").mkdir()
    (tmp_path / "secret.csv").write_text("a\n1")
    monkeypatch.chdir(tmp_path)
    with acting_for("ann"):
        own = run("toy.quick").artifact_path().parent
        paths = ["secret.csv", "absent.csv", str(tmp_path / "secret.csv"), f"{own}/../../../../secret.csv"]
        messages = {refused(run, "toy.quick", data=path) for path in paths} | {refused(read_table, p) for p in paths}
        assert len(messages) == 1 and "no paths" in messages.pop()
        assert "does not run 'folder'" in refused(run, "toy.quick", model="folder")
    assert read_table("secret.csv")  # the host has no limits


def test_the_other_limits(demo, tmp_path):
    from cutaway.engine.models import hub

    demo(models=["some/model"], upload_mb=1, rows=10, characters=50, visitor_mb=2)
    bundle = export(run("toy.quick"), tmp_path / "a.zip")
    with acting_for("ann"):
        assert "Choose from: some/model" in refused(hub.fetch, "other/model", (), bool, SILENT)
        assert "outside the lab" in refused(run, "toy.quick", server="http://127.0.0.1:1")
        assert "50 characters" in refused(run, "toy.quick", act="x" * 51)
        assert "more than 10 rows" in refused(read_table, save_input("a.csv", b"a,b\n" + b"1,2\n" * 20))
        assert "up to 1 MB" in refused(save_input, "a", bytes(2**20 + 1))
        save_input("a", bytes(2**20))
        assert "2 MB for each visitor" in refused(save_input, "b", bytes(2**20))
        assert "no bundles" in refused(import_bundle, bundle)


def test_a_visitors_work_expires_and_nobody_elses(demo, empty_home, monkeypatch):
    demo(keep_hours=1)
    hosts = run("toy.quick", data=save_input("both.csv", b"1"))
    with acting_for("ann"):
        save_input("both.csv", b"1")
        upload = save_input("own.csv", b"2")
        result, temporary = run("toy.quick", data=upload), run("toy.quick", keep=False)
        share([result.id])
    upkeep.remove_expired()
    assert result.folder.exists() and locate(upload)
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    with acting_for("ann"):
        assert runs().empty and "expired" in refused(load, result.id) and "expired" in refused(locate, upload)
    upkeep.remove_expired()
    assert [path.name for path in empty_home.glob("inputs/*/*")] == ["both.csv"]
    assert runs()["id"].tolist() == [hosts.id] and not temporary.folder.exists()


def test_the_default_list_holds_every_model_of_the_examples():
    named = set()
    for entry in find_runs(shelf="recorded"):
        kinds = find_experiment(entry.run.experiment).references()
        models = {
            name: value for name, value in entry.settings.items() if name in kinds and kinds[name].kind == "model"
        }
        examples = {each for kind in kinds.values() for each in kind.examples}
        named |= {*references_in(entry.run.experiment, models), entry.run.model} - examples
    assert {name for name in named if "/" in name and is_hub_id(name)} <= set(Limits().models)
