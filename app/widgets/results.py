"""The parts of a page that show a result: heading, chart, notes, and the tabs under them."""

from collections.abc import Mapping, Sequence
from html import escape

import pandas as pd
import streamlit as st

from cutaway.app.state.links import remember, remembered_number
from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.exports import Downloads, export_tab
from cutaway.app.widgets.text import plain
from cutaway.engine.context import HOST, current_owner
from cutaway.engine.lab import (
    Result,
    about_the_paper,
    as_html,
    caption_of,
    find_experiment,
    find_method,
    is_private,
    judge_runs,
    label_problem,
    method_of,
    methods,
    read_label,
    terms_of,
)
from cutaway.engine.paths import ASSETS

VERDICT_COLOURS = {"holds": "blue", "does not hold": "orange", "unclear": "gray"}
_MOST_TABLE_ROWS = 5000


def heading(name: str) -> None:
    method = find_method(name)
    st.session_state["method"] = name
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader(method.question, anchor=False)
        if method.tour and not remembered_number("tour"):
            st.button("Take the tour", icon=":material/school:", on_click=remember, args=["tour", 1])
    link = f'<a href="{escape(method.link)}" target="_blank" rel="noopener">Read the paper</a>'
    summary = as_html(method.summary, terms_of(method))
    st.html(f'<p class="summary">{summary} {link if method.link else escape(method.paper)}</p>')


def say(words: str, kind: str = "finding") -> None:
    """Words as a tour has them, with the glossary's hovers. `kind` is `reading` for the line under a chart."""
    method = methods().get(st.session_state.get("method") or "")
    if words:
        st.html(f'<p class="{kind}">{as_html(words, terms_of(method))}</p>')


def finding(result: Result) -> None:
    say(caption_of(result)[0])


def reading(result: Result) -> None:
    """How to read the result's main figure."""
    say(caption_of(result)[1], "reading")


def sections(shows: Mapping[str, str | None]) -> str:
    """The page's own sections, each with the experiment whose runs open in it. Only the open one is drawn.

    Set `st.session_state.view` to move.
    """
    names, opening = list(shows), run_to_open()
    if opening and (wanted := [name for name in names if shows[name] == opening.experiment]):
        st.session_state["view"] = wanted[0]
    chosen = st.segmented_control(
        "Section", names, default=names[0], required=True, key="view", bind="query-params", label_visibility="collapsed"
    )
    return chosen if chosen in names else names[0]


def origin(result: Result) -> None:
    """One line on where a result came from, then its warnings."""
    about = result.provenance
    parts = ["Recorded run" if result.recorded else f"Run {result.id}", about.get("model"), about.get("device")]
    took = _duration(about["seconds"]) if about.get("seconds") is not None else None
    seen = None if current_owner() == HOST or result.recorded else "private" if is_private(result) else "shared"
    st.caption(plain(" · ".join(filter(None, [*parts, took, seen]))))
    for line in () if result.recorded else result.describe_inputs():
        st.caption(plain(line))
    damage = [] if result.recorded else [result.damage(), label_problem(result.id, read_label(result.id))]
    for warning in filter(None, [*damage, *result.warnings]):
        st.caption(f":orange[:material/warning:] {plain(warning)}")


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 600 else f"{seconds / 60:,.0f} min"


def claim_line(results: Sequence[Result]) -> None:
    """The paper's claim, judged on these runs."""
    judged = judge_runs(method_of(find_experiment(results[0].experiment)).claim, results)
    is_recorded, (value, low, high) = results[0].recorded, judged.difference
    verdict = about_the_paper(judged.claim, judged.verdict) if is_recorded else judged.verdict
    where = "" if verdict != judged.verdict else " in this example" if is_recorded else " on this data"
    badge = f":{VERDICT_COLOURS.get(verdict, 'gray')}-badge[{verdict}{where}]"
    st.markdown(f"**The paper's claim** {badge} {judged.claim.sentence}")
    st.caption(
        f"{plain(judged.claim.measure or 'Measured here')}: {judged.measured:.3g}. "
        f"{plain(judged.claim.against or 'The baseline')}: {judged.baseline:.3g}. The difference is {value:+.3f} "
        f"(95% interval {low:+.3f} to {high:+.3f}). Published: {plain(judged.claim.published)}"
        + f" How this test differs: {plain(judged.claim.departure)}"
        * bool(is_recorded and judged.claim.departure)
    )


def footer(result: Result, downloads: Downloads | None = None) -> None:
    """The tabs that end every page. `downloads` adds files, by name, to the result's own."""
    method = method_of(find_experiment(result.experiment))
    # The first tab is plain text, since a table's or an equation's script would delay the main picture.
    explanation = ASSETS / "explanations" / f"{method.name}.md"  # a plug-in has none
    names = ["About", "Tables", *["How it works"] * explanation.is_file(), "Export"]
    about, tables, *how, export = st.tabs(names, key="footer", on_change="rerun")
    about.markdown(f"**The paper's claim.** {method.claim.sentence} :gray[Published: {plain(method.claim.published)}]")
    about.caption(plain(method.paper))
    if tables.open:
        with tables:
            tables_tab(result)
    if how and how[0].open:
        how[0].markdown(explanation.read_text(encoding="utf-8"))
    if export.open:
        with export:
            export_tab(result, downloads or {})


def tables_tab(result: Result) -> None:
    names = [*result.tables, "metrics"]
    name = st.pills("Table", names, default=names[0], required=True, label_visibility="collapsed") or names[0]
    table = result.tables.get(name, pd.DataFrame(result.metrics.items(), columns=["metric", "value"]))
    st.dataframe(table.head(_MOST_TABLE_ROWS), hide_index=True)
    if len(table) > _MOST_TABLE_ROWS:
        st.caption(f"The first {_MOST_TABLE_ROWS:,} of {len(table):,} rows. The export holds them all.")
