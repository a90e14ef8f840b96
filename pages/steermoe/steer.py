"""The unsteered and steered replies, over a map on which experts are switched."""

import html
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import finding, footer, origin, say
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result
from cutaway.engine.methods.steermoe import Plan, Profile
from cutaway.engine.methods.steermoe.lab import figures, findings, outcomes
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS
from cutaway.engine.methods.steermoe.lab.settings import SHIPPED
from cutaway.engine.plots import theme
from cutaway.pages.steermoe import routes

_AIMS = {profile: BEHAVIOURS[name].aim for name, profile in SHIPPED.items()}
_REPLY_HEIGHT = 128
_CLICKS = {"Switch off": "off", "Switch on": "on", "Only look": None}
_NO_PLAN = dict.fromkeys(("activate", "deactivate", "strength"))


@dataclass(frozen=True)
class _Selection:
    """The profile in the form and the switches set on it, which the run on show may not have used yet."""

    source: Result  # a run that holds the profile's scores
    profile: Profile
    plan: Plan
    detection: Result | None
    is_shown: bool  # whether the run on show was made with this profile


def section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        choose_profile(panel)
        before, above = panel.values, st.container()
        is_shown = before["profile"] == result.settings["profile"]
        switches = {name: before[name] for name in _NO_PLAN}
        panel.controls(["prompt"], "Answer both ways", fixed=switches, texts=False, dims=is_shown)
        if panel.values["profile"] != before["profile"]:
            use_profile(panel, panel.values["profile"])
            st.rerun()
        if panel.values["plan"] not in (None, before["plan"]):
            panel.keep(**_NO_PLAN)
            st.rerun()
        if selection := _selection(panel):
            with above:
                _strength(panel, selection)
            st.download_button("Save the plan", selection.plan.to_json(), "plan.json", icon=":material/download:")
        if is_shown:
            origin(result)
    with main:
        if panel.job:
            _live_replies(panel)
        elif is_shown:
            finding(result)
            _replies(result)
        else:
            st.info("Press “Answer both ways” to see this profile's replies.")
        if selection:
            _map(panel, selection)
    if selection:
        routes.word_by_word(selection.detection)
        left, right = st.columns([1.5, 1], gap="medium")
        with left:
            strengths(selection.detection, _size(selection.plan))
        with right:
            routes.favourites(selection.detection, result if is_shown else None)
    if is_shown:
        footer(result)


def strengths(detection: Result | None, switched: int | None = None) -> None:
    st.markdown("##### Behaviour and damage, by strength")
    if detection is None:
        st.caption("This curve is kept with a detection's run, and not in an exported profile.")
        return
    if switched is not None:
        finding(detection)
    chart(kept(outcomes.dose_curve, detection, switched), "doses")
    say(findings.dose_reading(detection), "reading")


def use_profile(panel: Panel, profile: str) -> None:
    """Start from a profile's own plan, and its own prompt if it has one."""
    detection = routes.detection_behind(profile)
    panel.fill(profile=profile, model=None, plan=None, **_NO_PLAN)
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
    with suppress(CutawayError):  # the run says what is wrong with a file
        profile = Profile.load(values["profile"] or SHIPPED["language"])
        if values["plan"] is not None:
            plan = Plan.load(values["plan"])
        elif values["activate"] is not None or values["deactivate"] is not None:
            plan = Plan.from_names(values["activate"] or (), values["deactivate"] or ())
        else:
            plan = profile.plan if values["strength"] is None else profile.at(values["strength"])
        plan.check(figures.layout_of(source))
        return _Selection(source, profile, plan, detection, is_shown)
    return None


def _size(plan: Plan) -> int:
    return len(plan.activate) + len(plan.deactivate)


def _strength(panel: Panel, selection: _Selection) -> None:
    if "scores" not in selection.source.arrays or not (full := _size(selection.profile.at(1))):
        return
    given = panel.values["strength"]
    now = min(100, int(100 * _size(selection.plan) / full) if given is None else round(100 * given))
    key = f"strength.{panel.edition}.{now}"

    def moved() -> None:
        if (percent := st.session_state.get(key, now)) != now:  # Streamlit can report a change when nothing moved
            _follow(panel, selection, strength=percent / 100)

    hint = f"From no steering to {full:,} experts, in the order of their scores. It replaces any that you picked."
    st.slider("Strength", 0, 100, now, format="%d%%", key=key, on_change=moved, help=hint)
    st.caption(f"The plan has {findings.in_words(selection.plan)}.")


@st.fragment
def _map(panel: Panel, selection: _Selection) -> None:
    token = routes.selected_token(panel) if selection.is_shown else None
    route = figures.route_of(panel.result, token)
    if st.session_state.pop("switched", False):
        st.rerun()  # the slider and the replies lie outside this fragment
    figure = figures.lean_map(selection.source, selection.plan, route, 320)
    chart(figure, "expert-map", partial(_clicked, panel, selection), lasso=True)
    if "scores" in selection.source.arrays:
        say(findings.map_reading(selection.source), "reading")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("Click or lasso experts to:", width="content")
        st.segmented_control(
            "A click or a lasso will",
            list(_CLICKS),
            default="Switch off",
            required=True,
            key="click",
            label_visibility="collapsed",
        )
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
        plan.check(figures.layout_of(selection.source))
    except CutawayError as error:
        st.session_state["refusal"] = str(error)
        return
    _follow(panel, selection, **plan.names())


def _follow(panel: Panel, selection: _Selection, **plan: Any) -> None:
    # A click should never be what starts a model's download, so only a live run is followed up at once.
    is_live = selection.is_shown and not panel.result.recorded
    (panel.start if is_live else panel.fill)(**_NO_PLAN | {"plan": None} | plan)


@st.fragment(run_every=0.3)
def _live_replies(panel: Panel) -> None:
    texts = panel.job.progress().get("texts") if panel.job else None
    for column, name in zip(st.columns(2), ("Unsteered", "Steered"), strict=True):
        with column.container(border=True, height=_REPLY_HEIGHT, gap=None):
            st.caption(name)
            st.text((texts or {}).get(name) or "…")


def _replies(result: Result) -> None:
    tokens, unsteered = result.tables["tokens"], result.tables["replies"]["reply"][0]
    reply, layers = tokens[tokens["part"] == "reply"], len(figures.layout_of(result).layers)
    left, right = (column.container(border=True, height=_REPLY_HEIGHT, gap=None) for column in st.columns(2))
    cut = (result.tables["replies"]["tokens"] >= result.settings["max_new_tokens"]).tolist()
    left.caption("Unsteered")
    left.html(_paragraph([unsteered], [0], layers, cut[0]))
    right.caption("Steered." + " A shaded token went to other experts." * bool(reply["rerouted_layers"].any()))
    right.html(_paragraph(reply["token"].tolist(), reply["rerouted_layers"].tolist(), layers, cut[1]))


def _paragraph(tokens: list[str], rerouted: list[int], layers: int, is_cut: bool) -> str:
    spans = [
        f'<span title="Rerouted in {count} of {layers} layers" '
        f'style="background:{theme.SELECTED}{round(110 * count / max(*rerouted, 1)):02x}">{html.escape(token)}</span>'
        for token, count in zip(tokens, rerouted, strict=True)
    ]
    mark = " <i>… (stopped at the reply length)</i>" * is_cut
    return f'<div class="reply" style="white-space:pre-wrap;line-height:1.4">{"".join(spans)}{mark}</div>'
