"""The home page: the flagships, the other methods by their question, and the scorecard. It needs no model."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.text import plain
from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.lab import (
    RECORDED_SCORECARD,
    SCORECARD_READING,
    STUDIES,
    Method,
    Result,
    built_in_methods,
    load,
    overview,
    paragraph,
    plugin_problems,
    tally,
    tour_of,
)
from cutaway.engine.paths import ASSETS

_CARDS_ACROSS = 4


def render(pages: Mapping[str, Any]) -> None:
    for problem in plugin_problems() if current_owner() == HOST else ():
        st.warning(plain(problem))
    words = overview()
    st.title("Cutaway", anchor=False)
    st.markdown(f"#### {words.tagline}")
    st.html(paragraph(f"{words.introduction} {_promise()}", None))
    for column, method in zip(st.columns(len(words.flagships)), words.flagships, strict=True):
        with column:
            _card(method, pages[method.name], is_flagship=True)
    for question, listed in words.others().items():
        st.subheader(plain(question), anchor=False)
        for start in range(0, len(listed), _CARDS_ACROSS):
            for column, method in zip(st.columns(_CARDS_ACROSS), listed[start:], strict=False):
                with column:
                    _card(method, pages[method.name], is_flagship=False)

    scorecard = load(RECORDED_SCORECARD)
    st.subheader(STUDIES["scorecard"].summary, anchor=False)
    st.html(paragraph(f"**{tally(scorecard.metrics)}** {words.scorecard}", None))
    st.page_link(pages["scorecard"], label="Open the scorecard", icon=":material/fact_check:")
    chart(kept(Result.figure, scorecard), key="scorecard")
    st.html(paragraph(SCORECARD_READING, None, "reading"))


def _card(method: Method, page: Any, *, is_flagship: bool) -> None:
    tour, summary = tour_of(method) if is_flagship else None, method.summary or method.experiments[0].summary
    with st.container(border=True, height="stretch", gap="xsmall"):
        if method.name in built_in_methods():
            st.image(ASSETS / "covers" / f"{method.name}.png", width="stretch", alt=f"A {method.title} result")
        st.markdown(f"**{method.question}**")
        st.html(paragraph(f"**Try it.** {tour.invitation}" if tour else summary, method, "reading"))
        st.space("stretch")
        st.page_link(page, label=f"Open {method.title}", icon=":material/arrow_forward:")
        if tour:
            st.page_link(page, label="Take the tour", icon=":material/school:", query_params={"tour": "1"})


def _promise() -> str:
    if current_owner() == HOST:
        return "What you bring stays on this machine."
    limits = visitor_limits()
    expiry = f", and is removed after {limits.keep_hours:g} hours" if limits else ""
    return (
        f"What you bring is stored on this lab's server. It is hidden from other visitors until you share it{expiry}."
    )
