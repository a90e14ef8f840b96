"""The Dockerfile, without Docker: linted, and its own commands run in an empty folder."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from cutaway.engine.cli.main import _parser

ROOT = Path(__file__).parents[1]
STEPS = re.findall(r"^([A-Z]+) (.+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
LAST = dict(STEPS)


def test_the_image_is_well_formed():
    subprocess.run([Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile"], check=True)
    copied = {source for kind, words in STEPS if kind == "COPY" for source in words.split()[:-1]}
    assert copied == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in copied)
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["cutaway"]
    options = _parser().parse_args(json.loads(LAST["ENTRYPOINT"])[1:] + service["command"])
    assert options.demo and service["ports"][0].endswith(f":{options.port}") and LAST["EXPOSE"] == str(options.port)
    assert service["volumes"] == [f"data:{LAST['VOLUME']}"]


@pytest.mark.slow
def test_its_commands_install_a_lab_that_starts(tmp_path):
    build, data = tmp_path / "build", tmp_path / "data"
    build.mkdir(), data.mkdir()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "CUTAWAY"))}
    environment |= {"PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin", "TORCH_INDEX": ""}
    for kind, words in STEPS:
        if kind == "COPY":
            *sources, target = words.split()
            for source in sources:
                (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, build / target)
        elif kind == "RUN" and words.startswith("pip"):
            subprocess.run(words, shell=True, check=True, cwd=build, env=environment)
    environment |= dict(pair.replace("/data", str(data)).split("=") for pair in LAST["ENV"].split())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def here(command):
        return json.loads(command.replace("0.0.0.0", "127.0.0.1").replace("8501", port))

    health = here(LAST["HEALTHCHECK"].partition("CMD ")[2])

    def is_healthy():
        return subprocess.run(health, env=environment, capture_output=True).returncode == 0

    assert not is_healthy()
    with subprocess.Popen(here(LAST["ENTRYPOINT"]) + here(LAST["CMD"]), cwd=data, env=environment) as lab:
        try:
            assert any(time.sleep(1) or is_healthy() for _ in range(90))
        finally:
            lab.terminate()
    subprocess.run(["cutaway", "run", "glass.sample", "--samples", "50"], check=True, cwd=data, env=environment)
    assert len(list((data / "cutaway" / "runs").iterdir())) == 1
