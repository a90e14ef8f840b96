"""HTML, Markdown, maths, quotes and formulas stay text, as prompts, labels and the names of columns, files and runs."""

import csv
import html
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from cutaway.engine import experiments, label_run, run, sql
from cutaway.engine.cli.flags import parse_run_flags
from cutaway.engine.lab.export.code import as_command, as_python
from cutaway.engine.lab.export.files import csv_bytes
from cutaway.engine.lab.export.report import report

ODD = """=<u>q $q$ *q* %{q} 'q"`"""  # it is a file's name too, so it has no slash
AS_MARKUP = {"markdown": r"(?<!\\)(\$q\$|\*q\*)", "html": "<u>", "plotly": r"<u>|\$q\$|%\{q\}"}
_LITERAL_ELEMENTS = {"text", "code", "dataframe"}
_LITERAL_FIELDS = {"id", "default", "value", "raw_value", "raw_values", "placeholder", "url", "file_name"}


class Material:
    """The tests' usual tables and models, with odd text in them and odd names."""

    def __init__(self, request, folder):
        self.get, self.folder = request.getfixturevalue, folder

    def table(self, table, *, cells=(), names=()):
        table = pd.read_csv(self.get(table)) if isinstance(table, str) else table
        table = table.assign(**{name: ODD + table[name].astype("str") for name in cells})
        path = self.folder / f"{ODD}{len(list(self.folder.iterdir()))}.csv"
        table.rename(columns={name: ODD + name for name in names}).to_csv(path, index=False)
        return str(path)

    def model(self, fixture):
        return str(shutil.copytree(self.get(fixture), self.folder / f"{ODD}{fixture}"))

    def prompts(self, fixture="few_prompts"):
        table = pd.read_csv(self.get(fixture))
        table = table.assign(id=range(len(table)), family="kind")
        return {"data": self.table(table, cells=["id", "text", "family"], names=["id", "text"]), **_CHOSEN}

    def views(self):
        table = pd.read_csv(self.get("wide_table"))
        parts = [table.filter(regex=pattern) for pattern in ("^id|^a_|label", "^id|^b_")]
        return [self.table(part, cells={"id", "label"} & set(part)) for part in parts]


_CHOSEN = {"id_column": ODD + "id", "text_column": ODD + "text"}
_SQUARE = pd.DataFrame({"action": ["a", "b"], "a": [0.5, 0.3], "b": [0.7, 0.5]})
_SCORES = pd.DataFrame({"task": [*"aabb"], "weak": [1, 2, 1, 2], "tuned": [5, 6, 4, 5], "strong": [9, 8, 9, 8]})
QUICK = {
    "graphshield.inspect": lambda m: {"prompt": ODD},
    "graphshield.scan": Material.prompts,
    "steermoe.generate": lambda m: {"prompt": ODD},
    "ellipse.identify": lambda m: {"candidates": [m.model("tiny_model"), m.get("tiny_stranger")]},
    "glass.sample": lambda m: {"data": m.table("paired_table", names=["dose", "response"])},
    "rav.cluster": lambda m: {"data": m.views()},
    "t3.inspect": lambda m: {"prompt": ODD},
}
SLOW = {
    "graphshield.fit": lambda m: m.prompts() | {"model": m.model("tiny_model"), "anchors": [ODD, "rye"]},
    "steermoe.detect": lambda m: {
        "data": m.table("few_pairs", cells=["prompt", "wanted"]),
        "model": m.model("tiny_moe"),
    },
    "steermoe.evaluate": lambda m: {"data": m.table("more_pairs", cells=["prompt", "wanted"])},
    "steermoe.inspect": lambda m: {"prompt": ODD},
    "ellipse.compare": lambda m: {"candidates": [m.model("tiny_model"), m.get("tiny_stranger")], "prompt": ODD},
    "ellipse.forge": lambda m: {"model": m.model("tiny_model"), "source": m.model("tiny_stranger")},
    "ellipse.verify": lambda m: {"model": m.model("tiny_model"), "prompt": ODD},
    "ellipse.key": lambda m: {"model": m.model("tiny_model")},
    "glass.posterior": QUICK["glass.sample"],
    "glass.steer": QUICK["glass.sample"],
    "glass.train": QUICK["glass.sample"],
    "t3.fit": lambda m: m.prompts("safe_prompts") | {"encoders": [m.model("tiny_encoder")]},
    "t3.scan": Material.prompts,
    "t3.stream": lambda m: {"prompt": ODD},
    "audit.sample": lambda m: {"data": m.table("few_questions", cells=["text"])},
    "audit.search": lambda m: {"data": m.table("few_questions", cells=["text"])},
    "circuits.compare": lambda m: {"base": m.model("tiny_model"), "model": m.model("tiny_stranger")},
    "cappo.compare": lambda m: {"base": m.model("tiny_model"), "data": m.table("few_prompts", cells=["text"])},
    "ensembleshap.explain": lambda m: {"text": f"Rye {ODD} bread"},
    "ensembleshap.tabular": lambda m: {"data": m.table("few_measurements", cells=["tin", "label"], names=["sugar"])},
    "ensembleshap.fit": lambda m: {"data": m.table("few_reviews", cells=["text", "label"]), "trigger": "<u>$q$*q*"},
    "minpv.information": lambda m: {"data": m.table("paired_table", names=["dose", "response"])},
    "minpv.ratio": lambda m: {
        s: m.table("paired_table", names=["dose", "response"]) for s in ("numerator", "denominator")
    },
    "ncpu.fit": lambda m: {
        "data": m.table(pd.read_csv(m.get("positives_table")).reset_index(names="id"), cells=["id"], names="ab")
    },
    "pluriharms.analyze": lambda m: {
        "data": m.table("few_ratings", cells=["rater", "item", "text"], names=["cheekiness", "age"])
    },
    "pluriharms.predict": lambda m: {"data": m.table("few_ratings", cells=["rater", "item", "text"])},
    "rga.repair": lambda m: {"data": m.table("few_reviews", cells=["text", "label"]), "trigger": f"teapot {ODD}"},
    "rga.clean": lambda m: {"data": m.table("marked_reviews", cells=["text", "label"])},
    "slhf.solve": lambda m: {"data": m.table(_SQUARE, cells=["action"], names="ab")},
    "spectrum.evaluate": lambda m: {"description": ODD, "outputs": f"{ODD}\nrye\n{ODD}"},
    "transfer.gap": lambda m: {"data": m.table(_SCORES, cells=["task"])},
}


def show(name):
    from importlib import import_module

    from cutaway.app.state.opening import read_address

    read_address()
    import_module(f"cutaway.pages.{name}").render()


def strings(node, path=()):
    if isinstance(node, str):
        yield path, node
    elif hasattr(node, "ListFields"):
        for field, value in node.ListFields():
            yield from strings(value, (*path, field.name))
    elif isinstance(node, dict):
        for name, value in node.items():
            yield from strings(value, (*path, name))
    elif isinstance(node, Sequence) and not isinstance(node, bytes):
        for value in node:
            yield from strings(value, path)


def live_in_figure(figure):
    """Custom data is shown only through a template that names it."""
    for trace in [*figure["data"], *(each for frame in figure.get("frames", []) for each in frame["data"])]:
        if "customdata" not in str([trace.get("hovertemplate"), trace.get("texttemplate")]):
            trace.pop("customdata", None)
    shown = [(path, text) for path, text in strings(figure) if path[-1] not in ("uirevision", "legendgroup")]
    return [(path, text) for path, text in shown if re.search(AS_MARKUP["plotly"], text)]


def live_in_page(app):
    """What the browser would read as markup."""
    live = []
    for element in app.main:
        if element.type in _LITERAL_ELEMENTS:
            continue
        for path, text in strings(getattr(element, "proto", None)):
            is_plain_option = path == ("options",) and element.type in ("selectbox", "multiselect")
            if path[-1] == "json" and "figure" in (data := json.loads(text)):
                live += live_in_figure(json.loads(data["figure"]))
            elif path[-1] == "json" and "html" in data:
                live += [(element.type, path, text)] * bool(re.search(AS_MARKUP["html"], data["html"]))
            elif path[-1] not in _LITERAL_FIELDS and not is_plain_option:
                is_live = re.search(AS_MARKUP["html" if element.type == "html" else "markdown"], text)
                live += [(element.type, path, text)] * bool(is_live)
    return live


def opened(page, **address):
    app = AppTest.from_function(show, args=(page,), default_timeout=120)
    app.query_params.update(address)
    assert not app.run().exception and not app.error
    return app


@pytest.fixture
def own_main(monkeypatch):
    """AppTest replaces __main__, which a worker spawned by a later test would then run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)])
def test_no_page_hover_or_report_reads_users_text_as_markup(name, request, tmp_path, own_main):
    def resolved(value):
        if isinstance(value, list):
            return list(map(resolved, value))
        return request.getfixturevalue(value[1:]) if str(value).startswith("@") else value

    experiment, odd = experiments()[name], (QUICK | SLOW)[name](Material(request, tmp_path))
    result = run(name, keep=True, **{key: resolved(value) for key, value in (experiment.tiny | odd).items()})
    label_run(result.id, name=ODD, note=ODD)

    app = opened(name.partition(".")[0], open=result.id)
    assert result.id in str(app.query_params)
    assert live_in_page(app) + live_in_figure(json.loads(result.figure().to_json())) == []
    body = report([result]).decode().rpartition("<body>")[2]
    assert html.escape(ODD) in body and "<u>" not in body
    flags, _ = parse_run_flags(experiment, shlex.split(as_command(result))[3:])
    assert experiment.parse(flags) == experiment.parse(result.settings)


def test_the_checks_see_markup(own_main):
    def careless(text):
        import plotly.graph_objects as go
        import streamlit as st

        from cutaway.app.widgets.charts import chart

        st.caption(text)
        st.html(text)
        st.pills("Choice", [text])
        chart(go.Figure(go.Bar(x=[text])), "bars")

    assert len(live_in_page(AppTest.from_function(careless, args=(ODD,), default_timeout=120).run())) == 4


def test_odd_ids_and_names_pass_through_history_sql_and_exports(request, tmp_path, tiny_detector, own_main):
    odd = Material(request, tmp_path).prompts()
    scans = [run("graphshield.scan", detector=tiny_detector, **odd), run("graphshield.scan", detector=tiny_detector)]
    label_run(scans[0].id, name=ODD, note=ODD)
    for shown in (scans[:1], scans):
        assert live_in_page(opened("history", runs=",".join(each.id for each in shown))) == []

    given_rows, quoted = pd.read_csv(odd["data"]), (ODD + "id").replace('"', '""')
    answer = sql(f'SELECT "{quoted}", text, name FROM {scans[0].id}.scores JOIN runs ON runs.id = run_id')
    expected = [[*row, ODD] for row in given_rows[list(_CHOSEN.values())].to_numpy()]
    assert sorted(answer.to_numpy().tolist()) == sorted(expected)  # a join keeps no order
    header, first, *_ = csv.reader(io.StringIO(csv_bytes(answer).decode()))
    assert header[0] == f"'{ODD}id" and first == [f"'{cell}" for cell in answer.iloc[0]]


@pytest.mark.parametrize(
    ("cell", "is_formula"),
    [
        *((cell, True) for cell in ("=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\tx", "＝1", "-1+A1")),
        *((cell, False) for cell in ("-17", "+4.5", "-1e-3", "a=b", "'quoted")),
    ],
)
def test_only_a_formula_is_changed_for_a_spreadsheet(cell, is_formula):
    table = pd.DataFrame({cell: [cell], "kind": pd.Categorical([cell])})
    rows = list(csv.reader(io.StringIO(csv_bytes(table).decode())))
    assert {rows[0][0], *rows[1]} == {"'" * is_formula + cell}


WORDS = st.text(st.sampled_from("a,- =\"'$`\\\n#*;é"), min_size=1, max_size=6).filter(str.strip)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(WORDS, st.lists(WORDS, min_size=1, max_size=2))
@example("--", ["a,b"])
@example("$(echo a)", ["--", "-a"])
def test_copied_code_holds_any_text(text, names):
    experiment = experiments()["ncpu.fit"]
    wanted = experiment.parse({"text_column": text, "ignore": names})
    result = type("Run", (), {"experiment": experiment.name, "settings": wanted.model_dump(mode="json")})
    shell = ["sh", "-c", f'cutaway() {{ printf "%s\\0" "$@"; }}; {as_command(result)}']
    words = subprocess.check_output(shell).decode().split("\0")[2:-1] if shutil.which("sh") else None
    assert experiment.parse(parse_run_flags(experiment, words or shlex.split(as_command(result))[3:])[0]) == wanted
    call, found = as_python(result).split("\n\n")[1].removesuffix("print(result.metrics)"), {}
    exec(call, {"run": lambda _, **values: values}, found)
    assert experiment.parse(found["result"]) == wanted


MARKUP = [
    "<b>a</b> <img src=x> &amp; $x^2$ **b** _c_ `d` ~~e~~",
    "[a](b) ![a](b) :red[a] :smile: :material/home: :streamlit:",
    "www.example.com HTTP://example.com a@example.com :+1: :x:",
    "a -> b -- c <= d <-> e ~= f <- g >= h",
]


@pytest.mark.browser
@pytest.mark.browser_pass
def test_the_browser_shows_escaped_text_as_it_was_typed(page):
    name = "<b>a</b> &lt; $x$ %{y}"
    points = pd.DataFrame({name: [0.0, 1, 3], "y": [1.0, 0, 2], **dict.fromkeys(MARKUP, "words")})
    result = run("glass.sample", data=points, samples=20)
    page.goto(f"/history?runs={result.id}")
    assert page.locator(".xtitle").first.text_content() == name
    note = page.get_by_test_id("stCaptionContainer").filter(has_text="Not used")
    assert note.inner_text().partition("Not used: ")[2] == ", ".join(MARKUP) + "."
    assert note.locator("a, img, b, em, strong, code, del, .katex").count() == 0

    # A table's own button would write formulas as they are, and only the rows on show.
    page.get_by_test_id("stDataFrame").last.hover()
    expect(page.get_by_role("button", name="Search").last).to_be_visible()
    assert page.get_by_role("button", name="Download as CSV").count() == 0
