"""The page of a plug-in that brings none: a form, the figure and the metrics for each of its experiments."""

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, heading, origin, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Method

_FIRST_SETTINGS = 4


def render(method: Method) -> None:
    heading(method.name)
    experiments = {each.name.partition(".")[2].capitalize(): each for each in method.experiments}
    shows = {title: each.name for title, each in experiments.items()}
    title = sections(shows) if len(shows) > 1 else next(iter(shows))
    panel = Panel(title.lower(), shows[title])
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(list(experiments[title].settings.model_fields)[:_FIRST_SETTINGS])
    if not panel.has_result:
        main.info(f"{plain(experiments[title].summary)} Press **Run** to see the result here.")
        return
    with main:
        chart(panel.result.figure(), "figure")
        st.dataframe(pd.DataFrame([panel.result.metrics]), hide_index=True)
        origin(panel.result)
    footer(panel.result)
