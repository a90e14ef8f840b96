"""A plan on rows that had no part in making it, beside random plans."""

from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, finding, footer, origin, reading, say
from cutaway.engine.lab import Result
from cutaway.engine.methods.steermoe.lab import outcomes
from cutaway.pages.steermoe import detect, steer


def section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        steer.choose_profile(panel)
        is_shown = panel.values["profile"] == result.settings["profile"]
        panel.controls(["data"], "Evaluate", preview=detect.preview, dims=is_shown)
    if panel.values["profile"] != result.settings["profile"]:
        main.info("Press “Evaluate” to test this profile's plan on rows that it has not seen.")
        return
    with side:
        origin(result)
    with main:
        finding(result)
        left, right = st.columns(2, gap="medium")
        with left:
            chart(kept(outcomes.plan_comparison, result), "plans")
            reading(result)
        with right:
            chart(kept(outcomes.margin_scatter, result), "margins")
            say("Each point is one row. Above the diagonal, steering raised the wanted text's log-odds.", "reading")
        if result.details.get("kind") == "documents" and "shown_gain" in result.metrics:
            claim_line(result)
        _plan_table(result)
        detect.reply_tables(result)
    footer(result)


def _plan_table(result: Result) -> None:
    shown_as, column = result.details.get("shown_as"), st.column_config.NumberColumn
    columns: dict[str, Any] = {
        "plan": "Plan",
        "on": "Experts on",
        "off": "Experts off",
        "shown": column(f"Replies {shown_as}", format="%.0f%%"),
        "control_shown": column(f"Off the topic, {shown_as}", format="%.0f%%"),
        "known": column("Known answers right", format="%.0f%%"),
        "margin": column("Log-odds (nats)", format="%.2f"),
        "loss": column("Loss on plain text (nats)", format="%.2f"),
    }
    plans = result.tables["plans"]
    plans = plans.assign(plan=plans["plan"].map(outcomes.plan_name))
    plans = plans.assign(**{name: 100 * plans[name] for name in ("shown", "control_shown", "known") if name in plans})
    shown = plans[[name for name in columns if name in plans]]
    st.dataframe(shown, hide_index=True, column_config=columns, placeholder="not measured")
