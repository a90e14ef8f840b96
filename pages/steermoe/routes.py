"""One prompt's routes, and the token strip and the expert's favourites that other sections show too."""

from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.state.links import linked_slider, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import finding, footer, origin, reading, say
from cutaway.app.widgets.text import token_strip
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result, load
from cutaway.engine.methods.steermoe.lab import figures, findings

_ENTROPY = (
    "Entropy is highest when a choice is spread evenly. The router's line is low where it is sure of a token's "
    "experts. The other is low where a few experts take most of the prompt."
)


def section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["prompt", "profile", "model"], "Route")
        origin(result)
    with main:
        finding(result)
        _routes(panel)
    footer(result)


@st.fragment
def _routes(panel: Panel) -> None:
    result = panel.result
    tokens = result.tables["tokens"]
    token = selected_token(panel)
    token = int(tokens["position"][tokens["part"] == "prompt"].iloc[0]) if token is None else token
    strip(panel, token)
    chart(figures.load_map(result, token, 390), "load-map", look_at)
    reading(result)
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### Routing entropy")
        chart(figures.layer_entropy(result), "entropy")
        say(_ENTROPY, "reading")
    with right:
        detection = detection_behind(result.settings["profile"]) if "lean" in tokens else None
        favourites(detection, result)


def selected_token(panel: Panel) -> int | None:
    """The position that was clicked in this run's strip."""
    name = f"{panel.key}_token"
    if st.session_state.setdefault(f"{name}.shown", panel.result.id) != panel.result.id:
        st.session_state[f"{name}.shown"] = panel.result.id
        remember(name, None)
    token = remembered_number(name)
    return token if token is not None and token < len(panel.result.tables["tokens"]) else None


def strip(panel: Panel, token: int | None) -> None:
    tokens = panel.result.tables["tokens"]
    if not st.session_state.get(f"{panel.key}_template"):
        tokens = tokens[tokens["part"] != "template"]
    if (excess := len(tokens) - figures.STRIP_TOKENS) > 0:
        first = linked_slider(
            "First token shown", 0, excess, 0, name=f"{panel.key}_from", key=f"{panel.result.id}.{excess}.first"
        )
        tokens = tokens.iloc[first : first + figures.STRIP_TOKENS]
    chart(figures.token_strip(tokens, token), f"{panel.key}-tokens", partial(_select, f"{panel.key}_token"))
    lean = " Its shade sums its experts' scores in the profile: blue if negative, orange if positive." * (
        "lean" in tokens
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(f"Click a token to light its route on the map.{lean}")
        st.toggle(
            "Template", key=f"{panel.key}_template", bind="query-params", help="Also show the chat template's tokens."
        )


def look_at(points: list[Any]) -> None:
    if points:
        remember("layer", int(points[0][0]))
        remember("expert", int(points[0][1]))


def favourites(detection: Result | None, routed: Result | None) -> None:
    """The tokens that the expert last clicked weighs most, in the detection's pairs and in one routed text."""
    if not (known := detection or routed):
        return
    layout = figures.layout_of(known)
    layer, expert = remembered_number("layer"), remembered_number("expert")
    if layer not in layout.layers or expert is None or expert >= layout.experts:
        strength = abs(known.arrays["scores" if detection else "load"])
        row, expert = divmod(int(strength.argmax()), layout.experts)
        layer = layout.layers[row]
    st.markdown(f"##### What expert {expert} of layer {layer} fires on")
    lean = -1 if figures.scores_of(known)[layout.layers.index(layer), expert] < 0 else 1
    this = f"layer == {layer} and expert == {expert}"
    if detection:
        about = detection.tables["experts"].query(this).iloc[0]
        wanted, opposite = figures.sides_of(detection)
        st.caption(
            f"In the pairs it takes {about['wanted_rate']:.0%} of the {wanted} text's tokens and "
            f"{about['opposite_rate']:.0%} of the {opposite} text's. The router gives it most weight on these:"
        )
        _weighted(detection.tables["favourites"].query(this).set_index("token")["mean_weight"], lean)
    if routed:
        tokens = routed.tables["tokens"]
        taken = routed.tables["routing"].query(this)
        taken = taken[taken["position"].isin(tokens["position"][tokens["part"] != "template"])]
        st.caption("In the text on show:")
        _weighted(taken.groupby("token")["weight"].mean().nlargest(16), lean)
    st.caption("Click another expert on the map to see its words.")


def word_by_word(detection: Result | None) -> None:
    if detection and "example" in detection.tables:
        st.markdown("##### The leading experts, word by word")
        chart(kept(figures.word_grid, detection, 380), "word-grid")
        say(findings.grid_reading(detection), "reading")


def detection_behind(profile: str | None) -> Result | None:
    """The run that made a profile. An exported file has none."""
    with suppress(CutawayError):
        if profile and profile.startswith("run:"):
            result = load(profile.partition("/")[0])
            return result if result.experiment == "steermoe.detect" else None
    return None


def _weighted(weights: Any, lean: int) -> None:
    if weights.empty:
        st.caption("No token was sent to it.")
    else:
        token_strip(weights.index.tolist(), (lean * weights / weights.max()).tolist())


def _select(name: str, points: list[Any]) -> None:
    token = int(points[0]) if points else None
    remember(name, None if token == remembered_number(name) else token)
