"""The Dockerfile: linted, and built and run with buildah on a base image that debootstrap stands in for."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml
from playwright.sync_api import expect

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


@pytest.fixture
def buildah(tmp_path):
    """The command, with a store of its own."""
    if not (shutil.which("buildah") and shutil.which("debootstrap") and os.geteuid() == 0):
        pytest.skip("Building the image takes root, buildah and debootstrap.")
    store = tmp_path / "store"
    yield ["buildah", "--root", store / "root", "--runroot", store / "run", "--storage-driver", "vfs"]
    shutil.rmtree(store, ignore_errors=True)  # gigabytes, which pytest would keep


def stand_in_for_the_base(buildah, root):
    """Debian with its own Python 3.11, this machine's certificates and its settings for pip."""
    targets = subprocess.check_output(["apt-get", "indextargets", "--format", "$(RELEASE) $(REPO_URI)"], text=True)
    mirror = re.search(r"^bookworm (\S+)", targets, re.MULTILINE)[1]
    packages = "--include=python3-pip,python-is-python3,ca-certificates"
    subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", root, mirror], check=True)
    (root / "usr/lib/python3.11/EXTERNALLY-MANAGED").unlink()
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "etc/ssl/certs")
    settings = [f"--env={name}={value}" for name, value in os.environ.items() if name.startswith("PIP_")]
    for words in (
        ["from", "--name", "base", "scratch"],
        ["copy", "base", root, "/"],
        ["config", *settings, "base"],
        ["commit", "--rm", "base", "stand-in"],
    ):
        subprocess.run([*buildah, *words], check=True)
    shutil.rmtree(root)


@pytest.mark.slow
@pytest.mark.browser
@pytest.mark.real_model
def test_the_image_starts_a_demo_as_its_own_user_and_traces_a_prompt(buildah, browser, tmp_path):
    stand_in_for_the_base(buildah, tmp_path / "base")
    wheels = [f"--volume={each}:{each}:ro" for each in os.environ.get("PIP_FIND_LINKS", "").split() if each[0] == "/"]
    build = ["build", "--isolation=chroot", "--format=docker", "--from=stand-in", "--build-arg=TORCH_INDEX=", *wheels]
    subprocess.run([*buildah, *build, "--tag=cutaway", ROOT], check=True)
    subprocess.run([*buildah, "from", "--name", "lab", "cutaway"], check=True)
    image = json.loads(subprocess.check_output([*buildah, "inspect", "--type=image", "cutaway"]))["Docker"]["config"]
    hub = [f"--env={name}={value}" for name, value in os.environ.items() if name.startswith(("HF_HUB_", "SSL_CERT_"))]
    inside = [*buildah, "run", "--isolation=chroot", *hub, "lab", "--"]
    assert subprocess.check_output([*inside, "id", "--user"], text=True).strip() == "1000"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def on_loopback(words):  # under chroot, the container has this machine's network
        return [*inside, *(word.replace("0.0.0.0", "127.0.0.1").replace("8501", port) for word in words)]

    def is_healthy():
        return subprocess.run(on_loopback(image["Healthcheck"]["Test"][1:]), capture_output=True).returncode == 0

    assert not is_healthy()
    with subprocess.Popen(on_loopback(image["Entrypoint"] + image["Cmd"])) as lab:
        try:
            assert any(time.sleep(1) or is_healthy() for _ in range(90))
            with browser.new_page() as page:
                page.goto(f"http://127.0.0.1:{port}/graphshield")
                page.get_by_role("textbox", name="Prompt").fill("Is the rye vegan?")
                page.get_by_test_id("stBaseButton-primary").click()
                expect(page.get_by_text(re.compile("Passed.*scores"))).to_be_visible(timeout=300_000)
        finally:
            for process in psutil.Process(lab.pid).children(recursive=True):
                process.terminate()
