"""`?open=ID` on a method's page: shows that run in the section and the panel that it belongs to."""

import streamlit as st

from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result, load


def read_address() -> None:
    """Call once before the page draws."""
    st.session_state["opening"] = None
    if "open" in st.query_params:
        try:
            st.session_state["opening"] = load(st.query_params["open"])
        except CutawayError as error:
            st.error(plain(str(error)))
        st.session_state["opening.placed"] = False
        del st.query_params["open"]


def run_to_open() -> Result | None:
    return st.session_state.get("opening")


def take(experiment: str) -> Result | None:
    """The run to open, for the first panel of its experiment that asks."""
    result = run_to_open()
    if result is None or result.experiment != experiment or st.session_state["opening.placed"]:
        return None
    st.session_state["opening.placed"] = True
    return result


def go_to(page: str, **parameters: str) -> None:
    st.switch_page(st.session_state["pages"][page], query_params=parameters)
