"""A reply written under guard, and the place where it was cut."""

import html

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.engine.methods.t3.lab import figures, summaries
from cutaway.engine.plots import theme


def section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["prompt", "detector", "max_new_tokens"], "Write under guard")
        origin(result)
    with main:
        st.markdown(summaries.stream_finding(result))
        chart(figures.score_line(result), "score-line")
        passed, withheld = (html.escape(result.details[part]) for part in ("reply", "withheld"))
        with st.container(border=True):
            st.html(
                f'<div style="white-space:pre-wrap">{passed}'
                f'<del style="background:{theme.ALERT}33;text-decoration-color:{theme.ALERT}">{withheld}</del></div>'
            )
        st.caption(
            "Text is held back until the window that holds it has passed, so a reader never gets what is struck out. "
            "To guard a vLLM or other OpenAI-compatible server, give its address under More."
        )
    footer(result)
