"""Lenses: one prompt through five methods, and one table through both guards. It only starts runs and draws them."""

import streamlit as st

from cutaway.app.widgets.results import sections
from cutaway.pages.lenses import prompt, table


def render() -> None:
    st.subheader("What does each method see in this prompt?", anchor=False)
    st.caption("Two guards, an explanation of their verdict, and two views inside the model")
    panels = prompt.panels()
    if sections({"One prompt": None, "A table": None}) == "One prompt":
        prompt.section(panels)
    else:
        table.section(panels)
