"""The parts of a page that show a result: heading, chart, notes, and the tabs under them."""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import remember, remembered_number
from cutaway.app.state.opening import run_to_open
from cutaway.app.widgets.exports import Downloads, export_tab
from cutaway.app.widgets.text import plain
from cutaway.engine.context import HOST, current_owner
from cutaway.engine.lab import (
    RECORDED_SCORECARD,
    Result,
    caption_of,
    find_experiment,
    find_method,
    in_words,
    introduction,
    is_private,
    judge_runs,
    label_problem,
    load,
    method_of,
    methods,
    paragraph,
    read_label,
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
    st.html(introduction(method))


def say(words: str, kind: str = "finding") -> None:
    """Words as a tour has them, with the glossary's hovers. `kind` is `reading` for the line under a chart."""
    method = methods().get(st.session_state.get("method") or "")
    if words:
        st.html(paragraph(words, method, kind))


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


def claim_line(result: Result) -> None:
    """The paper's claim, judged on this run. Only the recorded scorecard, in the footer, speaks of the paper."""
    claim = method_of(find_experiment(result.experiment)).claim
    judged = judge_runs(claim, [result])
    value, low, high = judged.difference
    where = "in this example" if result.recorded else "on this data"
    st.markdown(f":{VERDICT_COLOURS[judged.verdict]}-badge[{judged.verdict} {where}] {claim.sentence}")
    st.caption(
        f"{plain(claim.measure or 'Measured here')}: {judged.measured:.3g}. {plain(claim.against or 'The baseline')}: "
        f"{judged.baseline:.3g}. The difference is {value:+.3f} (95% interval {low:+.3f} to {high:+.3f})."
    )


def claim_row(row: Mapping[Hashable, Any]) -> None:
    """One row of a scorecard, with links to the paper and its authors' code."""
    words = in_words(row)
    title, verdict, claim = (plain(words.pop(part)) for part in ("Method", "Verdict", "Claim"))
    st.markdown(f"**{title}** :{VERDICT_COLOURS.get(row['verdict'], 'gray')}-badge[{verdict}] {claim}")
    lines = [f"**{part}:** {plain(text)}" for part, text in words.items() if text]
    if method := methods().get(row["method"]):
        lines.append(" · ".join(f"[{label}]({link})" for label, link in method.links().items()))
    st.caption("  \n".join(lines))


def footer(result: Result, downloads: Downloads | None = None) -> None:
    """The tabs that end every page. `downloads` adds files, by name, to the result's own."""
    method = method_of(find_experiment(result.experiment))
    # The first tab is plain text, since a table's or an equation's script would delay the main picture.
    explanation = ASSETS / "explanations" / f"{method.name}.md"  # a plug-in has none
    names = ["The paper's claim", "Tables", *["How it works"] * explanation.is_file(), "Export"]
    about, tables, *how, export = st.tabs(names, key="footer", on_change="rerun")
    with about:
        if recorded := _recorded_claims().get(method.name):
            claim_row(recorded)
        else:
            st.markdown(f"**The claim.** {method.claim.sentence} :gray[Published: {plain(method.claim.published)}]")
    about.caption(plain(method.paper))
    if tables.open:
        with tables:
            tables_tab(result)
    if how and how[0].open:
        how[0].markdown(explanation.read_text(encoding="utf-8"))
    if export.open:
        with export:
            export_tab(result, downloads or {})


@cache
def _recorded_claims() -> dict[str, Mapping[Hashable, Any]]:
    return {row["method"]: row for row in load(RECORDED_SCORECARD).tables["claims"].to_dict("records")}


def tables_tab(result: Result) -> None:
    names = [*result.tables, "metrics"]
    name = st.pills("Table", names, default=names[0], required=True, label_visibility="collapsed") or names[0]
    table = result.tables.get(name, pd.DataFrame(result.metrics.items(), columns=["metric", "value"]))
    st.dataframe(table.head(_MOST_TABLE_ROWS), hide_index=True)
    if len(table) > _MOST_TABLE_ROWS:
        st.caption(f"The first {_MOST_TABLE_ROWS:,} of {len(table):,} rows. The export holds them all.")
