"""The static site, lessons, and results in a notebook."""

import gzip
import pydoc
import re
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import expect

from cutaway.engine import CutawayError, label_run, load, publish, run
from cutaway.engine.cli.main import main
from cutaway.engine.lab.core.registry import built_in_methods
from cutaway.engine.lab.core.tour import tour_of
from tests.support.page_faults import LAPTOP, PHONE, chart_faults, serious_violations

ROOT = Path(__file__).parents[2]
HOSTILE = "</script></title><img src=x onerror=\"document.title='taken'\"> **a** $b$ %{c}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return publish(to=tmp_path_factory.mktemp("published") / "lab").parent


@pytest.fixture
def lesson(tmp_path, capsys, tiny_model):
    result = run("graphshield.inspect", model=tiny_model, prompt=HOSTILE)
    label_run(result.id, name=HOSTILE, note=f"A note. {HOSTILE}")
    assert main(["publish", result.id, "slhf-solve", "--to", str(tmp_path / "lesson"), "--title", HOSTILE]) == 0
    return tmp_path / "lesson"


@pytest.fixture
def visitor(browser):
    """A page, and all that went wrong on it."""
    context, faults = browser.new_context(), []
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    is_ours = re.compile(r"file:|data:|blob:|http://127\.0\.0\.1:").match
    page.on("request", lambda request: is_ours(request.url) or faults.append(request.url))
    yield page
    context.close()
    assert faults == []


def dead_links(folder):
    pages = {page: page.read_text(encoding="utf-8") for page in folder.rglob("*.html")}
    links = [
        (page, *link)
        for page, text in pages.items()
        for link in re.findall(r'(?:href|src)="(?!http)([^"#]*)#?([^"]*)"', text)
    ]
    targets = [(page.parent / name if name else page, scene) for page, name, scene in links]
    return [
        (path, scene)
        for path, scene in targets
        if not path.exists() or (scene and f'data-scene="{scene}"' not in pages[path])
    ]


def test_a_lesson_lists_its_private_text_and_keeps_it_as_text(lesson, capsys, tiny_model):
    told = " ".join(capsys.readouterr().err.split())
    assert "Your notes: “A note." in told and "what you typed: “</script>" in told
    text = (lesson / "index.html").read_text(encoding="utf-8")
    assert "<img" not in text and text.count("&lt;img src=x") >= 3 and tiny_model not in text
    assert "How GraphShield works" in text and "<math" in text and "Leader" in text
    assert dead_links(lesson) == []


def test_publishing_again_needs_leave_and_removes_the_earlier_text(lesson):
    (lesson / "mine.html").write_text("Kept")
    with pytest.raises(CutawayError, match="already holds"):
        publish("slhf-solve", to=lesson)
    publish("slhf-solve", to=lesson, overwrite=True)
    assert [path.name for path in lesson.rglob("*") if path.is_file() and b"taken'" in path.read_bytes()] == []
    assert len(list(lesson.rglob("run-*"))) == 2 and (lesson / "mine.html").read_text() == "Kept"
    with pytest.raises(CutawayError, match="belongs to a lesson"):
        publish(to=lesson / "lab", title="No runs")
    with pytest.raises(CutawayError, match="failed"):
        publish("slhf-solve", to=lesson / "mine.html" / "under")


@pytest.mark.browser
def test_hostile_text_in_a_lesson_stays_text(lesson, visitor):
    visitor.goto((lesson / "index.html").as_uri())
    expect(visitor.locator(".js-plotly-plot")).to_have_count(2)
    expect(visitor.locator("h1")).to_have_text(HOSTILE)
    assert visitor.title() == HOSTILE and visitor.locator("img").count() == 0
    visitor.get_by_text("This figure alone").first.click()
    expect(visitor.locator(".js-plotly-plot")).to_have_count(1)


@pytest.mark.slow
def test_the_site_is_small_and_has_no_dead_link(site):
    assert dead_links(site) == []
    assert sum(path.stat().st_size for path in site.rglob("*")) <= 40e6
    for name in built_in_methods():
        needs = ["plotly.js", "site.js", "site.css", f"{name}-example-1-1.js", f"../{name}.html"]
        assert sum(len(gzip.compress((site / "cutaway-files" / each).read_bytes())) for each in needs) <= 2e6


@pytest.fixture(scope="module")
def under_a_path(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site.parent)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}"
        server.shutdown()


@pytest.mark.browser
@pytest.mark.parametrize(("place", "size"), [("disk", LAPTOP), ("server", PHONE)], ids=["disk-laptop", "server-phone"])
@pytest.mark.parametrize("name", ["index", "scorecard", "glossary", *built_in_methods()])
def test_every_page_and_scene_draws(site, under_a_path, visitor, name, place, size):
    visitor.set_viewport_size(size)
    visitor.goto(f"{site.as_uri() if place == 'disk' else under_a_path}/{name}.html")
    scenes = [each.get_attribute("data-scene") for each in visitor.locator("[data-scene]").all()]
    assert name not in built_in_methods() or f"step-{len(tour_of(built_in_methods()[name]).steps)}" in scenes
    for scene in scenes or [""]:
        visitor.evaluate("scene => { location.hash = scene }", scene)
        within = f"[data-scene={scene}]" if scene else "main"
        if name not in ("index", "glossary"):
            visitor.locator(f"{within} .js-plotly-plot .main-svg").first.wait_for()
            visitor.evaluate("() => window.cutawayDrawing")
        assert chart_faults(visitor) == [], scene
    assert size == PHONE or serious_violations(visitor, "body") == []


@pytest.mark.browser
def test_a_view_control_and_the_tour_work_with_no_server(site, visitor):
    visitor.goto((site / "graphshield.html").as_uri())
    scene = visitor.locator("[data-scene]:not([hidden])")
    expect(scene.locator(".js-line").first).to_be_attached()
    scene.get_by_label("Lines drawn").select_option("None")
    expect(scene.locator(".js-line")).to_have_count(0)
    scene.get_by_label("Colour").select_option(index=1)
    expect(scene.get_by_text("Orange dots resemble")).to_be_visible()
    visitor.get_by_role("link", name="Take the tour").click()
    scene.get_by_role("link", name="Next").focus()
    for number in (2, 3):
        visitor.keyboard.press("Enter")
        expect(scene.get_by_text(f"Step {number} of")).to_be_visible()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_the_workflow_passes_actionlint():
    subprocess.run(["actionlint", ROOT / ".github" / "workflows" / "pages.yml"], check=True)


def test_a_result_shows_its_finding_figure_metrics_and_options():
    result = load("graphshield-attack")
    result.warnings.append("Mind <b>this</b>.")
    shown = result._repr_html_()
    assert all(part in shown for part in ("<b>Flagged.</b>", "Plotly.newPlot", "<td>score</td>", "&lt;b&gt;this"))
    assert re.search(
        r"figure\(\*, anchor.*edges: 'int' = 300.*lights the routes",
        pydoc.render_doc(result.figure, renderer=pydoc.plaintext),
        re.DOTALL,
    )


def executed(notebook):
    from nbclient import NotebookClient

    return NotebookClient(notebook, timeout=1200, kernel_name="python3", extra_arguments=["--transport=ipc"]).execute()


@pytest.mark.slow
def test_a_long_run_shows_a_bar_in_a_notebook_and_then_its_result(tmp_path, monkeypatch):
    import nbformat

    code = """
from cutaway.engine import run
from cutaway.engine.lab.export import notebook
notebook._QUIET_SECONDS, shown, show = 0, [], notebook.NotebookProgress._show
notebook.NotebookProgress._show = lambda self, content: (shown.append(content), show(self, content))
result = run("ncpu.fit", epochs=3, compare=False, fresh=True)
assert shown[0].startswith("<progress") and shown[-1] == ""
result"""
    monkeypatch.chdir(tmp_path)
    [cell] = executed(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])).cells
    forms = [output["data"] for output in cell.outputs if "data" in output]
    assert "known positives" in forms[1]["text/html"] and forms[2]["application/vnd.plotly.v1+json"]["data"]


@pytest.mark.slow
@pytest.mark.real_model
@pytest.mark.parametrize("name", ["graphshield", "steermoe", "ellipse", "glass", "rav"])
def test_the_example_notebooks_run(name, tmp_path, monkeypatch):
    import nbformat

    notebook = nbformat.read(ROOT / "docs" / "notebooks" / f"{name}.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    monkeypatch.chdir(tmp_path)
    assert executed(notebook).cells[-1].outputs
