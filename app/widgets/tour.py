"""A method's tour, in place of its page. The step is in the page's address."""

from typing import cast

import streamlit as st
from plotly.graph_objects import Figure

from cutaway.app.state.links import remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.results import heading, origin, say
from cutaway.engine.lab import Method, Result, Tour, caption_of, find_method, load, said, tour_of


def is_touring(method: Method) -> bool:
    return bool(method.tour and remembered_number("tour"))


def show_tour(method: Method) -> None:
    heading(method.name)
    _step(method.name)


@st.fragment
def _step(name: str) -> None:
    tour = _tour(name)
    count = len(tour.steps)
    number = min(remembered_number("tour") or 1, count)
    step = tour.steps[number - 1]
    result = load(step.run)
    side, main = st.columns([1, 2.8], gap="medium")
    with side, st.container(border=True):
        st.caption(f"Step {number} of {count}")
        with st.container(horizontal=True):
            st.button("Back", on_click=remember, args=["tour", number - 1], disabled=number == 1, width="stretch")
            if number < count:
                st.button("Next", on_click=remember, args=["tour", number + 1], type="primary", width="stretch")
            leaves = number == count and st.button("Try your own", type="primary", width="stretch")
        say(f"**{step.title}**", "step-title")
        say(said(step.words, result))
        if number == count:
            say(f"**Try your own.** {tour.invitation}")
        if st.button("Leave the tour", type="tertiary", icon=":material/close:") or leaves:
            remember("tour", None)
            st.rerun()
    with main:
        say(said(step.reading, result) or caption_of(result)[1], "reading")
        chart(kept(_picture, result, name, number), "tour-picture")
        origin(result)


def _picture(result: Result, name: str, number: int) -> Figure:
    return _tour(name).steps[number - 1].draw(result)


def _tour(name: str) -> Tour:
    return cast(Tour, tour_of(find_method(name)))
