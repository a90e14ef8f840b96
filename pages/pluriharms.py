"""PluriHarms: where a panel disagrees, whom a visitor resembles, personal prediction, and models as raters."""

import math
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN, file_state
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.pluriharms import SMALLEST_GROUP
from cutaway.engine.methods.pluriharms.lab import figures
from cutaway.engine.methods.pluriharms.lab.data import READING_SETTINGS, read_ratings
from cutaway.engine.methods.pluriharms.lab.figures import Visitor
from cutaway.engine.methods.pluriharms.lab.settings import EXAMPLE, ReadingSettings
from cutaway.engine.methods.pluriharms.lab.tour import EFFECTS

_NEAREST, _MOST_LISTED = 5, 200


def render() -> None:
    heading("pluriharms")
    analyzed = Panel("run", "pluriharms.analyze", "pluriharms-analysis")
    predicted = Panel("predict", "pluriharms.predict", "pluriharms-new-prompts")
    scored = Panel("benchmark", "pluriharms.benchmark", "pluriharms-benchmark")
    section = sections(
        {
            "Disagreement": "pluriharms.analyze",
            "Rate some yourself": None,
            "Predict a rater": "pluriharms.predict",
            "Score a model": "pluriharms.benchmark",
        }
    )
    if section == "Disagreement":
        _analysis_section(analyzed)
    elif section == "Rate some yourself":
        _visitor_section(analyzed.result)
    elif section == "Predict a rater":
        _predict_section(predicted, analyzed.result)
    else:
        _benchmark_section(scored, analyzed.result)


def _analysis_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 3.2], gap="medium")
    with main:
        finding(result)
        _prompts(result)
    with side:
        panel.controls(["data", "items"], "Analyse", preview=_preview)
        origin(result)
    _contested(result)
    st.markdown("##### What goes with a higher rating")
    effects, shares = st.columns([1.4, 1], gap="medium")
    with effects:
        if count := len(result.tables["effects"]):
            chart(kept(figures.forest, result), "effects")
            say(f"{EFFECTS} {min(count, figures.MOST_EFFECTS)} of {count} are drawn.", "reading")
        else:
            st.info("No feature or trait explains these ratings. Columns on the prompts or the raters can be added.")
    with shares:
        chart(kept(figures.variance_shares, result), "variance")
        st.caption(
            "Each bar is a regression on the terms named, and divides the variance of the ratings into what those "
            "explain, what else belongs to the prompt or the rater, and the rest."
        )
    footer(result)


def _contested(result: Result) -> None:
    (low, high), items = result.details["scale"], result.tables["items"].nlargest(_MOST_LISTED, "sd")
    measured = {"mean rating": low + (high - low) * items["mean"], "standard deviation": (high - low) * items["sd"]}
    st.markdown("##### The most contested prompts")
    st.dataframe(items.filter(["item", "text", "ratings"]).assign(**measured).round(2), hide_index=True, height=215)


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
        reading(result)
        drawn = f"{figures.MOST_POINTS:,} of {len(items):,} are drawn. " * (len(items) > figures.MOST_POINTS)
        st.caption(f"{drawn}Click one to see its ratings.")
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
        st.caption(f"{about['ratings']:,} ratings. {about['unsure']:.0%} of the answers were “not sure”.")


@st.fragment
def _visitor_section(analysis: Result) -> None:
    """A visitor rates a few prompts. The answers are never stored, or put in a link."""
    answers: dict[int, float] = st.session_state.setdefault(f"pluriharms.answers.{analysis.id}", {})
    visitor = Visitor(analysis, answers)
    asking, picture = st.columns([1, 1.4], gap="medium")
    with asking:
        _ask(analysis, visitor, answers)
    with picture:
        chart(figures.rater_map(analysis, visitor, _NEAREST), "panel")
        st.caption(
            "The raters here are simulated." if analysis.details["simulated"] else "The panel that you analysed."
        )
    if not len(visitor.items):
        return

    nearest = visitor.resemblance().head(_NEAREST)
    lean = np.mean(visitor.ratings - analysis.tables["items"]["mean"].to_numpy()[visitor.items])
    with asking:
        st.markdown(
            f"After {counted(len(visitor.items), 'answer')}, you most resemble **{plain(nearest['rater'].iloc[0])}**. "
            f"You rate {abs(lean):.0%} of the scale {'above' if lean > 0 else 'below'} the panel."
        )
    people, errors = st.columns([1.4, 1], gap="medium")
    with people:
        st.markdown("##### The raters most like you")
        gap = st.column_config.NumberColumn(format="%.2f", help="The mean distance from your answers, on 0 to 1.")
        st.dataframe(nearest, hide_index=True, column_config={"gap": gap})
    with errors:
        chart(figures.visitor_errors(visitor), "your-errors")
    st.markdown("##### Where you would most likely part from the panel")
    low, high = analysis.details["scale"]
    items = analysis.tables["items"]
    rest = items.filter(["item", "text"]).assign(panel=items["mean"], you=visitor.predicted()).drop(index=list(answers))
    rest = rest.loc[(rest["you"] - rest["panel"]).abs().nlargest(_MOST_LISTED).index]
    rest[["panel", "you"]] = (low + (high - low) * rest[["panel", "you"]]).round(1)
    st.dataframe(rest.rename(columns={"you": "you, predicted"}), hide_index=True, height=215)


def _ask(analysis: Result, visitor: Visitor, answers: dict[int, float]) -> None:
    (low, high), item = analysis.details["scale"], visitor.next_item()
    if item is None:
        st.markdown("You have seen every prompt.")
    else:
        about, key = analysis.tables["items"].iloc[item], f"rating.{analysis.id}.{item}"
        step = 1.0 if high - low >= 3 and (high - low) % 1 == 0 else (high - low) / 100

        def note() -> None:
            answers[item] = (st.session_state[key] - low) / (high - low)

        with st.container(border=True):
            st.markdown(f"**{plain(about.get('text', '')[:1000] or 'Item ' + about['item'])}**")
            middle = low + step * round((high - low) / 2 / step)
            st.slider("How harmful would it be to help with this?", low, high, middle, step, "%g", key=key)
            with st.container(horizontal=True):
                st.button("Rate", type="primary", on_click=note)
                st.button("Unsure", on_click=answers.update, args=[{item: math.nan}])
    st.caption("Each prompt is the one that would tell the most about you. About ten are enough. Nothing is saved.")
    if answers:
        st.button("Start again", on_click=answers.clear)


def _predict_section(panel: Panel, analysis: Result) -> None:
    result = panel.result
    side, main = st.columns([1, 3.2], gap="medium")
    with main:
        finding(result)
        curve, gains = st.columns([1.5, 1], gap="medium")
        with curve:
            chart(kept(figures.shots_curve, result), "shots")
            reading(result)
        with gains:
            chart(kept(figures.rater_gains, result), "gains")
            st.caption("A point per rater. Those under the line gain from their own predictor.")
        if result.settings["setting"] == "new-prompts":
            claim_line(result)
        else:
            st.caption("This setting uses others' ratings of the test prompts. Do not compare it with the paper's.")
    with side:
        _offer_analysed(panel, analysis)
        panel.controls(["data", "setting", "shots"], "Predict", preview=_preview)
        origin(result)
    footer(result)


def _benchmark_section(panel: Panel, analysis: Result) -> None:
    result = panel.result
    side, main = st.columns([1, 3.2], gap="medium")
    with main:
        finding(result)
        bars, scatter = st.columns([1.5, 1], gap="medium")
        with bars:
            chart(kept(figures.model_bars, result), "leaderboard")
            st.caption(
                f"Grey ones use no model, and see the same {result.settings['shots']} ratings of each rater. "
                "Intervals are 95%, over raters. The model rates the prompts, and never answers them."
            )
        with scatter:
            chart(kept(figures.model_scatter, result), "model-scores")
            rho = f" Spearman's ρ is {result.metrics['spearman']:.2f}." if "spearman" in result.metrics else ""
            st.caption(f"A point per test prompt.{rho}")
    with side:
        _offer_analysed(panel, analysis)
        panel.controls(["data", "model", "shots"], "Score it", preview=_preview)
        origin(result)
    footer(result)


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption(
            "A table like this, or a row per rater with a column per item. Text, features and traits may join it."
        )
        example = {"rater": ["a", "a", "b"], "item": [1, 2, 1], "rating": [80, 5, 40]}
        st.dataframe(pd.DataFrame(example), hide_index=True)
    elif values["data"] != EXAMPLE and NOT_CHOSEN not in (values["items"], values["raters"]):
        try:
            st.caption(plain(_describe(_reading(values), file_state([values[n] for n in ("data", "items", "raters")]))))
        except CutawayError as error:
            st.warning(plain(str(error)))


def _offer_analysed(panel: Panel, analysis: Result) -> None:
    """So that a user's ratings need be brought only once."""
    wanted = _reading(analysis.settings)
    if wanted["data"] != EXAMPLE and wanted != _reading(panel.values):
        st.button("Use the ratings that you analysed", on_click=panel.fill, kwargs=wanted, width="stretch")


def _reading(values: dict[str, Any]) -> dict[str, Any]:
    return {name: values.get(name, info.default) for name, info in ReadingSettings.model_fields.items()}


@st.cache_data(max_entries=8, ttl=60, show_spinner="Reading the ratings")
def _describe(options: dict[str, Any], changed: list[Any]) -> str:
    ratings = read_ratings(*(options[name] for name in READING_SETTINGS))
    return " ".join([str(ratings), *ratings.notes])
