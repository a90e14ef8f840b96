"""Ellipse signatures: see one, identify by it, forge it, extract it, and sign with it."""

import html
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice, remember, remembered_number
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, heading, origin, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.ellipse.lab import extraction_figures, figures
from cutaway.engine.plots import theme

_MOST_TOKENS = 1000
_FORMATS = """
- **An array** (.npy, .npz, safetensors): a row per output, a column per token id. For top-k values, add `token_ids`.
- **A table**: the same, or the columns `output`, `token_id` and `logprob`.
- **JSON** from vLLM or another OpenAI-compatible server, with more `top_logprobs` than the model is wide.

A hosted API's top 20 is too few, and text alone carries no signature.
"""
_PROVES = """
**A pass shows** that the vector came from a model with this last layer, or from someone who holds its key.

**It does not show** which prompt the vector answered, in what order, or that the token beside it is the one that
was drawn. Only the signer's log shows those, and even the log passes a whole exchange that is sent again.
"""


def render() -> None:
    heading("ellipse")
    views = {
        "Shape": ("inspect", shape_section),
        "Line-up": ("compare", compare_section),
        "Identify": ("identify", identify_section),
        "Forge": ("forge", forge_section),
        "Extract": ("extract", extract_section),
        "Verify": ("verify", verify_section),
        "Save a key": ("key", key_section),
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


def shape_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        st.markdown(
            "A model's last norm puts every state on a sphere. Its output layer stretches that sphere into an "
            "**ellipse**, and no two models stretch it alike."
        )
        panel.controls(["width", "seed"], "Train and draw")
    with main:
        own, other = result.metrics["model_distance"], result.metrics["stranger_distance"]
        st.markdown(
            f"This model's outputs lie **{own:.1e}** from its ellipse, and a stranger's **{other:.2g}** "
            f"(medians of {result.settings['outputs']:,} each)."
        )
        _ellipsoid(result)
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### On it, or off it")
        chart(kept(figures.radii, result), "radii")
    if "losses" in result.tables:
        with right:
            st.markdown("##### Training, on model-written bakery prompts")
            chart(kept(figures.loss_curves, result), "losses")


@st.fragment
def _ellipsoid(result: Result) -> None:
    picture, about = st.container(), result.details
    with st.container(horizontal=True, vertical_alignment="center"):
        gaps = st.toggle("Show the gaps", key="gaps", bind="query-params")
        axes = len(result.arrays["axes"])
        st.caption(
            f"Drag to turn it. Each point is one vector of {about['vocabulary']:,} logprobs "
            f"({about['norm']}, width {about['width']}), a stranger's at its nearest place in this model's plane."
            + f" Its {axes} axes are folded into three, which keeps each point's distance."
            * (axes > 3)
        )
    with picture:
        chart(kept(figures.ellipsoid, result, gaps, height=430), "ellipsoid")


def compare_section(panel: Panel, side: Any, main: Any) -> None:
    result, metrics = panel.result, panel.result.metrics
    with side:
        panel.controls(["candidates", "stored_as", "top_k"], "Write and check")
    with main:
        outsiders = f" With its own model left out, {metrics.get('outsiders_named', 0):,.0f} got a name."
        st.markdown(
            f"**{metrics['accuracy']:.1%}** of {metrics['outputs']:,.0f} outputs are named rightly, each from one "
            f"vector." + outsiders * ("outsiders_named" in metrics) + " :gray[Taking the least distance, which can "
            f"never say none: {metrics['least_distance_accuracy']:.1%}.]"
        )
        _linked(result, panel.key, with_matrix=True)
    _details(result, panel.key)


def identify_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        panel.controls(["logprobs", "candidates"], "Identify")
        with st.popover("What a file may hold", icon=":material/help:", type="tertiary"):
            st.markdown(_FORMATS)
    with main:
        verdicts, short = result.tables["verdicts"], figures.short_names(result.details["candidates"])
        tally = [
            f"**{count:,}** {'from ' + plain(short[model]) if model in short else 'not named'} :gray[({status})]"
            for (model, status), count in verdicts.value_counts(["model", "status"]).items()
        ]
        st.markdown(f"Of {counted(len(verdicts), 'output')}: {', '.join(tally)}.")
        _linked(result, panel.key, with_matrix=False)
    _details(result, panel.key)


def key_section(panel: Panel, side: Any, main: Any) -> None:
    with side:
        panel.controls(["model"], "Make the key")
    with main:
        st.markdown(
            "A key is a model's last norm and output layer. It checks outputs with no model and no prompt. "
            "**Whoever holds it can also forge them**, so keep a private model's key as you keep its weights."
        )
        if not panel.has_result:
            st.info("Make a key to see its axes, download it, and use it as a candidate under Identify.")
            return
        result = panel.result
        st.markdown(
            f"{result.details['norm']}, width {result.metrics['width']:,.0f}. It needs "
            f"{result.metrics['fewest_values']:,.0f} logprobs or more per output. Name it as the candidate "
            f"`run:{result.id}`, or download it under Export."
        )
        chart(figures.spectrum(result), "key-spectrum")


def _linked(result: Result, key: str, *, with_matrix: bool) -> None:
    """The matrix picks the key, and a point picks the token."""
    names, verdicts = result.details["candidates"], result.tables["verdicts"]
    short = figures.short_names(names)
    chosen, output = remembered_number(f"{key}_key"), remembered_number(f"{key}_output")
    candidate = names[chosen] if chosen is not None and chosen < len(names) else figures.usual_key(result)
    output = output if output is not None and 1 <= output <= len(verdicts) else None
    pictures = st.columns(2, gap="medium") if with_matrix else [st.container()]
    if with_matrix:
        with pictures[0]:
            chart(figures.matrix(result), "matrix", lambda cells: remember(f"{key}_key", int(cells[0][0])))
            st.caption("Median distance from each key's ellipse. Click a cell to look through that key.")
    with pictures[-1]:
        chart(figures.acceptance(result, candidate, output, 330), f"{key}-acceptance", partial(_select, key))
        widget = f"{key}.{result.id}.{names.index(candidate)}"
        st.selectbox(
            "Key",
            names,
            names.index(candidate),
            lambda name: f"Through the key of {short[name]}",
            key=widget,
            on_change=lambda: remember(f"{key}_key", names.index(st.session_state[widget])),
            label_visibility="collapsed",
        )
    st.caption("A match shows that a model's last norm and output layer were used. Its other layers may have changed.")
    if "token" in verdicts:
        _coloured_text(verdicts, short, output)
    if output is not None:
        _one_output(result, output, key)


def _select(key: str, points: list[Any]) -> None:
    remember(f"{key}_output", int(points[0]) if points else None)


def _coloured_text(verdicts: pd.DataFrame, short: dict[str, str], selected: int | None) -> None:
    """Each run of tokens opens with its model's name, so that nothing rests on colour."""
    colours, spans, last = figures.colours_of(list(short)), [], None
    for row in verdicts.head(_MOST_TOKENS).itertuples():
        colour, name = colours.get(row.model, theme.BASELINE), html.escape(short.get(row.model, row.model))
        if row.model != last:
            spans.append(f'<span class="token" style="border:1px solid {colour};font-weight:600">{name} ▸</span>')
        spans.append(
            f'<span class="token{" selected" * (row.output == selected)}" style="background:{colour}44" '
            f'title="Output {row.output}: {name}, {row.status}, distance {row.distance:.1e}">'
            f"{html.escape(theme.visible(row.token))}</span>"
        )
        last = row.model
    st.html(f'<div class="tokens">{"".join(spans)}</div>')
    cut = f" The first {_MOST_TOKENS:,} of {len(verdicts):,}." * (len(verdicts) > _MOST_TOKENS)
    st.caption(f"Each token is coloured by the verdict on its own logprob vector, with no prompt.{cut}")


def _one_output(result: Result, output: int, key: str) -> None:
    verdict = result.tables["verdicts"].iloc[output - 1]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"Output {output}: **{plain(verdict['model'])}** ({verdict['status']})")
        st.button("Clear", on_click=_select, args=[key, []], type="tertiary", icon=":material/close:")
    measures = ["distance", "distance_tolerance", "residual", "residual_tolerance"]
    formats = {name: st.column_config.NumberColumn(name.replace("_", " "), format="%.2e") for name in measures}
    checks = result.tables["checks"].query("output == @output")[["candidate", "accepted", *measures]]
    st.dataframe(checks, hide_index=True, column_config=formats)


def _details(result: Result, key: str) -> None:
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### Every output against every key")
        chart(figures.distances(result), f"{key}-distances", partial(_select, key))
    with right:
        st.markdown("##### The axes of each ellipse")
        chart(figures.spectrum(result), f"{key}-spectrum")


def forge_section(panel: Panel, side: Any, main: Any) -> None:
    result, metrics = panel.result, panel.result.metrics
    with side:
        panel.controls(["model", "source"], "Forge")
        st.caption("About d outputs give away the plane of a model of width d. Its ellipse takes about d²/2.")
    with main:
        st.markdown(
            f"Of {result.settings['outputs']:,} outputs projected into the plane, the ellipse rejects "
            f"**{metrics['ellipse_rejects']:.1%}** and the linear signature **{metrics['linear_rejects']:.1%}**. "
            f"{metrics['top_token_kept']:.0%} keep the forger's likeliest token."
        )
        chart(figures.forgeries(result), "forgeries")
        st.caption("The linear signature passes the whole grey band. To reach the green box takes the key.")
        column = st.column_config.NumberColumn
        columns: dict[str, Any] = {
            "attempt": "Attempt",
            "linear_accepts": column("Linear signature accepts", format="percent"),
            "ellipse_accepts": column("Ellipse accepts", format="percent"),
            "distance": column("Median distance", format="%.1e"),
            "residual": column("Median residual (nats)", format="%.1e"),
        }
        st.dataframe(result.tables["attempts"], hide_index=True, column_config=columns)
        claim_line([result])


def extract_section(panel: Panel, side: Any, main: Any) -> None:
    result = panel.result
    with side:
        panel.controls(["width", "surplus"], "Train and extract")
        st.caption("A forger with no key must fit the ellipse to outputs. Below one for each unknown, many fit.")
    with main:
        _fits(result)
        st.markdown("##### What the same fit would cost on a real model")
        chart(extraction_figures.cost_curve(result), "cost")
        st.caption(
            "The dotted line carries the widest measured fit on as the cube of its unknowns, on the same device. "
            "It ignores memory, which runs out first. The cost is polynomial, so this is no cryptographic guarantee."
        )


@st.fragment
def _fits(result: Result) -> None:
    errors, summary, pictures = result.tables["errors"].set_index("outputs"), st.empty(), st.columns(2, gap="medium")
    counts = errors.index.tolist()
    count = counts[-1]
    if len(counts) > 1:
        count = linked_choice(
            st.select_slider, "Outputs collected", counts, counts[-1], name="collected", key=f"collected.{result.id}"
        )
    fit = errors.loc[count]
    summary.markdown(
        f"From {count:,} outputs of a model of width {result.metrics['width']:.0f}, the worst axis is off by "
        f"**{fit['axis_error']:.1e}** of its length, and **{fit['forged_accepted']:.0%}** of outputs forged from the "
        f"fit pass the real key. :gray[Covariance alone: {fit['covariance_axis_error']:.2g}.]"
    )
    with pictures[0]:
        chart(extraction_figures.error_curve(result, count), "extraction-error")
    with pictures[1]:
        chart(extraction_figures.recovered_axes(result, count), "recovered-axes")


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
    metrics = result.metrics
    st.markdown(
        f"The ellipse alone catches **{metrics['caught_by_ellipse']:.0f} of {metrics['attacks']:.0f}** altered "
        f"messages. A log of what was signed catches **{metrics['caught_by_log']:.0f}**. A cross marks a failure."
    )
    with_log = st.toggle("Also check the signer's log", key="log", bind="query-params")
    chart(figures.messages(result, with_log), "messages")
