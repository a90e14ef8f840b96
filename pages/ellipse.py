"""Ellipse signatures: tell models apart, check a server, see an ellipse, forge it, extract it, and sign with it."""

from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.state.links import linked_choice, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.lab import Result
from cutaway.engine.methods.ellipse.lab import extraction_figures, figures, token_figures, tour
from cutaway.engine.methods.ellipse.lab.settings import PROVES
from cutaway.engine.text import quoted

_FORMATS = """
- **An array** (.npy, .npz, safetensors): a row per output, a column per token id. For top-k values, add `token_ids`.
- **A table**: the same, or the columns `output`, `token_id` and `logprob`.
- **JSON** or a saved stream from vLLM or llama.cpp, with more `top_logprobs` than the model is wide.

A hosted API's top 20 is too few for the ellipse. Use Replay for those.
"""
_EXCHANGES = """
One line for each call, with the request and the response as they were sent:

```json
{"request": {"messages": […], "logprobs": true, "top_logprobs": 20}, "response": {"choices": […]}}
```
"""
_PROVES = """
**A pass shows** that the vector came from a model with this last norm and output layer, or from someone who has them.

**It does not show** the model's other layers, the prompt, the order of the vectors, or that the token beside each is
the one that was drawn. A log of what the model wrote shows the last three, but passes a whole exchange sent again.
"""


def render() -> None:
    heading("ellipse")
    views = {
        "Compare": ("compare", compare_section),
        "Identify": ("identify", identify_section),
        "Replay": ("replay", replay_section),
        "Shape": ("inspect", shape_section),
        "Forge": ("forge", forge_section),
        "Extract": ("extract", extract_section),
        "Verify": ("verify", verify_section),
        "Save an ellipse": ("key", key_section),
    }
    name, draw = views[sections({title: f"ellipse.{name}" for title, (name, _) in views.items()})]
    # A real key is tens of megabytes, so none ships.
    panel = Panel(name, f"ellipse.{name}", None if name == "key" else f"ellipse-{name}")
    side, main = st.columns([1, 2.8], gap="medium")
    draw(panel, side, main)
    if panel.has_result:
        with side:
            origin(panel.result)
        footer(panel.result)


def compare_section(panel: Panel, side: Any, main: Any) -> None:
    with side:
        panel.controls(["candidates", "prompt"], "Write and check")
    _checks(panel, main)
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### Every writer against every ellipse")
        chart(kept(figures.matrix, panel.result), "matrix")
        say(
            "Each cell is a median distance, with a tick where most vectors pass. A baseline that takes the nearest "
            f"ellipse is right for {panel.result.metrics['least_distance_accuracy']:.0%}, but can never answer none.",
            "reading",
        )
    with right:
        _against_one_key(panel.result, panel.key)


def identify_section(panel: Panel, side: Any, main: Any) -> None:
    with side:
        panel.controls(["logprobs", "candidates"], "Identify")
        with st.popover("What a file may hold", icon=":material/help:", type="tertiary"):
            st.markdown(_FORMATS)
    _checks(panel, main)
    left, right = st.columns(2, gap="medium")
    with left:
        _against_one_key(panel.result, panel.key)
    with right:
        st.markdown("##### The axes of each ellipse")
        chart(kept(figures.spectrum, panel.result), "identify-spectrum")
        say("Each line gives the lengths of one ellipse's axes, longest first.", "reading")


def _checks(panel: Panel, main: Any) -> None:
    result, key = panel.result, panel.key
    output = _selected(key, len(result.tables["verdicts"]))
    with main:
        finding(result)
        chart(kept(token_figures.signatures, result, output), f"{key}-signatures", partial(_select, key))
        say(f"{tour.SIGNATURES} Click a mark for its numbers. {PROVES}", "reading")
        if output is None:
            return
        verdict = result.tables["verdicts"].iloc[output - 1]
        _selection_line(f"Output {output}: **{plain(verdict['model'])}** ({verdict['status']})", key)
        measures = ["distance", "distance_tolerance", "residual", "residual_tolerance"]
        formats = {name: st.column_config.NumberColumn(name.replace("_", " "), format="%.2e") for name in measures}
        checks = result.tables["checks"].query("output == @output")[["candidate", "accepted", *measures]]
        st.dataframe(checks, hide_index=True, column_config=formats)


def _against_one_key(result: Result, key: str) -> None:
    names = result.details["candidates"]
    short, chosen = figures.short_names(names), remembered_number(f"{key}_key")
    candidate = names[chosen] if chosen is not None and chosen < len(names) else figures.usual_key(result)
    output, widget = _selected(key, len(result.tables["verdicts"])), f"{key}.{result.id}.{names.index(candidate)}"
    st.selectbox(
        "Candidate",
        names,
        names.index(candidate),
        lambda name: f"Both checks, against {short[name]}",
        key=widget,
        on_change=lambda: remember(f"{key}_key", names.index(st.session_state[widget])),
        label_visibility="collapsed",
    )
    chart(kept(figures.acceptance, result, candidate, output, 340), f"{key}-acceptance", partial(_select, key))
    say(f"{tour.SCATTER} Colours give the model named.", "reading")


def replay_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        say(
            "A replay checks all of a served model's layers, from the top 20 logprobs that hosted APIs give.", "reading"
        )
        panel.controls(["data", "model"], "Replay")
        with st.popover("What a file holds", icon=":material/help:", type="tertiary"):
            st.markdown(_EXCHANGES)
    tokens = result.tables["tokens"]
    chosen = _selected(panel.key, len(tokens))
    token = chosen or int(tokens["gap"].fillna(0).argmax()) + 1
    with main:
        finding(result)
        chart(kept(token_figures.gaps, result, token, 360), "gaps", partial(_select, panel.key))
        reading(result)
        if chosen:
            _selection_line(f"Token {token:,}", panel.key)
        chart(kept(token_figures.listed_at, result, token), "listed")
        say(
            f"These are the choices at {quoted(tokens['token'][token - 1])}, the token that is ringed above. The gap "
            "is the standard deviation of the differences between dots and dashes. Click another token to see it.",
            "reading",
        )
        if len(result.tables["exchanges"]) > 1:
            ratio = st.column_config.NumberColumn("gap over noise", format="%.2f")
            exchanges = result.tables["exchanges"][["exchange", "verdict", "ratio", "tokens"]]
            st.dataframe(exchanges, hide_index=True, column_config={"ratio": ratio})


def _selected(key: str, count: int) -> int | None:
    number = remembered_number(f"{key}_output")
    return number if number is not None and 1 <= number <= count else None


def _select(key: str, points: list[Any]) -> None:
    remember(f"{key}_output", int(points[0]) if points else None)


def _selection_line(text: str, key: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(text)
        st.button("Clear", on_click=_select, args=[key, []], type="tertiary", icon=":material/close:")


def shape_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        say("Two tiny models are trained here, so narrow that an ellipse can be drawn in three dimensions.", "reading")
        panel.controls(["width", "seed"], "Train and draw")
    with main:
        finding(result)
        _ellipsoid(result)
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### On it, or off it")
        chart(kept(figures.radii, result), "radii")
        say("The bars count the same vectors by their distance, on a logarithmic scale.", "reading")
    if "losses" in result.tables:
        with right:
            st.markdown("##### Training, on model-written bakery prompts")
            chart(kept(figures.loss_curves, result), "losses")
            say("Each line is one model's loss on the next token. Lower is better.", "reading")


@st.fragment
def _ellipsoid(result: Result) -> None:
    picture = st.container()
    gaps = st.toggle("Join each orange point to the surface", key="gaps", bind="query-params")
    with picture:
        chart(kept(figures.ellipsoid, result, gaps, height=430), "ellipsoid")
        reading(result)
        if (axes := len(result.arrays["axes"])) > 3:
            say(f"Its {axes} axes are folded into three, in a way that keeps each point's distance.", "reading")


def key_section(panel: Panel, side: Any, main: Any) -> None:
    with side:
        panel.controls(["model"], "Make the key")
    with main:
        say(
            "A model's last norm and output layer fix its ellipse. Saved as a file, they are its key, which checks "
            "logprobs with no model and no prompt. "
            "**Whoever holds it can also forge them**, so keep a private model's key as you keep its weights."
        )
        if not panel.has_result:
            st.info("Make a key to see its axes, download it, and use it as a candidate under Identify.")
            return
        finding(panel.result)
        st.markdown(f"Name it as the candidate `run:{panel.result.id}`, or download it under Export.")
        chart(figures.spectrum(panel.result), "key-spectrum")
        reading(panel.result)


def forge_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        panel.controls(["model", "source"], "Forge")
        say("About d logprob vectors give away the plane of a model of width d. Its ellipse takes d²/2.", "reading")
    with main:
        finding(result)
        chart(figures.forgeries(result), "forgeries")
        reading(result)
        column = st.column_config.NumberColumn
        columns: dict[str, Any] = {
            "attempt": "Attempt",
            "linear_accepts": column("In the plane", format="percent"),
            "ellipse_accepts": column("On the ellipse too", format="percent"),
            "distance": column("Median distance", format="%.1e"),
            "residual": column("Median residual (nats)", format="%.1e"),
        }
        st.dataframe(result.tables["attempts"], hide_index=True, column_config=columns)
        claim_line(result)


def extract_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        panel.controls(["width", "surplus"], "Train and extract")
        say("A forger who lacks the weights must fit the ellipse's equation to the model's logprob vectors.", "reading")
    with main:
        _fits(result)
        st.markdown("##### What the same fit would cost on a real model")
        chart(extraction_figures.cost_curve(result), "cost")
        say(tour.COST, "reading")


@st.fragment
def _fits(result: Result) -> None:
    errors, summary, pictures = result.tables["errors"].set_index("outputs"), st.empty(), st.columns(2, gap="medium")
    counts = errors.index.tolist()
    count = counts[-1]
    if len(counts) > 1:
        count = linked_choice(
            st.select_slider, "Vectors collected", counts, counts[-1], name="collected", key=f"collected.{result.id}"
        )
    with summary:
        say(tour.extracted(result, count))
    with pictures[0]:
        chart(extraction_figures.error_curve(result, count), "extraction-error")
        reading(result)
    with pictures[1]:
        chart(extraction_figures.recovered_axes(result, count), "recovered-axes")
        say("A good fit puts each dot on the dashed line of the true lengths.", "reading")


def verify_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        panel.controls(["prompt", "position"], "Sign and tamper")
    with main:
        _messages(result)
        st.markdown(_PROVES)
        if smallest := result.metrics.get("smallest_edit_caught"):
            st.caption(f"Raising one logprob is caught from about {smallest:.1g} nats. Less hides in the tolerance.")


@st.fragment
def _messages(result: Result) -> None:
    finding(result)
    with_log = st.toggle("Also check a log of what the model wrote", key="log", bind="query-params")
    chart(figures.messages(result, with_log), "messages")
    reading(result)
