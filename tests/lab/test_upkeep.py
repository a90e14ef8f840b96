"""What deleting, sharing and quotas mean, and what happens to damaged files."""

import csv
import errno
import io
import time
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutaway.engine import CutawayError, export, import_bundle, label_run, load, run, runs, sweep
from cutaway.engine.context import acting_for
from cutaway.engine.lab import (
    csv_bytes,
    disk_use,
    empty_trash,
    find_runs,
    fold_points,
    is_private,
    remove_expired,
    restore,
    save_input,
    share,
    stop_sharing,
    trash,
    undo_share,
    with_points,
)
from cutaway.engine.lab.store.labels import change_label, label_path
from cutaway.engine.lab.store.usage import require_room
from cutaway.engine.references import locate


def holding(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-5])


def test_emptying_the_trash_leaves_no_prompt_in_the_index(empty_home):
    made = [run("toy.quick", act=f"my prompt {number}").id for number in range(60)]
    assert len(runs()) == 60 and holding(empty_home / "cache", "my prompt")
    trash(made)
    empty_trash()
    assert not holding(empty_home, "my prompt")


def test_deleting_ends_sharing_and_restoring_does_not_renew_it(demo):
    demo()
    with acting_for("ann"):
        result = run("toy.quick", data=(upload := save_input("a.csv", b"x")))
        share([result.id])
        trash([result.id])
        restore([result.id])
    with acting_for("bob"):
        for reference in (upload, f"run:{result.id}"):
            with pytest.raises(CutawayError, match="not shared"):
                run("toy.quick", data=reference)


def test_undo_undoes_only_its_own_share():
    a, b = run("toy.quick"), run("toy.quick", seed=1)
    share([b.id])
    undo_share(share([a.id, b.id]))
    assert is_private(a) and not is_private(b)


def test_a_share_in_format_1_ends_with_what_it_opened():
    fit = run("toy.quick")
    scan, other = run("toy.quick", base=fit), run("toy.quick", seed=1)
    for result in (fit, scan, other):
        change_label(result.id, shared=True)
    stop_sharing([scan.id])
    assert [is_private(each) for each in (fit, scan, other)] == [True, True, False]


@pytest.mark.parametrize("kind", ["temporary runs", "unfinished training", "inputs"])
def test_all_that_a_visitor_writes_counts_and_can_be_freed(kind, demo, empty_home):
    demo(visitor_mb=1, characters=2_000_000)
    with acting_for("ann"):
        if kind == "temporary runs":
            run("toy.quick", act="x" * 900_000, keep=False)
        elif kind == "inputs":
            trash([run("toy.quick", data=save_input("a.csv", bytes(900_000))).id])
        else:
            (empty_home / "work" / "ann" / "key").mkdir(parents=True)
            (empty_home / "work" / "ann" / "key" / "checkpoint").write_bytes(bytes(900_000))
        assert disk_use()[kind] >= 900_000
        with pytest.raises(CutawayError, match="1 MB for each visitor"):
            require_room(200_000)
        empty_trash()
        assert sum(disk_use().values()) == 0


def test_what_a_visitors_run_stands_on_lasts_as_long_as_it_does(demo, monkeypatch):
    demo(keep_hours=1)
    start = time.time()
    with acting_for("ann"):
        fit = run("toy.quick", data=(upload := save_input("a.csv", b"x")))
        monkeypatch.setattr(time, "time", lambda: start + 3000)
        run("toy.quick", base=fit)
        monkeypatch.setattr(time, "time", lambda: start + 6000)
        remove_expired()
        assert load(fit.id) and locate(upload).exists()


def test_a_sweeps_point_and_a_run_named_by_its_path_outlast_the_trash():
    point, fit = sweep("toy.quick", {"seed": [1, 2]}, workers=0).details["runs"][0], run("toy.quick")
    run("toy.quick", base=fit.artifact_path())
    trash([point, fit.id])
    removed, kept = empty_trash()
    assert (removed, set(kept)) == ([], {point, fit.id})


def test_a_sweeps_points_fold_into_it_but_the_users_own_runs_do_not():
    own = run("toy.quick", seed=0)
    first = sweep("toy.quick", {"seed": range(4)}, workers=0)
    _, named, lone, also_used = first.details["runs"]
    label_run(named, name="mine")
    second = sweep("toy.quick", {"seed": [3]}, workers=0)
    shown, folded = fold_points(find_runs())
    assert {each.run.id for each in shown} == {own.id, named, first.id, second.id}
    assert folded == {first.id: [lone, also_used]} and with_points([first.id], "all") == [first.id, lone]


@pytest.mark.parametrize("part", ["tables/parts.parquet", "arrays.safetensors"])
def test_a_truncated_run_is_marked_and_neither_reused_nor_exported(part, tmp_path):
    first = run("toy.quick")
    assert not runs()["problem"].any()
    bundle = export(first, tmp_path / "whole.zip")
    cut_short(first.folder / part)
    assert Path(part).name in runs()["problem"][0]
    for name in ("a.zip", "a.html", "folder"):
        with pytest.raises(CutawayError, match="damaged"):
            export(first, tmp_path / name)
    assert not run("toy.quick").damage()
    assert not import_bundle(bundle)[0].damage() and not runs()["problem"].any()


def test_a_truncated_input_is_refused_and_mended_by_bringing_it_again():
    rows = pd.DataFrame({"text": ["a", "b"]})
    cut_short(path := locate(saved := run("toy.quick", data=rows).settings["data"]))
    with pytest.raises(CutawayError, match="damaged"):
        run("toy.quick", data=saved, seed=1)
    run("toy.quick", data=rows)
    assert pd.read_parquet(path).equals(rows)


def test_a_truncated_label_is_said():
    label_run((result := run("toy.quick")).id, name="best", pinned=True)
    cut_short(label_path(result.id))
    assert "name, note and pin are lost" in runs()["problem"][0]
    label_run(result.id, name="best")
    assert not runs()["problem"].any()


def test_deleting_frees_a_full_disk(monkeypatch):
    kept, gone = run("toy.quick"), run("toy.quick", data=["a prompt"])
    share([gone.id])

    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    trash([gone.id])
    assert runs()["id"].tolist() == [kept.id] and runs(shelf="trash")["id"].tolist() == [gone.id]
    assert empty_trash() == ([gone.id], []) and not gone.folder.exists() and disk_use()["inputs"] == 0


@given(st.text('=+-@;\t\r\n" 1A(', max_size=12))
def test_no_separator_finds_a_formula_in_a_csv(text):
    written = csv_bytes(pd.DataFrame({"n": [1, 2], "text": [text + "A", "hello;=1+1;there"]})).decode()
    for separator in ",;\t":
        for row in csv.reader(io.StringIO(written, newline=""), delimiter=separator):
            assert not any(cell.startswith(("=", "@A", "+A", "-A")) for cell in row)


def test_plain_text_in_a_csv_is_exact():
    table = pd.DataFrame({"text": ["one; two", "Buy:\n- rye\n- salt", "a = b", "-1.5"]})
    assert pd.read_csv(io.BytesIO(csv_bytes(table))).equals(table)
