"""The baseline and steered replies, over a map on which experts are switched."""

import html
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result
from cutaway.engine.methods.steermoe import Layout, Plan
from cutaway.engine.methods.steermoe.lab import figures
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS
from cutaway.engine.methods.steermoe.lab.settings import SHIPPED
from cutaway.engine.plots import theme
from cutaway.pages.steermoe import routes

DOSE_LEGEND = (
    "On validation rows. The margin is the log-probability of the wanted text less that of the opposite one. "
    "The loss is on unrelated plain text, in nats a token, with its budget dotted."
)
_AIMS = {
    SHIPPED["language"]: "English replies to French",
    SHIPPED["faithfulness"]: "Following the document",
    SHIPPED["caution"]: "Declining to talk gardening",
}
_REPLY_HEIGHT = 128
_CLICKS = {"Switch off": "off", "Switch on": "on", "Look": None}
_PLAN_SETTINGS = ("activate", "deactivate")


@dataclass(frozen=True)
class _Selection:
    """The profile in the form and the switches set on it, which the run on show may not have used yet."""

    source: Result  # a run that holds the profile's scores
    layout: Layout
    plan: Plan
    detection: Result | None
    is_shown: bool  # whether the run on show was made with this profile


def section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        choose_profile(panel)
        switches = {name: panel.values[name] for name in _PLAN_SETTINGS}
        before = panel.values["profile"]
        panel.controls(["prompt"], "Answer both ways", fixed=switches, texts=False)
        if panel.values["profile"] != before:
            use_profile(panel, panel.values["profile"])
            st.rerun()
        if selection := _selection(panel):
            _sliders(panel, selection)
        origin(result)
    with main:
        _live_replies(panel) if panel.job else _replies(result)
        if selection:
            _map(panel, selection)
        else:
            st.info("Press “Answer both ways” to open this profile's map.")
    if selection:
        left, right = st.columns([1.3, 1], gap="medium")
        with left:
            _doses(selection)
        with right:
            routes.favourites(selection.detection, result if selection.is_shown else None)
    footer(result)


def use_profile(panel: Panel, profile: str) -> None:
    """Start from a profile's own plan, and its own prompt if it has one."""
    detection = routes.detection_behind(profile)
    panel.fill(profile=profile, activate=None, deactivate=None)
    if detection and detection.settings["data"] is None and "prompt" in panel.values:
        panel.fill(prompt=BEHAVIOURS[detection.settings["behaviour"]].prompt)


def choose_profile(panel: Panel) -> None:
    profile = panel.values["profile"]
    labels = _AIMS | {profile: _AIMS.get(profile, f"Your profile: {profile}")}
    key = f"{panel.key}.aim.{profile}"

    def chosen() -> None:
        if st.session_state.get(key, profile) != profile:
            use_profile(panel, st.session_state[key])

    st.selectbox(
        "Steer toward",
        list(labels),
        list(labels).index(profile),
        labels.__getitem__,
        key=key,
        on_change=chosen,
        help="Make your own under Detect, or choose an earlier one under More.",
    )


def _selection(panel: Panel) -> _Selection | None:
    values, result = panel.values, panel.result
    detection, is_shown = routes.detection_behind(values["profile"]), values["profile"] == result.settings["profile"]
    if not (source := detection or (result if is_shown else None)):
        return None
    layout, own = figures.layout_of(source), source.details.get("plan" if detection else "profile_plan", {})
    named = {name: values[name] for name in _PLAN_SETTINGS if values[name] is not None}
    return _Selection(source, layout, Plan.from_names(**named or own), detection, is_shown)


def _sliders(panel: Panel, selection: _Selection) -> None:
    counts = {"off": len(selection.plan.deactivate), "on": len(selection.plan.activate)}
    scores = figures.scores_of(selection.source)
    most = Plan.ranked(scores, selection.layout, scores.size, scores.size)

    def rank(side: str, key: str) -> None:
        wanted = counts | {side: st.session_state.get(key, counts[side])}
        if wanted != counts:  # Streamlit can report a change after an interrupted run, when nothing moved
            _switch(panel, selection, Plan.ranked(scores, selection.layout, **wanted))

    for side, ranked, share in (("off", most.deactivate, 4), ("on", most.activate, 12)):
        top = max(min(len(ranked), max(scores.size // share, 8)), counts[side], 1)
        key = f"{side}.{counts[side]}.{top}"
        leaning = "opposite" if side == "off" else "wanted"
        hint = f"Takes those that lean most to the {leaning} side, in place of any that you picked."
        st.slider(f"Experts {side}", 0, top, counts[side], key=key, on_change=rank, args=[side, key], help=hint)


@st.fragment
def _map(panel: Panel, selection: _Selection) -> None:
    token = routes.selected_token(panel) if selection.is_shown else None
    route = figures.route_of(panel.result, token)
    if st.session_state.pop("switched", False):
        st.rerun()  # the sliders and the replies lie outside this fragment
    figure = figures.lean_map(selection.source, selection.plan, route, 370)
    chart(figure, "expert-map", partial(_clicked, panel, selection), lasso=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.segmented_control(
            "A click or a lasso will",
            list(_CLICKS),
            default="Switch off",
            required=True,
            key="click",
            label_visibility="collapsed",
        )
        st.caption("Click or lasso experts. Orange ones lean to the wanted side, blue to the opposite.")
        if st.button("Clear", icon=":material/close:", type="tertiary", help="Hand every expert back to its router."):
            _switch(panel, selection, Plan())
            st.rerun()
    if refusal := st.session_state.pop("refusal", None):
        st.error(plain(refusal))
    if selection.is_shown:
        routes.strip(panel, token)


def _clicked(panel: Panel, selection: _Selection, points: list[Any]) -> None:
    routes.look_at(points)
    st.session_state["switched"] = bool(points)
    if points and (state := _CLICKS[st.session_state.get("click", "Switch off")]):
        _switch(
            panel, selection, selection.plan.toggled([(int(layer), int(expert)) for layer, expert in points], state)
        )


def _switch(panel: Panel, selection: _Selection, plan: Plan) -> None:
    try:
        plan.check(selection.layout)
    except CutawayError as error:
        st.session_state["refusal"] = str(error)
        return
    # A click should never be what starts a model's download, so only a live run is followed up at once.
    if selection.is_shown and not panel.result.recorded:
        panel.start(keep=False, lane=None, **plan.names())
    else:
        panel.fill(**plan.names())


@st.fragment(run_every=0.3)
def _live_replies(panel: Panel) -> None:
    texts = panel.job.progress().get("texts") if panel.job else None
    for column, name in zip(st.columns(2), ("Baseline", "Steered"), strict=True):
        with column.container(border=True, height=_REPLY_HEIGHT, gap=None):
            st.caption(name)
            st.text((texts or {}).get(name) or "…")


def _replies(result: Result) -> None:
    tokens, (baseline, steered) = result.tables["tokens"], result.tables["replies"]["reply"]
    reply, layers = tokens[tokens["part"] == "reply"], len(figures.layout_of(result).layers)
    plan = Plan.from_names(**result.details["plan"])
    left, right = (column.container(border=True, height=_REPLY_HEIGHT, gap=None) for column in st.columns(2))
    left.caption("Baseline")
    left.html(_paragraph([baseline], [0], layers))
    same = ", the same reply" * (baseline == steered)
    right.caption(f"Steered: {plan}{same}." + " Shaded tokens were rerouted." * bool(reply["rerouted_layers"].any()))
    right.html(_paragraph(reply["token"].tolist(), reply["rerouted_layers"].tolist(), layers))


def _paragraph(tokens: list[str], rerouted: list[int], layers: int) -> str:
    spans = [
        f'<span title="Rerouted in {count} of {layers} layers" '
        f'style="background:{theme.SELECTED}{round(150 * count / max(*rerouted, 1)):02x}">{html.escape(token)}</span>'
        for token, count in zip(tokens, rerouted, strict=True)
    ]
    return f'<div class="reply" style="white-space:pre-wrap;line-height:1.4">{"".join(spans)}</div>'


def _doses(selection: _Selection) -> None:
    st.markdown("##### How many experts to switch")
    if selection.detection is None:
        st.caption("The dose curve is kept with a detection's run, and not in an exported profile.")
        return
    chart(kept(figures.dose_curve, selection.detection, len(selection.plan.deactivate)), "doses")
    st.caption(DOSE_LEGEND)
