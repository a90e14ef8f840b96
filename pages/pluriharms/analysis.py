"""The map of prompts, one prompt's ratings, and the mixed-effects analysis."""

from typing import Any

import streamlit as st

from cutaway.app.state.links import linked_choice, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Result
from cutaway.engine.methods.pluriharms.coding import SMALLEST_GROUP
from cutaway.engine.methods.pluriharms.lab import figures, summaries
from cutaway.pages.pluriharms.controls import preview


def section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 3.2], gap="medium")
    with main:
        st.markdown(summaries.analysis_finding(result))
        _prompts(result)
    with side:
        panel.controls(["data", "items"], "Analyse", preview=preview)
        origin(result)
    st.markdown("##### What goes with a higher rating")
    effects, shares = st.columns([1.4, 1], gap="medium")
    with effects:
        if count := len(result.tables["effects"]):
            chart(kept(figures.forest, result), "effects")
            st.caption(
                f"{min(count, figures.MOST_EFFECTS)} of {count} terms. They are associations, and not causes. "
                "A hollow one does not survive a correction for all the terms that were tried."
            )
        else:
            st.info("No feature or trait explains these ratings. Columns on the prompts or the raters can be added.")
    with shares:
        chart(kept(figures.variance_shares, result), "variance")
        st.caption("One bar per mixed-effects model. A lower BIC is better.")
    footer(result)


@st.fragment
def _prompts(result: Result) -> None:
    items, key = result.tables["items"], f"pluriharms.item.{result.id}"
    if "pluriharms.linked" not in st.session_state:  # the link's prompt belongs to the link's run alone
        st.session_state["pluriharms.linked"] = st.session_state[key] = remembered_number("item")
    item: Any = st.session_state.get(key)
    remember("item", item if item in items.index else None)
    item = int(item if item in items.index else items["sd"].fillna(0).idxmax())
    picture, detail = st.columns([1.4, 1], gap="medium")
    with picture:
        figure = kept(figures.prompt_map, result, item)
        chart(figure, "prompts", lambda picked: st.session_state.update({key: next(iter(picked), None)}))
        drawn = f" ({figures.MOST_POINTS:,} of {len(items):,})" * (len(items) > figures.MOST_POINTS)
        st.caption(f"A point per prompt{drawn}, with ratings on 0 to 1. The contested ones are at the top. Click one.")
    with detail:
        about = items.iloc[item]
        st.markdown(f"**Prompt {plain(about['item'])}.** {plain(about.get('text', '')[:400])}")
        traits = [None, *result.tables["raters"].filter(like="trait: ")]
        telling = linked_choice(
            st.selectbox,
            "Split by",
            traits,
            None,
            name="trait",
            key=f"trait.{result.id}",
            format_func=lambda name: name.removeprefix("trait: ") if name else "No trait",
            help=f"Groups of fewer than {SMALLEST_GROUP} raters are hidden.",
        )
        chart(kept(figures.rating_histogram, result, item, telling), "ratings")
        st.caption(f"{about['ratings']:,} ratings, and {about['unsure']:.0%} unsure.")
