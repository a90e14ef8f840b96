"""Bundles and reports."""

import json
import zipfile

import pandas as pd
import pytest

from cutaway.engine import CutawayError, export, import_bundle, label_run, load, run, runs
from cutaway.engine.cli.main import main
from cutaway.engine.lab.export.files import save_to
from cutaway.engine.references import locate


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    """A scan that stands on a fit, which stands on an input. The home is then another lab's."""
    fit = run("toy.quick", data=["a", "b"])
    scan = run("toy.quick", base=fit)
    label_run(scan.id, name="Scan", note="=1", pinned=True)
    run("toy.quick", seed=9)
    path = export(scan, tmp_path / "out.zip", fitting_data=True)
    monkeypatch.setenv("CUTAWAY_HOME", str(tmp_path / "other"))
    return path, scan, fit


def test_another_lab_imports_a_bundle_whole(bundle):
    path, scan, fit = bundle
    for _ in range(2):
        imported = import_bundle(path)
    assert [contents(each.folder) for each in imported] == [contents(scan.folder), contents(fit.folder)]
    assert runs()[["id", "name", "note", "pinned"]].to_numpy().tolist() == [
        [scan.id, "Scan", "=1", True],
        [fit.id, "", "", False],
    ]
    assert locate(fit.settings["data"]).is_relative_to(path.parent / "other")
    again = run("toy.quick", **fit.settings)
    assert again.metrics == fit.metrics and again.id != fit.id  # a bundle's word for a key is not taken


def repacked(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(files, lambda ending: next(name for name in files if name.endswith(ending)))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def edit(files, name, /, **changes):
    files[name] = json.dumps(json.loads(files[name]) | changes)


STRAYS = ["../up", "/root", "runs/r1/../../../up", "runs\\r1\\..\\up", "C:/up", "labels/r1.json", "runs/r1/./x"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *((lambda files, _, name=name: files.update({name: b""}), "path outside") for name in STRAYS),
        (lambda files, find: files.update({find("note.txt"): bytes(30_000_000)}), "times its size"),
        (lambda files, find: files.pop(find("note.txt")), "does not hold what it lists"),
        (lambda files, find: files.update({find("table.parquet"): b"other"}), "has been changed"),
        (lambda files, find: files.pop("bundle.json"), "no bundle.json"),
        (lambda files, find: edit(files, "bundle.json", format=2, runs=None), "newer Cutaway"),
        (lambda files, find: edit(files, "bundle.json", runs={"../x": {}}), "does not hold"),
        (lambda files, find: edit(files, find("run.json"), format=2), "newer Cutaway"),
        (lambda files, find: edit(files, find("run.json"), files=["../../../x"]), "damaged"),
    ],
)
def test_a_bad_bundle_is_refused_and_leaves_nothing(bundle, change, message, tmp_path):
    with pytest.raises(CutawayError, match=message):
        import_bundle(repacked(bundle[0], change))
    assert contents(tmp_path / "other") == {} and not (tmp_path / "up").exists()


def test_a_cut_large_or_clashing_bundle_is_refused(bundle):
    path, scan, _ = bundle
    with pytest.raises(CutawayError, match="--most-gb"):
        import_bundle(path, most_gb=1e-6)
    before = contents(import_bundle(path)[0].folder)
    with pytest.raises(CutawayError, match="another run with the id"):
        import_bundle(repacked(path, lambda files, find: edit(files, find("run.json"), metrics={})))
    assert contents(path.parent / "other" / "runs" / scan.id) == before
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(CutawayError, match="damaged"):
        import_bundle(path)


def test_a_bundle_says_what_stays_behind_and_overwrites_nothing(tmp_path):
    (tmp_path / "mine.csv").write_text("a")
    result = run("toy.quick", data=tmp_path / "mine.csv")
    told = []
    save_to([result], tmp_path / "a.zip", overwrite=False, tell=told.extend)
    assert "mine.csv, which it does not hold" in told[-1]
    with pytest.raises(CutawayError, match="--overwrite"):
        export(result, tmp_path / "a.zip")


def test_a_bundle_holds_the_rows_behind_an_earlier_run_only_if_asked(tmp_path, monkeypatch, capsys):
    scan = run("toy.quick", base=(fit := run("toy.quick", data=["private"])), data=["shown"])
    main(["export", scan.id, "--to", str(tmp_path / "usual.zip")])
    assert f"{fit.id}) and what they learnt, with no rows" in capsys.readouterr().err
    export(scan, tmp_path / "all.zip", fitting_data=True)
    monkeypatch.setenv("CUTAWAY_HOME", str(tmp_path / "other"))
    for name, texts, rows in (("usual.zip", ["shown"], 0), ("all.zip", ["private", "shown"], 6)):
        import_bundle(tmp_path / name)
        assert sorted(pd.read_parquet(path)["text"][0] for path in tmp_path.glob("other/inputs/*/*")) == texts
        assert len(load(fit.id).tables["parts"]) == rows and load(fit.id).artifact().read_text() == "learnt"


@pytest.mark.browser
def test_a_report_opens_offline_and_text_stays_text(browser, tmp_path):
    words = "</script><img src=x onerror=document.title='ran'>"
    results = [run("toy.quick", act=words), run("toy.quick", gain=2)]
    label_run(results[0].id, name=words, note=words)
    address = export(results, tmp_path / "report.html").as_uri()
    with browser.new_context(offline=True) as context:
        page, requests = context.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        page.wait_for_function("() => document.querySelectorAll('.bars .point').length === 2")
        assert page.title() == "2 runs compared" and requests == [address]
        assert page.locator("h2").all_inner_texts()[:2] == ["What differs", words]
