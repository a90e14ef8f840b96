"""What the sections' forms share."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, modified
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result
from cutaway.engine.methods.pluriharms.lab.reading import read_ratings
from cutaway.engine.methods.pluriharms.lab.settings import EXAMPLE, ReadingSettings


def preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption(
            "A table like this, or a row per rater with a column per item. Text, features and traits may join it."
        )
        example = {"rater": ["a", "a", "b"], "item": [1, 2, 1], "rating": [80, 5, 40]}
        st.dataframe(pd.DataFrame(example), hide_index=True)
    elif values["data"] != EXAMPLE and NOT_CHOSEN not in (values["items"], values["raters"]):
        try:
            st.caption(plain(_describe(_reading(values), modified([values[n] for n in ("data", "items", "raters")]))))
        except CutawayError as error:
            st.warning(plain(str(error)))


def offer_analysed(panel: Panel, analysis: Result) -> None:
    """So that a user's ratings need be brought only once."""
    wanted = _reading(analysis.settings)
    if wanted["data"] != EXAMPLE and wanted != _reading(panel.values):
        st.button("Use the ratings that you analysed", on_click=panel.fill, kwargs=wanted, width="stretch")


def _reading(values: dict[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in ReadingSettings.model_fields}


@st.cache_data(max_entries=8, ttl=60, show_spinner="Reading the ratings")
def _describe(options: dict[str, Any], changed: list[int]) -> str:
    ratings = read_ratings(**options)
    return " ".join([str(ratings), *ratings.notes])
