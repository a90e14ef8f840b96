"""The manual says what the product does today."""

import re
import shlex
from importlib.util import find_spec

import pytest

from cutaway.engine import experiments, load
from cutaway.engine.cli import main
from cutaway.engine.cli.flags import parse_run_flags
from cutaway.engine.lab.core.registry import methods
from cutaway.engine.lab.studies.settings import RECORDED_SCORECARD
from tests.docs.manual import PAGES, blocks, prose_of, text_of
from tools import api_page, glossary_page, record_studies
from tools import settings_page as record_settings

COMMANDS = [
    pytest.param(shlex.split(line, comments=True)[1:], id=f"{page}: {line[8:48]}")
    for page in PAGES
    for block in blocks(page, "bash")
    for line in block.splitlines()
    if line.startswith("cutaway ")
]


@pytest.mark.parametrize("words", COMMANDS)
def test_a_command_has_real_flags_and_valid_values(words):
    options = main._parser().parse_args(words)
    if words[0] == "run":
        experiment = experiments()[options.experiment]
        experiment.parse(parse_run_flags(experiment, options.flags)[0])


@pytest.mark.parametrize("page", PAGES)
def test_links_and_named_scripts_exist(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", prose_of(path.stem), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for script in re.findall(r"-m ((?:benchmarks|tools)[a-z0-9_.]+)", text_of(page)):
        assert find_spec(script), script


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if f"(docs/{page}.md)" not in text_of("README")] == ["README"]


@pytest.mark.parametrize("name", methods())
def test_a_methods_page_has_its_picture_and_the_same_sections_as_the_others(name):
    opening, *parts = text_of(name).split("\n## ")
    sections = dict(part.split("\n", 1) for part in parts)
    sections.pop("How it works", None)
    assert list(sections) == [
        "From Python",
        "In the lab",
        "What was measured",
        "Limits",
        "The paper's claim",
        "Citation",
    ]
    assert f"({name}.png)" in opening
    assert "```python" in sections["From Python"] and f"cutaway run {name}." in sections["In the lab"]


def test_the_readme_and_each_methods_page_give_the_scorecards_verdict():
    wanted = record_studies.with_verdicts(load(RECORDED_SCORECARD).tables["claims"].to_dict("records"))
    assert [path.name for path, text in wanted.items() if text != path.read_text(encoding="utf-8")] == []
    rows = [
        line for line in text_of("README").splitlines() if re.search(r"\| (Holds|Unclear|Does not|Not tested)", line)
    ]
    assert {re.search(r"docs/(\w+)", row)[1] for row in rows} == set(methods())


def test_the_glossary_is_the_pages_own():
    assert text_of("glossary") == glossary_page.page(), "Run: python -m tools.glossary_page"


def test_the_settings_reference_follows_the_declarations():
    assert text_of("settings") == record_settings.page(), "Run: python -m tools.settings_page"


def test_the_api_reference_follows_the_docstrings():
    assert text_of("api") == api_page.page(), "Run: python -m tools.api_page"
