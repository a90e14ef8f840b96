"""Fixtures for every test. Each `tests/methods/NAME/fixtures.py` is loaded too, for the contract test."""

import os
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from cutaway.engine.paths import ASSETS
from tests.support.browser import CHROMIUM, chromium, serving

pytest_plugins = [
    f"tests.methods.{file.parent.name}.fixtures" for file in sorted(Path(__file__).parent.glob("methods/*/fixtures.py"))
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """All the browser tests take ten minutes, so `make test` has only one pass of them."""
    for item in items:
        if "browser" in item.fixturenames and not item.get_closest_marker("browser_pass"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def no_component_scan():
    """Each AppTest would spend a second searching the installed packages for components, and the lab uses none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamlit.components.v2.manifest_scanner.scan_component_manifests", lambda *_, **__: [])
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("No CUDA device.")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """No test touches the user's own store."""
    folder = tmp_path_factory.getbasetemp() / "home"  # the same one when benchmarks/checks sets this up again
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUTAWAY_HOME", str(folder))
        patch.setenv("NUMBA_CACHE_DIR", os.environ.get("NUMBA_CACHE_DIR", str(Path(".pytest_cache/numba").resolve())))
        yield folder


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTAWAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def no_store(tmp_path, monkeypatch):
    """For a method used as a library. The test fails if anything is written to the store."""
    monkeypatch.setenv("CUTAWAY_HOME", str(tmp_path / "unused-home"))
    yield
    assert not (tmp_path / "unused-home").exists()


@pytest.fixture(scope="session")
def public_data():
    """The public data sets, which only slow tests use."""
    if not os.environ.get("CUTAWAY_DATA"):
        pytest.skip("Set CUTAWAY_DATA to the folder of public data sets.")
    return Path(os.environ["CUTAWAY_DATA"]).resolve()


@pytest.fixture
def tiny(experiment, request):
    """The smallest settings of the test's `experiment`, with each fixture that they name."""
    from tests.support.tiny import resolved

    return {name: resolved(value, request.getfixturevalue) for name, value in experiment.tiny.items()}


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.support.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def few_prompts(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "prompts.csv"
    pd.read_csv(ASSETS / "examples" / "bakery-prompts.csv").head(48).to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="session")
def browser():
    if not CHROMIUM:
        if os.environ.get("CUTAWAY_REQUIRE_BROWSER"):
            pytest.fail("Chromium is required here, and is not on the PATH.")
        pytest.skip("Chromium is not on the PATH, so the browser tests did not run.")
    expect.set_options(timeout=90_000)
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def lab(browser, home):
    """The address of a running lab that shares the tests' store."""
    with serving(home) as address:
        yield address


@pytest.fixture
def page(browser, lab):
    """A new visitor. The test fails if the page shows an exception or asks another host for anything."""
    context = browser.new_context(base_url=lab, viewport={"width": 1366, "height": 900})
    context.set_default_timeout(90_000)
    opened, requests = context.new_page(), []
    opened.on("request", lambda request: requests.append(request.url))
    yield opened
    exceptions = opened.get_by_test_id("stException").count()
    context.close()
    assert exceptions == 0
    assert [url for url in requests if not url.startswith((lab, "data:", "blob:"))] == []
