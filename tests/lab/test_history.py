"""Finding, labelling, comparing and removing runs, from Python and from the command line."""

import json
import shutil

import pytest

from cutaway.engine import CutawayError, compare, label_run, load, run, runs
from cutaway.engine.cli.main import main
from cutaway.engine.lab.store import cleanup as upkeep
from cutaway.engine.lab.store import index
from cutaway.engine.lab.store.cleanup import restore, trash
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.lab.store.leases import leasing
from cutaway.engine.references import locate


def ids(*search, **filters):
    return runs(*search, **filters)["id"].tolist()


def test_search_filter_and_pin():
    old, long, new = run("toy.quick", act="Große Suppe"), run("toy.long"), run("toy.quick", seed=1)
    assert ids() == [new.id, long.id, old.id]
    label_run(long.id, name="Monday", note="before the fix", pinned=True)
    label_run(long.id, name="Tuesday")
    assert ids() == [long.id, new.id, old.id] and ids(shelf="pinned") == [long.id]
    assert ids("FIX tues") == ids(experiment="toy.long") == [long.id]
    assert ids("grosse") == [old.id] and ids("monday") == [] and len(ids(experiment="toy")) == 3
    assert runs()["bytes"][2] == sum(path.stat().st_size for path in old.folder.rglob("*") if path.is_file())
    with pytest.raises(CutawayError, match="ships with Cutaway"):
        label_run("graphshield-fit", name="mine")


def test_a_deleted_run_is_not_reused_and_comes_back_whole():
    first = run("toy.quick")
    label_run(first.id, name="kept")
    trash([first.id])
    with pytest.raises(CutawayError, match=f"cutaway restore {first.id}"):
        load(first.id)
    assert ids(shelf="trash") == [first.id] and run("toy.quick").id != first.id
    restore([first.id])
    assert ids("kept") == [first.id] and load(first.id).metrics == first.metrics


def test_emptying_the_trash_spares_what_other_runs_and_unfinished_jobs_use():
    used, unused, recent = (save_input("a.csv", content) for content in (b"1", b"2", b"3"))
    fit = run("toy.quick", data=used)
    middle, gone = run("toy.quick", base=fit), run("toy.quick", data=unused)
    run("toy.quick", base=middle)
    trash([fit.id, middle.id, gone.id])
    with leasing([recent]):
        removed, kept = upkeep.empty_trash()
    assert (removed, set(kept)) == ([gone.id], {fit.id, middle.id}) and not gone.folder.exists()
    assert locate(used).exists() and locate(recent).exists()
    with pytest.raises(CutawayError, match="no longer"):
        locate(unused)


@pytest.mark.parametrize(
    "damage",
    [
        {"tables": ["../../secret"]},
        {"files": ["/etc/hostname"]},
        {"metrics": {"a": "b"}},
        {"created": "soon"},
        {"provenance": {"seconds": "x"}},
        {"settings": []},
        {"format": 2},
        {"format": None},
    ],
)
def test_a_damaged_run_is_listed_with_its_reason_and_can_be_deleted(damage):
    good, bad = run("toy.quick"), run("toy.quick", seed=1)
    assert not runs()["problem"].any()
    record = bad.folder / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | damage))
    problems = runs().set_index("id")["problem"]
    assert problems[good.id] == "" and ("damaged" in problems[bad.id] or "newer" in problems[bad.id])
    trash([bad.id])
    assert upkeep.empty_trash() == ([bad.id], []) and ids() == [good.id]


def test_a_run_that_lost_a_file_is_not_reused():
    first = run("toy.quick")
    (first.folder / "arrays.safetensors").unlink()
    assert run("toy.quick").id != first.id


def test_the_saved_index_equals_a_new_one_and_may_be_damaged(empty_home, monkeypatch):
    first = run("toy.quick", act="half \ud800 a character")
    for number in range(60):
        shutil.copytree(first.folder, first.folder.with_name(f"copy{number}"))
    expected, saved = runs(), empty_home / "cache" / "index-1.json"
    monkeypatch.setattr(index, "_indexes", {})
    with monkeypatch.context() as patch:
        patch.setattr(index, "summarise", None)  # every run must come from the file
        assert runs().equals(expected) and expected["id"].nunique() == 61
    saved.write_bytes(saved.read_bytes()[:100])
    monkeypatch.setattr(index, "_indexes", {})
    assert runs().equals(expected)


def test_a_comparison_puts_differences_first(tmp_path):
    data = tmp_path / "a.csv"
    data.write_text("1")
    first = run("toy.quick", data=data)
    data.write_text("2")
    second = run("toy.quick", data=data, gain=3)
    table = compare(first, second.id)
    assert (
        table["name"][table["differs"]].tolist() == table["name"][:3].tolist() == ["gain", "contents of data", "gained"]
    )
    assert table.loc[0, [first.id, second.id]].tolist() == [1, 3]
    with pytest.raises(CutawayError, match="different runs"):
        compare(first, first)


def test_the_commands(capsys):
    def command(*words, status=0):
        assert main(list(words)) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    first = run("toy.quick", act="\x1b[2Jwipe", seed=4)
    second = json.loads(command("again", first.id, "--gain", "2", "--json"))
    assert second["settings"] == first.settings | {"gain": 2}
    assert json.loads(command("compare", first.id, second["id"], "--json"))["settings"] == {"gain": [1, 2]}
    assert "+1" in command("compare", first.id, second["id"])
    command("label", first.id, "--name", "Monday", "--pin")
    assert "Monday" in command("runs", "--pinned") and "\x1b" not in command("show", first.id)
    assert json.loads(command("show", first.id, "--json"))["metrics"] == first.metrics
    assert "cutaway restore" in command("delete", first.id)
    assert [each["id"] for each in json.loads(command("runs", "--json"))] == [second["id"]]
    assert json.loads(command("disk", "--json"))["trash"] == runs(shelf="trash")["bytes"].sum()
    command("restore", first.id)
    assert json.loads(command("sql", "SELECT count(*) AS n FROM runs", "--json")) == [{"n": 2}]
    assert "'=1" in command("sql", "SELECT '=1' AS cell", "--csv")
    assert "no run 'nope'" in command("delete", "nope", status=2)
    assert "Did you mean" in command("runs", "--experiment", "toy.quik", status=2)
