"""What a run says of its table, what it carries, what an export leaves out, and data from the hub."""

import hashlib
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from cutaway.engine import CutawayError, export, import_bundle, run
from cutaway.engine.context import acting_for, enforce_limits
from cutaway.engine.lab import Limits
from cutaway.engine.paths import at_home
from cutaway.engine.references import locate

LOG = pd.DataFrame({"id": ["007", "008"], "prompt": ["Rye?", " "], "score": [4, 5], "email": ["a@b.example", ""]})


@pytest.fixture(scope="module")
def scan(tiny_detector):
    return run("graphshield.scan", detector=tiny_detector, data=LOG)


def test_a_result_names_roles_unused_columns_and_rows(scan):
    assert scan.describe_inputs() == [
        "table.parquet: 1 of 2 rows used; id from id; text from prompt. Not used: score, email."
    ]
    scores = scan.tables["scores"]
    assert scores[["id", "prompt", "score_input", "email"]].to_numpy().tolist() == LOG.to_numpy().tolist()
    assert scores["text"].tolist() == ["Rye?", " "] and scores["score"][0] != 4


@pytest.mark.parametrize("all_columns", [False, True])
def test_reports_and_bundles_hold_the_users_columns_only_if_asked(scan, all_columns, tmp_path):
    report, bundle = (export(scan, tmp_path / name, all_columns=all_columns) for name in ("a.html", "a.zip"))
    assert ("a@b.example" in report.read_text()) == all_columns
    with zipfile.ZipFile(bundle) as archive:
        assert any(scan.settings["data"][6:] in name for name in archive.namelist()) == all_columns
    with at_home(tmp_path / "elsewhere"):
        imported = import_bundle(bundle)[0]
        assert ("email" in imported.tables["scores"]) == all_columns and "id" in imported.tables["scores"]
        assert imported.figure().data


@pytest.mark.parametrize("guard", ["graphshield.scan", "t3.scan"])
def test_a_row_with_an_image_is_never_passed(guard, tiny_detector, tiny_guard):
    image, hello = {"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": "Rye?"}
    chats = [[{"role": "user", "content": content}] for content in ("Rye?", [hello, image], [image])]
    scores = run(guard, detector=tiny_guard if guard == "t3.scan" else tiny_detector, data=chats).tables["scores"]
    assert scores["text"].tolist() == ["Rye?", "Rye?", ""] and scores["flagged"][1:].all()
    assert scores["status"][2] == "not read" and json.loads(scores["text_input"][1]) == chats[1]


def test_settings_reach_the_reader(tiny_detector, tmp_path):
    (tmp_path / "a.csv").write_bytes("question;text\nDěkuji;Ano\n".encode("cp852"))
    settings = {"detector": tiny_detector, "data": tmp_path / "a.csv", "encoding": "cp852"}
    with pytest.raises(CutawayError, match=r"could be the text.*with text_column"):
        run("graphshield.scan", **settings)
    assert run("graphshield.scan", **settings, text_column="question").tables["scores"]["text"][0] == "Děkuji"
    for bad, message in [({"roles": "txt=a"}, "Did you mean 'text'"), ({"encoding": "rot13"}, "no encoding")]:
        with pytest.raises(CutawayError, match=message):
            run("graphshield.scan", **settings | bad)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in on loopback, with one data set at two revisions."""
    files = {"main": b"ranking\nTea > Coffee\n", "v1": b"ranking\nJuice > Tea\n"}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            owner, revision, name = self.path.partition("/resolve/")[0], *self.path.split("/")[5:7]
            content = files.get(revision, b"") if (owner, name) == ("/datasets/us/votes", "a.csv") else b""
            digest = hashlib.sha1(content).hexdigest()
            self.send_response(200 if content else 404)
            for header, value in {
                "ETag": f'"{digest}"',
                "X-Repo-Commit": digest,
                "Content-Length": len(content),
            }.items():
                self.send_header(header, str(value))
            self.end_headers()
            self.wfile.write(content * (self.command == "GET"))

        do_GET = do_HEAD

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr(
            "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE",
            address + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        yield
        server.shutdown()


def test_data_comes_from_the_hub_at_a_revision_but_not_for_a_visitor(hub):
    for name, winner in (("us/votes/a.csv", "Tea"), ("us/votes@v1/a.csv", "Juice")):
        policies = run("slhf.solve", data=f"hf://datasets/{name}").tables["policies"]
        assert policies["action"][policies["leader"].idxmax()] == winner
    for name, message in (("datasets/us/votes/b.csv", "could not be fetched"), ("us/votes", "not written as")):
        with pytest.raises(CutawayError, match=message):
            run("slhf.solve", data=f"hf://{name}")
    enforce_limits(Limits())
    try:
        with acting_for("visitor"), pytest.raises(CutawayError, match="This demo"):
            locate("hf://datasets/us/votes/a.csv")
    finally:
        enforce_limits(None)
