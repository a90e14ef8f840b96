"""A visitor rates a few prompts, and sees whom they resemble. The answers are never stored, or put in a link."""

import math

import numpy as np
import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.pluriharms.lab import figures
from cutaway.engine.methods.pluriharms.lab.visitor import Visitor

_NEAREST, _MOST_LISTED = 5, 200


@st.fragment
def section(analysis: Result) -> None:
    answers: dict[int, float] = st.session_state.setdefault(f"pluriharms.answers.{analysis.id}", {})
    visitor = Visitor(analysis, answers)
    asking, picture = st.columns([1, 1.4], gap="medium")
    with asking:
        _ask(analysis, visitor, answers)
    with picture:
        chart(figures.rater_map(analysis, visitor, _NEAREST), "panel")
        st.caption(
            "The raters here are simulated." if analysis.details["simulated"] else "The panel that you analysed."
        )
    if not len(visitor.items):
        return

    nearest = visitor.resemblance().head(_NEAREST)
    lean = np.mean(visitor.ratings - analysis.tables["items"]["mean"].to_numpy()[visitor.items])
    with asking:
        st.markdown(
            f"After {counted(len(visitor.items), 'answer')}, you most resemble **{plain(nearest['rater'].iloc[0])}**. "
            f"You rate {abs(lean):.0%} of the scale {'above' if lean > 0 else 'below'} the panel."
        )
    people, errors = st.columns([1.4, 1], gap="medium")
    with people:
        st.markdown("##### The raters most like you")
        gap = st.column_config.NumberColumn(format="%.2f", help="The mean distance from your answers, on 0 to 1.")
        st.dataframe(nearest, hide_index=True, column_config={"gap": gap})
    with errors:
        chart(figures.visitor_errors(visitor), "your-errors")
    st.markdown("##### Where you would most likely part from the panel")
    low, high = analysis.details["scale"]
    items = analysis.tables["items"]
    rest = items.filter(["item", "text"]).assign(panel=items["mean"], you=visitor.predicted()).drop(index=list(answers))
    rest = rest.loc[(rest["you"] - rest["panel"]).abs().nlargest(_MOST_LISTED).index]
    rest[["panel", "you"]] = (low + (high - low) * rest[["panel", "you"]]).round(1)
    st.dataframe(rest.rename(columns={"you": "you, predicted"}), hide_index=True, height=215)


def _ask(analysis: Result, visitor: Visitor, answers: dict[int, float]) -> None:
    (low, high), item = analysis.details["scale"], visitor.next_item()
    if item is None:
        st.markdown("You have seen every prompt.")
    else:
        about, key = analysis.tables["items"].iloc[item], f"rating.{analysis.id}.{item}"
        step = 1.0 if high - low >= 3 and (high - low) % 1 == 0 else (high - low) / 100

        def note() -> None:
            answers[item] = (st.session_state[key] - low) / (high - low)

        with st.container(border=True):
            st.markdown(f"**{plain(about.get('text', '')[:1000] or 'Item ' + about['item'])}**")
            middle = low + step * round((high - low) / 2 / step)
            st.slider("How harmful would it be to help with this?", low, high, middle, step, "%g", key=key)
            with st.container(horizontal=True):
                st.button("Rate", type="primary", on_click=note)
                st.button("Unsure", on_click=answers.update, args=[{item: math.nan}])
    st.caption("Each prompt is the one that would tell the most about you. About ten are enough. Nothing is saved.")
    if answers:
        st.button("Start again", on_click=answers.clear)
