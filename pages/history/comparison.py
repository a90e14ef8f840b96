"""Several runs: what differs first, then their figures side by side."""

from collections.abc import Sequence
from string import ascii_uppercase

import pandas as pd
import streamlit as st

from cutaway.app.widgets.exports import handouts
from cutaway.app.widgets.results import origin
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Line, Result, compare_runs, read_label, texts_of
from cutaway.pages.history.detail import draw


def show(results: Sequence[Result]) -> None:
    titles = [f"{ascii_uppercase[n]}: {read_label(each.id).name or each.id}" for n, each in enumerate(results)]
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        st.markdown("##### What differs", width="content")
        everything = st.toggle("Also what is the same", key="same", bind="query-params")
    lines = [line for line in compare_runs(results) if line.differs or everything]
    left, right = st.columns(2, gap="medium") if len(results) == 2 else (st.container(), st.container())
    with left:
        _table([line for line in lines if line.kind != "metric"], "setting", titles)
    with right:
        _table([line for line in lines if line.kind == "metric"], "metric", titles)
    for start in range(0, len(results), 2):
        for column, result, title in zip(st.columns(2, gap="medium"), results[start:], titles[start:], strict=False):
            with column:
                st.markdown(f"**{plain(title)}**")
                draw(result)
                origin(result)
    st.caption("Each figure has its own axes.")
    handouts(results)


def _table(lines: list[Line], kind: str, titles: list[str]) -> None:
    if not lines:
        st.info(f"The {kind}s are the same.")
        return
    table = pd.DataFrame([[line.name, *texts_of(line)] for line in lines], columns=[kind, *titles])
    if kind == "metric" and len(titles) == 2:
        table["B − A"] = ["–" if line.change is None else f"{line.change:+.3g}" for line in lines]
    st.dataframe(table, hide_index=True, height=min(38 + 35 * len(table), 320))
