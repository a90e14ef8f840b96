"""The home page: a live picture, and a gallery of questions. All of it is recorded, so no model is needed."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.text import plain
from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.lab import (
    RECORDED_SCORECARD,
    STUDIES,
    Result,
    built_in_methods,
    load,
    methods,
    plugin_problems,
    tally,
)
from cutaway.engine.paths import ASSETS

_FLAGSHIPS = ("graphshield", "steermoe", "ellipse", "glass", "rav")
_FEATURED = _FLAGSHIPS[0]
_CARDS_ACROSS = 3


@cache
def cover() -> go.Figure:
    return load(methods()[_FEATURED].cover).figure().update_layout(height=420)


def render(pages: Mapping[str, Any]) -> None:
    for problem in plugin_problems() if current_owner() == HOST else ():
        st.warning(plain(problem))
    words, picture = st.columns([2, 3], gap="large", vertical_alignment="center")
    with words:
        st.title("Cutaway", anchor=False)
        st.markdown(
            f"#### Open up {len(built_in_methods())} machine learning methods from ICLR 2026, run each on your own "
            "model and data, and see whether its claim holds."
        )
        st.markdown(f"Every page opens on a recorded run and shows a plain baseline beside its result. {_promise()}")
        if st.button("Trace your own prompt", type="primary", icon=":material/arrow_forward:", icon_position="right"):
            st.switch_page(pages[_FEATURED])
    with picture:
        chart(cover(), key="cover")
        st.caption("A prompt on its way through a real language model: tokens across, layers upwards. Hover any node.")

    st.subheader("Start from a question", anchor=False)
    others = sorted((each for each in methods().values() if each.name not in _FLAGSHIPS), key=lambda each: each.group)
    listed = [*(methods()[name] for name in _FLAGSHIPS), *others]
    for start in range(0, len(listed), _CARDS_ACROSS):
        for column, method in zip(st.columns(_CARDS_ACROSS), listed[start:], strict=False):
            with column.container(border=True, height="stretch"):
                if method.name in built_in_methods():
                    st.image(ASSETS / "covers" / f"{method.name}.png", width="stretch", alt=f"A {method.title} result")
                st.markdown(f"**{method.question}**")
                st.caption(plain(method.summary))
                st.page_link(pages[method.name], label=f"Open {method.title}")

    scorecard = load(RECORDED_SCORECARD)
    words, picture = st.columns([2, 3], gap="large", vertical_alignment="center")
    with words:
        st.subheader(STUDIES["scorecard"].summary, anchor=False)
        st.markdown(
            f"**{tally(scorecard.metrics)}** Each was tested again on a small model, against a plain baseline. "
            "A claim holds if its whole 95% interval lies to the right of the line."
        )
        st.page_link(pages["scorecard"], label="Open the scorecard", icon=":material/fact_check:")
    with picture:
        chart(kept(Result.figure, scorecard), key="scorecard")


def _promise() -> str:
    if current_owner() == HOST:
        return "What you bring stays on this machine."
    limits = visitor_limits()
    expiry = f", and is removed after {limits.keep_hours:g} hours" if limits else ""
    return (
        f"What you bring is stored on this lab's server. It is hidden from other visitors until you share it{expiry}."
    )
