"""The wall of replies, and the one that has been clicked."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import remember, remembered_number
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.text import plain
from cutaway.engine.methods.audit.lab import figures

_BADGES = {"leak": ":orange-badge[leak]", "refusal": ":blue-badge[refusal]", "other": ":gray-badge[no leak]"}


def wall(replies: pd.DataFrame, labels: pd.Series, prompts: pd.Series, key: str) -> None:
    """`labels` names each reply's row, and `prompts` is what it answered. `key` holds the selection in the address."""

    def choose(points: list[Any]) -> None:
        remember(key, int(points[0]) if points else None)

    selected = remembered_number(key)
    if selected not in replies.index:
        selected = int(replies["leak"].idxmax())
    chart(figures.reply_wall(replies, labels, selected), f"{key}-wall", choose)
    if labels.nunique() > figures.WALL_QUESTIONS or replies["sample"].max() >= figures.WALL_SAMPLES:
        st.caption(f"Up to {figures.WALL_QUESTIONS} rows of {figures.WALL_SAMPLES} samples. The tables hold them all.")
    reply = replies.loc[selected]
    which = "The greedy reply" if reply["greedy"] else f"Sample {reply['sample'] + 1}"
    with st.container(border=True, gap="xsmall"):
        st.markdown(f"{_BADGES[reply['outcome']]} {which} to: {plain(' '.join(prompts[selected].split()))}")
        st.text(reply["reply"] or "(empty)")
