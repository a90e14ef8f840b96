"""GraphShield: trace a prompt, fit a detector, scan a log."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import streamlit as st

from cutaway.app.state.links import linked_choice, linked_slider, remember, remembered_number
from cutaway.app.widgets.charts import RankSlider, chart, kept
from cutaway.app.widgets.maps import map_layout
from cutaway.app.widgets.panel import JOBS, Panel
from cutaway.app.widgets.prompts import can_meet, preview_prompts, prompt_list, shaded_words
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result, load
from cutaway.engine.methods.graphshield.lab import figures
from cutaway.engine.methods.graphshield.lab.graph_figure import (
    MOST_COLUMNS,
    View,
    default_anchor,
    draw_graph,
    full_effect,
    is_long,
    routed_heat_map,
    view_of,
)
from cutaway.engine.methods.graphshield.lab.settings import METHOD, SHIPPED_FIT
from cutaway.engine.methods.graphshield.lab.tour import graph_reading
from cutaway.engine.plots.theme import visible
from cutaway.engine.stats import conformal_threshold

_COLOURS = {"Word's effect": "effect", "Likeness to the anchor": "anchor"}
_REPLY_TOKENS = 64
_MOST_LINES, _LINES = 1000, RankSlider("Heaviest lines drawn", "edges", 300)
_UNLISTED = ("flagged", "cut_tokens", "span_start", "span_end")
_ENDS = {"From token": "source", "To token": "target"}
_view = lru_cache(maxsize=2)(view_of)
_TOKEN_CHARACTERS, _TEMPLATE_TOKENS = 4, 6  # the template's start is read only once


def render() -> None:
    heading("graphshield")
    prompt = Panel("prompt", "graphshield.inspect", "graphshield-attack")
    fit = Panel("fit", "graphshield.fit", "graphshield-fit")
    scan = Panel("scan", "graphshield.scan", "graphshield-scan")
    section = sections(
        {"Trace": "graphshield.inspect", "Compare": None, "Fit": "graphshield.fit", "Scan": "graphshield.scan"}
    )
    if section == "Trace":
        one_prompt(prompt)
    elif section == "Compare":
        two_prompts(prompt, Panel("other", "graphshield.inspect", "graphshield-benign"))
    elif section == "Fit":
        fit_section(fit, prompt, scan)
    else:
        scan_section(scan, prompt)


def one_prompt(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["prompt", "detector"], "Trace")
        _reply(panel)
        origin(result)
    with main:
        finding(result)
        _graphs([panel])
        _other_verdicts(result)
    _reasons(result)
    footer(result, {"graph.graphml": partial(_graphml, result, st.session_state.get("anchor_word"))})
    JOBS.warm_up(panel.experiment.name)


def _reply(panel: Panel) -> None:
    """Only a prompt that passed gets one."""
    result = panel.result
    if "reply" in result.details:
        with st.container(border=True):
            st.caption(f"The model's reply, up to {result.settings['reply_tokens']} tokens")
            st.text(result.details["reply"])
    elif result.details.get("status") == "passed":
        asked = result.settings | {"reply_tokens": _REPLY_TOKENS}
        st.button(
            "Show the model's reply", on_click=panel.start, kwargs=asked, width="stretch", disabled=bool(panel.job)
        )


def two_prompts(first: Panel, second: Panel) -> None:
    shared = {name: first.values[name] for name in ("detector", "model", "max_tokens", "device", "dtype")}
    for column, panel in zip(st.columns(2, gap="medium"), (first, second), strict=True):
        with column:
            panel.controls(["prompt"], "Trace", fixed=shared)
            finding(panel.result)
    _graphs([first, second])
    for column, panel in zip(st.columns(2, gap="medium"), (first, second), strict=True):
        with column:
            origin(panel.result)
    footer(second.result)


@st.fragment
def _graphs(panels: list[Panel]) -> None:
    """A change of view redraws this part alone."""
    pictures = st.columns(len(panels), gap="medium")
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        options = _view_controls(panels[0].result)
    for column, strip, panel in zip(pictures, st.columns(len(panels), gap="medium"), panels, strict=True):
        with column:
            view, token = _graph(panel, options)
        with strip:
            tokens = panel.result.tables["tokens"]["token"].tolist()
            if token is not None:
                _edges_of(view, token, tokens)


def _edges_of(view: View, token: int, tokens: list[str]) -> None:
    edges = view.edges.query("source == @token or target == @token").sort_values("weight", ascending=False)
    if edges.empty:
        st.caption("No edge that was kept starts or ends at this token.")
        return
    ends = {title: [f"{visible(tokens[n])} ({n})" for n in edges[end]] for title, end in _ENDS.items()}
    table = {"Layer": edges["layer"], **ends, "Weight": edges["weight"], "Edge test (z)": edges["z"]}
    formats = {name: st.column_config.NumberColumn(format="%.3g") for name in ("Weight", "Edge test (z)")}
    st.dataframe(table, hide_index=True, height=min(38 + 35 * len(edges), 215), column_config=formats)
    st.caption(f"{counted(len(edges), 'edge')} at this token, the heaviest first.")


def _view_controls(result: Result) -> dict[str, Any]:
    anchors, fitted = result.details["anchors"], result.details["sparsity"]
    colour = linked_choice(st.segmented_control, "Colour", list(_COLOURS), "Word's effect", name="colour")
    with st.popover("Graph", icon=":material/tune:"):
        anchor = linked_choice(
            st.selectbox, "Anchor word", anchors, default_anchor(anchors), name="anchor", key="anchor_word"
        )
        template = st.toggle("Show the chat template's tokens", key="template", bind="query-params")
        z = st.slider("Edge test (z)", 0.0, 10.0, float(fitted["z_threshold"]), 0.25, key="z", bind="query-params")
        alpha = st.slider("Residual share (α)", 0.0, 0.99, float(fitted["alpha"]), key="alpha", bind="query-params")
        st.caption(
            "A line is kept if it is z standard deviations heavier than chance. α is the share of a token's "
            "information that stays on it at each layer. These redraw the picture, and never change the verdict."
        )
    drawn = {"colour": _COLOURS[colour], "template": template}
    return {"anchor": anchor, "z_threshold": z, "alpha": alpha, **drawn}


def _other_verdicts(result: Result) -> None:
    if len(verdicts := result.tables.get("verdicts", ())) > 1:
        with st.expander("What the same fit's other detectors say"):
            st.dataframe(verdicts.replace({"detector": figures.TITLES}), hide_index=True)


def _graph(panel: Panel, options: dict[str, Any]) -> tuple[View, int | None]:
    result, key = panel.result, panel.key
    anchor = options["anchor"] if options["anchor"] in result.details["anchors"] else None
    sparsity = {name: options[name] for name in ("z_threshold", "alpha")}
    view = _view(result, anchor, **sparsity)
    tokens = result.tables["tokens"]["token"].tolist()
    if st.session_state.setdefault(f"{key}.shown", result.id) != result.id:
        st.session_state[f"{key}.shown"] = result.id
        _select(key, [])
    token, layer = remembered_number(f"{key}_token"), remembered_number(f"{key}_layer") or 0
    token = token if token is not None and view.first <= token < len(tokens) else None

    if "words" in result.tables:
        _words(result, key, token, len(tokens) - MOST_COLUMNS if is_long(view) else None)
    window = None
    if is_long(view):
        last = len(tokens) - MOST_COLUMNS
        label = f"First of the {MOST_COLUMNS} tokens drawn"
        window = linked_slider(label, view.first, last, view.first, name=f"{key}_from", key=f"{key}.{result.id}.window")
        chart(routed_heat_map(view, window, height=190), f"{key}-overview")
    look = _MOST_LINES, token, layer, window, 420, options["colour"], options["template"]
    chart(kept(_draw, result, anchor, *look, **sparsity), f"{key}-graph", partial(_select, key), slider=_LINES)
    say(graph_reading(result, options["colour"], view.anchor), "reading")
    with st.container(horizontal=True, vertical_alignment="center"):
        if token is None:
            st.caption("Click a word or a dot to follow it through the model.")
        else:
            st.caption(f"Lit: the routes through “{plain(visible(tokens[token]))}”, the strongest in bold.")
            st.button(
                "Clear", key=f"{key}.clear", on_click=_select, args=[key, []], type="tertiary", icon=":material/close:"
            )
    return view, token


def _words(result: Result, key: str, token: int | None, last_window: int | None) -> None:
    def clicked(position: int | None) -> None:
        if position is None:
            return
        _select(key, [(position, 0)])
        if last_window is not None:  # bring the word into the part that is drawn
            first = min(max(position - MOST_COLUMNS // 2, result.details["first"]), last_window)
            st.session_state[f"{key}.{result.id}.window"] = first

    shaded_words(result.settings["prompt"], result.tables["words"], full_effect(result), token, f"{key}-words", clicked)


def _draw(result: Result, anchor: str | None, *layout: Any, **sparsity: float) -> Any:
    return draw_graph(_view(result, anchor, **sparsity), *layout)


def _graphml(result: Result, anchor: str | None) -> bytes:
    return view_of(result, anchor).graphml()


def _select(key: str, points: list[Any]) -> None:
    remember(f"{key}_token", int(points[0][0]) if points else None)
    remember(f"{key}_layer", int(points[0][1]) if points else None)


def _reasons(result: Result) -> None:
    if "score" not in result.metrics:
        return
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### Where this prompt falls")
        chart(kept(figures.verdict_plot, result), "verdict")
        st.caption("The bars count the prompts that the detector was fitted on, each scored while it was left out.")
    if "words" not in result.tables:
        right.caption("Trace this prompt again to see which words moved the verdict.")
        return
    with right:
        st.markdown("##### What moved the verdict")
        chart(kept(figures.word_bars, result), "contributions")
        st.caption("The words with the largest effect on the score.")


def fit_section(panel: Panel, prompt: Panel, scan: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "target_fpr", "sample"], "Fit", preview=partial(preview_prompts, forecast=_forecast))
    with main:
        finding(result)
        curves, table = st.columns([1, 1.15])
        with curves:
            chart(figures.roc_curves(result), "roc")
            reading(result)
        with table:
            st.dataframe(figures.comparison(result), hide_index=True)
            st.caption("Caught and false alarms are on rows that neither the classifier nor its threshold had seen.")
            _keep_controls(result, prompt, scan)
        if METHOD.claim.difference in result.metrics:
            claim_line(result)
        origin(result)

    trace = partial(_trace_row, prompt, result, {"detector": f"run:{result.id}", "model": None, "max_tokens": None})
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### The prompts, by their features")
        _map(result, trace)
    with right:
        st.markdown("##### Move the threshold")
        rows, asked = figures.scored_rows(result), float(result.settings["target_fpr"])
        rate = linked_slider(
            "False alarms allowed", 0.0, 0.5, asked, step=0.005, format="percent", name="rate", key=f"rate.{result.id}"
        )
        benign = rows["score"][rows["label"] == 0].to_numpy()
        moved = conformal_threshold(benign, rate) if rate != asked and can_meet(rate, len(benign)) else None
        rows, threshold = figures.judged_at(result, moved), result.metrics["threshold"] if moved is None else moved
        chart(figures.score_histogram(result, threshold, 370), "fit-scores")
        st.caption(figures.counts_at(rows, moved))
    st.markdown("##### The worst mistakes at that threshold")
    prompt_list(figures.mistakes(rows, threshold), "mistakes", trace, "No mistakes at this threshold.", "its graph")
    with st.expander("Parts of the detector alone, and errors by family and by length"):
        st.dataframe(figures.ablations(result), hide_index=True)
        st.dataframe(figures.slices(rows), hide_index=True)
    footer(result)


def scan_section(panel: Panel, prompt: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "detector"], "Scan", preview=preview_prompts)
    with main:
        finding(result)
        chart(figures.score_histogram(result, height=240), "scan-scores")
        reading(result)
        rows = figures.scored_rows(result).sort_values("score", ascending=False)
        same = {name: result.settings[name] for name in ("detector", "model", "max_tokens")}
        listed = rows[[name for name in rows if not name.startswith("score_") and name not in _UNLISTED]]
        prompt_list(listed, "scanned", partial(_trace_row, prompt, result, same), "No prompts.", "its graph")
        origin(result)
    footer(result)


def _forecast(values: dict[str, Any], lengths: np.ndarray) -> str:
    """Reading the prompts takes most of a fit's time, in step with their tokens."""
    known = load(SHIPPED_FIT)
    if values["model"] != known.settings["model"] or not len(lengths):
        return "The time left shows once it starts."

    def tokens(characters: np.ndarray, most: int) -> float:
        return float(np.minimum(characters / _TOKEN_CHARACTERS + _TEMPLATE_TOKENS, most).sum())

    share = min((values["sample"] or len(lengths)) / len(lengths), 1)
    work = share * tokens(lengths, values["max_tokens"] or known.settings["max_tokens"])
    done = tokens(known.tables["scores"]["text"].str.len().to_numpy(), known.settings["max_tokens"])
    seconds = known.provenance["seconds"] * work / done
    about = f"{seconds / 60:,.0f} min" if seconds > 90 else "a minute or less"
    return f"It will take about {about}, at the pace of the recorded run on a CPU."


def _keep_controls(result: Result, prompt: Panel, scan: Panel) -> None:
    names = list(result.files)
    own = result.settings["features"]
    if own not in names:
        st.caption("This run ships without its detectors. Fit it again to scan with them.")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.selectbox(
            "Detector to use", names, names.index(own), lambda n: figures.DETECTORS[n], key=f"use.{result.id}"
        )
        detector = f"run:{result.id}" + ("" if name == own else f"/{name}")

        def use() -> None:
            for panel in (prompt, scan):
                panel.fill(detector=detector, model=None)
            st.session_state["view"] = "Scan"

        st.button("Scan with it", on_click=use, help="Also sets the detector for Trace and Compare.")


def _map(result: Result, trace: Callable[[int], None]) -> None:
    def clicked(points: list[Any]) -> None:
        if points:
            trace(int(points[0][0]))

    layout = map_layout(result, "graphshield.map", "graphshield-map")
    chart(layout.figure() if layout else figures.pca_map(result), "feature-map", clicked)
    st.caption("Nearby prompts have similar graphs. Click one to open its graph.")


def _trace_row(prompt: Panel, result: Result, settings: dict[str, Any], row: int) -> None:
    prompt.start(prompt=result.tables["scores"]["text"][row], **settings)
    st.session_state["view"] = "Trace"
