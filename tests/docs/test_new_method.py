"""Follows the guide to adding a method, in a copy of the product."""

import json
import os
import re
import shutil
import subprocess
import sys

from tests.docs.manual import ROOT, blocks

_TRIAL = """
import json
from streamlit.testing.v1 import AppTest
from tools.record import record
from cutaway.engine import run, scorecard
from cutaway.engine.cli.main import main
from cutaway.engine.lab.catalog import methods

assert main(["run", "trimmed.compare", "--share", "0.1"]) == 0
assert main(["run", "trimmed.compare", "--share", "0.7"]) == 2
record(*methods()["trimmed"].recordings)
page = AppTest.from_string("from cutaway.pages.trimmed import render; render()", default_timeout=120).run()
print(json.dumps({
    "untrimmed": run("trimmed.compare", share=0).metrics,
    "verdicts": scorecard("trimmed", workers=0).tables["claims"]["verdict"].tolist(),
    "page": [each.value for each in (*page.subheader, *page.exception, *page.error)],
    "buttons": [button.label for button in page.button],
}))
"""


def test_the_guides_toy_works_everywhere(tmp_path):
    package = tmp_path / "cutaway"
    for folder in ("engine", "app", "pages"):
        shutil.copytree(ROOT / folder, package / folder)
    shutil.copytree(ROOT / "assets", package / "assets", ignore=shutil.ignore_patterns("recorded", "covers"))
    (package / "__init__.py").touch()  # so that it is found before the installed namespace
    for block in blocks("new-method", "python"):
        file = package / re.match(r"# (\S+)", block)[1]
        file.parent.mkdir(exist_ok=True)
        file.write_text(block)

    places = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]), "CUTAWAY_HOME": str(tmp_path / "home")}
    printed = subprocess.check_output([sys.executable, "-c", _TRIAL], cwd=tmp_path, env=os.environ | places, text=True)
    found = json.loads(printed.splitlines()[-1])
    assert abs(found["untrimmed"]["error"] - found["untrimmed"]["error_mean"]) < 1e-12
    assert found["verdicts"] == ["holds"]
    assert found["page"] == ["Does dropping the extremes find the centre better?"]
    assert "Compare" in found["buttons"]
    assert (package / "assets" / "recorded" / "trimmed-tails" / "run.json").is_file()
