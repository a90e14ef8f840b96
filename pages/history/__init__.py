"""History: find a run, label it, compare it, and run it again."""

import streamlit as st

from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import MOST_RUNS, load
from cutaway.pages.history import comparison, detail, listing, storage


def render() -> None:
    with st.container(
        horizontal=True, vertical_alignment="bottom", height=56, border=False, horizontal_alignment="distribute"
    ):
        st.subheader("What have you run?", anchor=False, width="content")
        storage.controls()
    chosen, shelf = listing.choose()
    listing.actions(chosen, shelf)
    if shelf == "trash":
        return
    if len(chosen) > MOST_RUNS:
        st.info(f"Tick up to {MOST_RUNS} runs to compare them here. The SQL page takes any number.")
        return
    results = []
    for run_id in chosen:
        try:
            results.append(load(run_id))
        except CutawayError as error:
            st.error(plain(str(error)))
    if len(results) == 1:
        detail.show(results[0])
    elif results:
        comparison.show(results)
