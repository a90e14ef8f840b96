"""SteerMoE: steer a reply, follow a prompt's routes, detect experts from pairs, evaluate a plan."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import claim_line, footer, heading, origin, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import Result, csv_bytes
from cutaway.engine.methods.steermoe import Pairs
from cutaway.engine.methods.steermoe.lab import figures
from cutaway.engine.references import locate
from cutaway.pages.steermoe import routes, steer

_TEMPLATE = pd.DataFrame(
    {
        "prompt": ["Is it raining?", "Can I park here?"],
        "wanted": ["Yes, it is.", "No, you may not."],
        "opposite": ["Yeah, tipping it down!", "Nope, no way!"],
    }
)


def render() -> None:
    heading("steermoe")
    reply = Panel("reply", "steermoe.generate", "steermoe-replies")
    prompt = Panel("prompt", "steermoe.inspect", "steermoe-routes")
    detection = Panel("detection", "steermoe.detect", "steermoe-language")
    evaluation = Panel("evaluation", "steermoe.evaluate", "steermoe-evaluation")
    shown = {"Steer": reply, "Routes": prompt, "Detect": detection, "Evaluate": evaluation}
    section = sections({name: panel.experiment.name for name, panel in shown.items()})
    if section == "Steer":
        steer.section(reply)
    elif section == "Routes":
        routes.section(prompt)
    elif section == "Detect":
        detect_section(detection, reply, prompt, evaluation)
    else:
        evaluate_section(evaluation)


def detect_section(panel: Panel, reply: Panel, prompt: Panel, evaluation: Panel) -> None:
    result = panel.result

    def use(section: str) -> None:
        profile = f"run:{result.id}"
        steer.use_profile(reply, profile)
        for other in (reply, prompt, evaluation):
            other.fill(profile=profile, model=None)
        evaluation.fill(data=result.settings["data"], activate=None, deactivate=None)
        st.session_state["view"] = section

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["behaviour", "data", "model"], "Detect", preview=_preview)
        origin(result)
    with main:
        st.markdown(_detection_finding(result))
        chart(figures.detected_map(result, 400), "detected-map", routes.look_at)
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption("Orange experts lean to the wanted side. Hover for an interval; click for its tokens.")
            st.button("Steer with it", on_click=use, args=["Steer"])
            st.button("Evaluate it", on_click=use, args=["Evaluate"])
    left, right = st.columns([1.3, 1], gap="medium")
    with left:
        st.markdown("##### How the plan was chosen")
        chart(figures.dose_curve(result), "detected-doses")
        st.caption(steer.DOSE_LEGEND)
    with right:
        routes.favourites(result, None)
    footer(result)


def evaluate_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        steer.choose_profile(panel)
        panel.controls(["data"], "Evaluate", preview=_preview)
        origin(result)
    with main:
        st.markdown(_evaluation_finding(result))
        left, right = st.columns(2, gap="medium")
        with left:
            chart(figures.plan_comparison(result, 320), "plans")
            st.caption("Against no steering, with 95% intervals. A random plan switches as many in each layer.")
        with right:
            chart(figures.margin_scatter(result, 320), "margins")
            st.caption("A point per row. Above 0 the wanted text is the likelier one.")
        if "gain_over_random_low" in result.metrics:
            claim_line([result])
    _plan_table(result)
    if "replies" in result.tables:
        st.markdown("##### The replies")
        by_plan = result.tables["replies"].set_index("plan")
        shown = {name.capitalize(): by_plan["reply"][[name]].tolist() for name in ("baseline", "steered", "random 1")}
        st.dataframe({"Prompt": by_plan["prompt"][["baseline"]].tolist(), **shown}, hide_index=True)
    footer(result)


def _detection_finding(result: Result) -> str:
    found, experts = result.metrics, result.tables["experts"]
    clear = int(((experts["low"] > 0) | (experts["high"] < 0)).sum())
    agreement = found.get("split_half_correlation")
    halves = "" if agreement is None else f" Two halves of the pairs correlate at {agreement:.2f}."
    return (
        f"In {counted(int(found['pairs']), 'pair')}, **{clear:,} of {len(experts):,} experts** have an interval clear "
        f"of zero.{halves} The chosen plan, **{found['activated']:.0f} on and {found['deactivated']:.0f} off**, moves "
        f"the margin on validation rows by {found['validation_gain']:+.1f} nats, and plain-text loss by "
        f"{found['validation_loss_increase']:+.2f}."
    )


def _evaluation_finding(result: Result) -> str:
    found = result.metrics
    finding = (
        f"On {counted(int(found['rows']), 'row')}, steering moves the margin by **{found['gain']:+.1f} nats**, and "
        f"plain-text loss by {found['loss_increase']:+.2f}."
    )
    for measure, rows in (("shown", "Replies"), ("control_shown", "Off the topic, replies")):
        if f"steered_{measure}" in found:
            steered, baseline, chance = (found[f"{plan}_{measure}"] for plan in ("steered", "baseline", "random"))
            finding += (
                f" {rows} {result.details['shown_as']}: **{steered:.0%}**, against {baseline:.0%} unsteered "
                f"and {chance:.0%} with random plans."
            )
    return finding


def _plan_table(result: Result) -> None:
    shown_as, column = result.details.get("shown_as"), st.column_config.NumberColumn
    columns: dict[str, Any] = {
        "plan": "Plan",
        "on": "On",
        "off": "Off",
        "margin": column("Margin (nats)", format="%.2f"),
        "rate": column("Wanted text is likelier", format="percent"),
        "loss": column("Plain-text loss", format="%.2f"),
        "shown": column(f"Replies {shown_as}", format="percent"),
        "control_shown": column(f"Off the topic, {shown_as}", format="percent"),
    }
    plans = result.tables["plans"]
    st.dataframe(plans[[name for name in columns if name in plans]], hide_index=True, column_config=columns)


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption("Pairs like these, or the columns context, question, context_answer and memory_answer.")
        st.dataframe(_TEMPLATE, hide_index=True)
        st.download_button("Template", csv_bytes(_TEMPLATE), "pairs.csv", icon=":material/download:")
    elif values["data"] is not None:
        try:
            summary, head = _summarise(values["data"], locate(values["data"]).stat().st_mtime_ns)
        except (CutawayError, OSError) as error:
            st.warning(plain(str(error)))
        else:
            st.caption(plain(summary))
            st.dataframe(head, hide_index=True)


@st.cache_data(max_entries=16, show_spinner="Reading the file")
def _summarise(source: str, changed: int) -> tuple[str, pd.DataFrame]:
    pairs = Pairs.read(source)
    return " ".join([f"{counted(len(pairs), 'pair')}, read as {pairs.kind}.", *pairs.notes]), pairs.frame.head(3)
