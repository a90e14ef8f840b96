"""Follows the guide to adding a method: installs its toy as a plug-in, beside one that is broken."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.docs.manual import blocks

_BROKEN = 'broken = "no_such_package:METHOD"\ntaken = "cutaway.engine.methods.rav.lab.settings:METHOD"\n'
_TRIAL = """
import contextlib, dataclasses, io, json
from streamlit.testing.v1 import AppTest
from cutaway.engine import run, scorecard
from cutaway.engine.cli.main import main
from cutaway.engine.lab import methods
from trimmed.settings import TrimSettings

def shown(script, **address):
    app = AppTest.from_string(script, default_timeout=120)
    app.query_params.update(address)
    app.run()
    texts = [each.value for each in (*app.subheader, *app.exception, *app.error, *app.warning)]
    return texts + [button.label for button in app.button] + [tab.label for tab in app.tabs]

with contextlib.redirect_stderr(io.StringIO()) as notes:
    codes = [main(["list"]), *(main(["run", "trimmed.compare", "--share", share]) for share in ("0.1", "0.7"))]
result = run(TrimSettings(share=0))
found = {"codes": codes, "notes": notes.getvalue(), "id": result.id, "untrimmed": result.metrics}
found["verdicts"] = scorecard("trimmed", workers=0).tables["claims"]["verdict"].tolist()
found["home"] = shown("from cutaway.app.navigation import render; render()")
page = "from cutaway.app.navigation import show; show('trimmed')"
found["empty page"], found["default page"] = shown(page), shown(page, compare=result.id)
methods()["trimmed"] = dataclasses.replace(methods()["trimmed"], page="trimmed.page:render")
found["own page"] = shown(page, run=result.id)
print(json.dumps(found))
"""
QUESTION = "Does dropping the extremes find the centre better?"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Where the toy is installed, and a function that runs Python beside it."""
    folder = tmp_path_factory.mktemp("plug-in")
    for block in blocks("new-method", "python") + blocks("new-method", "toml"):
        file = folder / "source" / re.match(r"# (\S+)", block)[1]
        file.parent.mkdir(exist_ok=True, parents=True)
        file.write_text(block + _BROKEN * (file.suffix == ".toml"))
    install = [sys.executable, "-m", "pip", "--quiet", "install", "--no-deps", "--no-build-isolation", "--target"]
    subprocess.run([*install, folder / "site", folder / "source"], check=True)
    paths = os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))
    places = os.environ | {"PYTHONPATH": paths, "CUTAWAY_HOME": str(folder / "home")}

    def python(code):
        return subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=places, text=True).splitlines()[-1]

    return folder / "site", python


def test_the_installed_toy_works_everywhere_and_broken_plug_ins_are_named(installed):
    site, python = installed
    found = json.loads(python(_TRIAL))
    assert found["codes"] == [0, 0, 2]
    assert found["untrimmed"]["error"] == pytest.approx(found["untrimmed"]["error_mean"])
    assert found["verdicts"] == ["holds"]
    for said in (found["notes"], " ".join(found["home"]).replace("\\", "")):
        assert re.search("'broken'.*No module named 'no_such_package'", said) and "'rav' is taken" in said
    assert "claims hold" in " ".join(found["home"]) and "parameter" not in " ".join(found["home"])
    assert found["empty page"] == [QUESTION, "Run"]
    assert found["default page"] == [QUESTION, "Run", "The paper's claim", "Tables", "Export"]
    assert found["own page"] == [QUESTION, "Compare", "The paper's claim", "Tables", "Export"]

    again, library = "from cutaway.engine import run; print(run('trimmed.compare', share=0).id)", site / "trimmed"
    (library / "__init__.py").write_text("# A remark\n" + (library / "__init__.py").read_text())
    (library / "page.py").write_text("CHANGED = True")
    assert python(again) == found["id"]
    (library / "__init__.py").write_text((library / "__init__.py").read_text().replace("int(", "round("))
    assert python(again) != found["id"]
