"""A demo and a signed-in lab, as their visitors meet them."""

import os
import re
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect
from starlette.requests import HTTPConnection

from cutaway.app.access import Access, owner_for
from cutaway.engine import run
from cutaway.engine.cli.main import main
from cutaway.engine.context import acting_for
from tests.support.browser import serving

NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--host 0.0.0.0", "--open-to-anyone"),
        ("--public-url https://lab.example.org", "--open-to-anyone"),
        ("--public-url lab.example.org --demo", "whole address"),
        ("--upload-mb 3", "Add --demo"),
        ("--demo --job-seconds 0", "--job-seconds cannot be 0"),
        ("--user-header X-User --proxy nowhere", "--proxy takes"),
    ],
)
def test_unsafe_or_mistaken_flags_are_refused_before_listening(flags, message, capsys, monkeypatch):
    monkeypatch.setattr("cutaway.app.server.serve", None)
    assert main(flags.split()) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("peer", "headers", "status"),
    [
        ("10.0.0.7", [("x-user", "ann")], None),
        ("10.0.1.7", [("x-user", "ann")], 403),
        ("10.0.0.7", [("x-user", " ")], 401),
        ("10.0.0.7", [("x-user", "ann"), ("x-user", "bob")], 401),
        ("10.0.0.7", [("x-user", "ann"), ("origin", "https://other.example")], 403),
    ],
)
def test_only_the_proxy_may_name_a_user(peer, headers, status):
    encoded = [(name.encode(), value.encode()) for name, value in [("host", "lab"), *headers]]
    connection = HTTPConnection({"type": "websocket", "path": "/", "client": (peer, 1), "headers": encoded})
    refusal = Access.from_flags("127.0.0.1", None, "X-User", ["10.0.0.0/24"]).refusal(connection)
    assert (refusal and refusal[0]) == status


@contextmanager
def visitor(browser, address, **options):
    with browser.new_context(base_url=address, viewport={"width": 1366, "height": 900}, **options) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        yield page
        assert page.get_by_test_id("stException").count() == 0


@pytest.mark.browser
def test_a_visitors_run_is_theirs_until_they_share_it(browser, empty_home):
    empty_home.mkdir()
    points = "x,y\n" + "".join(f"{n % 7},{n % 11}\n" for n in range(77))
    with serving(empty_home, "--demo") as lab, visitor(browser, lab) as ann, visitor(browser, lab) as bob:
        ann.goto("/glass?paths.samples=60&paths.steps=3")
        ann.get_by_role("radio", name="Upload").click()
        assert ann.get_by_role("radio", name="Path", exact=True).count() == 0
        ann.locator("input[type=file]").set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": points.encode()}
        )
        expect(ann.get_by_text("a.csv")).to_be_visible()
        ann.get_by_role("button", name="Sample", exact=True).click()
        ann.wait_for_url(re.compile("paths_job="))
        ann.reload()
        expect(ann.get_by_text("· private")).to_be_visible()

        bob.goto(ann.url)
        expect(bob.get_by_text("or it is not shared")).to_be_visible()
        expect(bob.get_by_role("button", name="Run it here")).to_be_visible()
        ann.get_by_role("tab", name="Export").click()
        with ann.expect_download() as bundle:
            ann.get_by_role("button", name="Bundle").click()
        assert points.encode() in Path(bundle.value.path()).read_bytes()
        ann.get_by_role("button", name="Share this view").click()
        expect(ann.get_by_text("· shared")).to_be_visible()
        bob.goto(ann.locator("code", has_text=lab).inner_text())
        expect(bob.get_by_text("· shared")).to_be_visible()
        bob.goto("/history")
        expect(bob.get_by_text("Each run that you start")).to_be_visible()
        ann.goto("/jobs")
        expect(ann.get_by_text("The worker holds")).to_be_visible()


@contextmanager
def nginx(folder, port, lab):
    """The manual's configuration, on loopback and without TLS."""
    site = re.search(r"```nginx\n(.*?)```", (Path(__file__).parents[1] / "docs/deployment.md").read_text(), re.DOTALL)[
        1
    ]
    site = re.sub(r" *ssl_.*\n", "", site).replace("443 ssl", f"127.0.0.1:{port}").replace("http://127.0.0.1:8501", lab)
    (folder / "lab.htpasswd").write_text("ann:{PLAIN}one\nbob:{PLAIN}two\n")
    paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {paths} {site.replace('/etc/nginx', str(folder))} }}"
    )
    with subprocess.Popen([NGINX, "-c", folder / "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            for _ in range(100):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield
        finally:
            proxy.terminate()


@pytest.mark.browser
@pytest.mark.skipif(not NGINX and not os.environ.get("CUTAWAY_REQUIRE_BROWSER"), reason="nginx is not installed.")
def test_behind_nginx_each_user_has_their_own_history(browser, empty_home, tmp_path):
    with acting_for(owner_for("user ann")):
        own = run("glass.sample", samples=50, steps=2)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    public = f"http://127.0.0.1:{port}/lab"
    with serving(empty_home, "--user-header", "X-User", "--public-url", public) as lab:
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(lab)
        with nginx(tmp_path, port, lab.removesuffix("/lab")):
            with visitor(browser, public, http_credentials={"username": "ann", "password": "one"}) as ann:
                ann.goto(f"{public}/history?runs={own.id}")
                expect(ann.get_by_text("1 run,")).to_be_visible()
                expect(ann.locator(".js-plotly-plot .main-svg").first).to_be_visible()
            posing = {
                "http_credentials": {"username": "bob", "password": "two"},
                "extra_http_headers": {"X-User": "ann"},
            }
            with visitor(browser, public, **posing) as bob:
                bob.goto(f"{public}/history?runs={own.id}")
                expect(bob.get_by_text("or it is not shared")).to_be_visible()
