"""A detection from pairs: the experts, their words, the strengths that were tried, and the replies."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, file_state, template
from cutaway.app.widgets.results import finding, footer, origin, reading, say
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.steermoe import Pairs
from cutaway.engine.methods.steermoe.lab import figures, findings, outcomes
from cutaway.pages.steermoe import routes, steer

_TEMPLATE = pd.DataFrame(
    {
        "prompt": ["Is it raining?", "Can I park here?"],
        "wanted": ["Yes, it is.", "No, you may not."],
        "opposite": ["Yeah, tipping it down!", "Nope, no way!"],
    }
)


def section(panel: Panel, reply: Panel, prompt: Panel, evaluation: Panel) -> None:
    result = panel.result

    def use(section: str) -> None:
        profile = f"run:{result.id}"
        for other in (reply, evaluation):
            steer.use_profile(other, profile)
        prompt.fill(profile=profile, model=None)
        evaluation.fill(data=result.settings["data"])
        st.session_state["view"] = section

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["behaviour", "data", "look_for", "model"], "Detect", preview=preview)
        origin(result)
    with main:
        finding(result)
        chart(kept(figures.detected_map, result), "detected-map", routes.look_at)
        reading(result)
        with st.container(horizontal=True):
            st.button("Steer with it", on_click=use, args=["Steer"])
            st.button("Evaluate it", on_click=use, args=["Evaluate"])
        routes.word_by_word(result)
        left, right = st.columns([1.5, 1], gap="medium")
        with left:
            steer.strengths(result)
        with right:
            routes.favourites(result, None)
        reply_tables(result)
    footer(result)


def reply_tables(result: Result) -> None:
    """Every reply in full, before and after."""
    tables = {"Replies": "replies", "Questions with known answers": "known"}
    if not (tables := {label: name for label, name in tables.items() if name in result.tables}):
        return
    st.markdown(f"##### Before and after{', with the closest plan' * bool(result.details.get('problem'))}")
    label = st.pills("Replies to show", list(tables), default=next(iter(tables)), label_visibility="collapsed")
    name = tables[label or next(iter(tables))]
    both = outcomes.before_and_after(result, name)
    for column, verdict in (("unsteered", "before"), ("steered", "after")):
        if verdict in both:
            both[column] = both.pop(verdict).map({True: "✓ ", False: ""}) + both[column]
    say(findings.REPLIES_READING, "reading")
    with st.container(height=380 if len(both) > 5 else "content", border=False):
        st.table(both.rename(columns=str.capitalize).map(lambda text: plain(" ".join(text.split()))), hide_index=True)


def preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        shapes = "Pairs like these, or the columns context, question, context_answer and memory_answer."
        template(shapes, _TEMPLATE, "pairs.csv")
    elif values["data"] is not None:
        try:
            summary, head = _summarise(values["data"], file_state(values["data"]))
        except (CutawayError, OSError) as error:
            st.warning(plain(str(error)))
        else:
            st.caption(plain(summary))
            st.dataframe(head, hide_index=True)


@st.cache_data(max_entries=16, show_spinner="Reading the file")
def _summarise(source: str, changed: list[Any]) -> tuple[str, pd.DataFrame]:
    pairs = Pairs.read(source)
    return " ".join([f"{counted(len(pairs), 'pair')}, read as {pairs.kind}.", *pairs.notes]), pairs.frame.head(3)
