"""The wheel, installed away from the checkout, and the examples in the docs."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_one_namespace_and_runs_outside_the_checkout(tmp_path, tiny_detector):
    # From a copy, since a stale build/ folder would put deleted files into the wheel.
    for folder in ("engine", "app", "pages", "assets"):
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path / "source")
    site, pip = tmp_path / "site", [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, tmp_path / "source"], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, next(tmp_path.glob("*.whl"))], check=True)
    assert {path.name.partition("-")[0] for path in site.iterdir()} <= {"cutaway", "bin", "Scripts"}
    shipped = {path.relative_to(site / "cutaway") for path in (site / "cutaway").rglob("*")}
    assert {path.relative_to(tmp_path / "source") for path in (tmp_path / "source" / "assets").rglob("*")} <= shipped

    # -S keeps the editable install's hook away, so only the wheel's files can answer.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    code = "import cutaway.app.server, cutaway.engine.cli.main as cli; cli.main()"
    command = [sys.executable, "-S", "-c", code, "run", "graphshield.inspect", "--detector", tiny_detector]
    printed = subprocess.check_output([*command, "--json", "--fresh"], cwd=site, env=os.environ | {"PYTHONPATH": paths})
    assert "score" in json.loads(printed)["metrics"]


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "extended"),
        ("docs/graphshield.md", "False passed"),
        ("docs/rav.md", "(569, 96)"),
        ("docs/slhf.md", "[1. 0. 0.] [0.5 0.2 0.3]"),
        ("docs/transfer.md", "value=0.416"),
        ("docs/audit.md", "0.58"),
        ("docs/dp.md", "[["),
    ],
)
def test_the_python_examples_run(page, printed, few_prompts, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(few_prompts, "labelled.csv")
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(example, {})
    assert printed in capsys.readouterr().out
