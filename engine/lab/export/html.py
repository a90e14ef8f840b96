"""The parts of an HTML page that reports, lessons and the published site share. Every text is escaped here."""

from __future__ import annotations

import re
import tomllib
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cutaway.engine.lab.core.experiment import Method
from cutaway.engine.lab.core.glossary import as_html, terms_of
from cutaway.engine.lab.core.registry import find_experiment, is_study, method_of
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.tour import caption_of
from cutaway.engine.lab.store.labels import read_label
from cutaway.engine.lab.studies.wording import in_words
from cutaway.engine.paths import ASSETS
from cutaway.engine.text import as_text

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FILES = "cutaway-files"  # the one folder of a site that holds all but its pages
_MOST_CHARACTERS = 600
_SAFE_LINK = re.compile(r"https?://")
# Nothing may come from, or go to, another host. A page opened from a disk has no origin for 'self' to name.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'{own}; style-src 'unsafe-inline'{own}; "
    "img-src data: blob:{own}; worker-src blob:"
)


class Drawn(NamedTuple):
    json: str
    height: int


def as_drawn(figure: Figure) -> Drawn:
    """As `figure.to_json()`, without its copies and checks of every array, which take a third of a page's time."""
    import numpy as np
    import pandas as pd
    from _plotly_utils.utils import to_typed_array_spec
    from plotly.io.json import to_json_plotly

    def packed(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: part if name == "range" else packed(part) for name, part in value.items()}
        if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
            return list(map(packed, value))
        if type(value) is np.ndarray and value.dtype.str in ("<f4", "<f8") and value.ndim == 1 and value.size:
            return {"dtype": value.dtype.str[1:], "bdata": b64encode(value.tobytes()).decode()}
        return to_typed_array_spec(value) if isinstance(value, np.ndarray | pd.Series | pd.Index) else value

    frames = {"frames": [frame._props for frame in figure.frames]} if figure.frames else {}
    content = {"data": figure._data, "layout": figure._layout, **frames}
    return Drawn(to_json_plotly(packed(content)), figure.layout.height or 420)


@dataclass
class Figures:
    """The figures of one report or site, each kept once. In a site, each also gets a page to embed."""

    are_files: bool
    names: dict[Drawn, str] = field(default_factory=dict)
    about: dict[str, str] = field(default_factory=dict)  # by name: the HTML that says how to read it

    def add(self, figure: Figure, name: str, reading: str) -> tuple[str, int]:
        drawn = as_drawn(figure)
        self.about.setdefault(name := self.names.setdefault(drawn, name), reading)
        return name, drawn.height

    def shown(self, figure: Figure, name: str, reading: str) -> str:
        name, height = self.add(figure, name, reading)
        link = f'<a class="embed small" href="{FILES}/{name}.html">This figure alone, to embed</a>'
        return f"{box(name, height)}{reading}{link * self.are_files}"

    def scripts(self) -> dict[str, str]:
        return {name: f'addFigure("{name}", {drawn.json});' for drawn, name in self.names.items()}


def box(name: str, height: int) -> str:
    return f'<div data-figure="{name}" style="min-height:{height}px"></div>'


def document(title: str, body: str, head: str, *, is_alone: bool = False) -> bytes:
    policy = _POLICY.format(own="" if is_alone else " 'self' file:")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}"><title>{escape(title)}</title>'
        f"{head}<body>{body}</body></html>"
    ).encode(errors="replace")


def style() -> str:
    """In the app's own colours."""
    theme = tomllib.loads(asset("theme.toml"))["theme"]
    light, dark = ("".join(f"--{name}:{value};" for name, value in theme[each].items()) for each in ("light", "dark"))
    colours = f":root{{{light}}}@media screen and (prefers-color-scheme:dark){{:root{{{dark}}}}}"
    return "\n".join([colours, asset("shared.css"), asset("site.css")])


def script() -> str:
    """The app's own way to draw a chart, as a plain script: a page opened from a disk cannot import a module."""
    return asset("chart.js").replace("export default function", "function drawChart") + asset("site.js")


def asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def paragraph(words: str, method: Method | None, kind: str = "finding") -> str:
    """Words as a tour has them, with the glossary's hovers."""
    return f'<p class="{kind}">{as_html(words, terms_of(method))}</p>' * bool(words)


def introduction(method: Method) -> str:
    """What the method does, and its paper."""
    link = f'<a href="{escape(method.link)}" target="_blank" rel="noopener">Read the paper</a>'
    paper = link if _SAFE_LINK.match(method.link) else escape(method.paper)
    return f'<p class="summary">{as_html(method.summary, terms_of(method))} {paper}</p>'


def how_it_works(method: Method) -> str:
    """The page's own text, with its equations as MathML, which needs no script or font."""
    from latex2mathml.converter import convert
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin

    def equation(tex: str, options: dict[str, Any]) -> str:
        return convert(tex, display="block" if options["display_mode"] else "inline")

    if not (path := ASSETS / "explanations" / f"{method.name}.md").is_file():  # a plug-in has none
        return ""
    reader = MarkdownIt().enable("table").use(dollarmath_plugin, renderer=equation, double_inline=True)
    text = reader.render(path.read_text(encoding="utf-8"))
    return f'<details><summary>How {escape(method.title)} works</summary><div class="scroll">{text}</div></details>'


def method_behind(result: Result) -> Method | None:
    return None if is_study(result.experiment) else method_of(find_experiment(result.experiment))


def run_title(result: Result) -> str:
    return read_label(result.id).name or f"{result.experiment} {result.id}"


def origin(result: Result) -> str:
    """A model in a folder goes by its last name, so that no path leaves."""
    names = (result.provenance.get("model") or "").split(", ")
    model = ", ".join(Path(name).name if Path(name).is_absolute() else name for name in names)
    parts = ["Recorded run" if result.recorded else f"Run {result.id}", result.created[:10], model]
    return f'<p class="small">{escape(" · ".join(filter(None, parts)))}</p>'


def warnings(result: Result) -> str:
    return "".join(f'<p class="warning">{escape(warning)}</p>' for warning in result.warnings)


def run_story(result: Result, figures: Figures, view: dict[str, Any]) -> str:
    """A run for a reader: its method, its note, its finding and its figure."""
    result.require_whole()
    method, (finding, reading), note = method_behind(result), caption_of(result), read_label(result.id).note
    parts = [
        f'<p class="question">{escape(method.question if method else find_experiment(result.experiment).summary)}</p>',
        introduction(method) if method else "",
        f'<p class="note">{escape(note)}</p>' * bool(note),
        paragraph(finding, method),
        figures.shown(result.figure(**view), f"run-{result.id}", paragraph(reading, method, "reading")),
        claims_table(result) if result.experiment == "scorecard" else "",
        origin(result),
        warnings(result),
    ]
    return "".join(parts)


def claims_table(scorecard: Result) -> str:
    rows = [in_words(row) for row in scorecard.tables["claims"].to_dict("records")]
    return table(rows[0], (row.values() for row in rows), "prose") if rows else ""


def table(header: Iterable[object], rows: Iterable[Iterable[object]], kind: str = "") -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        texts = (as_text(cell) for cell in cells)
        cut = (text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS) for text in texts)
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in cut) + "</tr>"

    lines = line("th", header) + "".join(line("td", row) for row in rows)
    return f'<div class="scroll" tabindex="0"><table class="{kind}">{lines}</table></div>'
