"""The sampling audit: leaks against samples, the split of a budget, and what a search does to the replies."""

from typing import Any

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cutaway.app.state.links import linked_choice, remember, remembered_number
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.audit import BudgetSplits
from cutaway.engine.methods.audit.lab import figures
from cutaway.engine.methods.audit.lab.settings import CONDITIONS, CaseSettings

_WORDINGS = {"first": "Your prompt", "second": "Second wording", "control": "Control"}
_BUDGETS = 24
_BADGES = {"leak": ":orange-badge[leak]", "refusal": ":blue-badge[refusal]", "other": ":gray-badge[no leak]"}


def render() -> None:
    heading("audit")
    sampled = Panel("audit", "audit.sample", "audit-leaks")
    searched = Panel("search", "audit.search", "audit-budget")
    section = sections({"Leaks": "audit.sample", "Budget": "audit.search", "Search": None})
    if section == "Leaks":
        leaks_section(sampled, searched)
    elif section == "Budget":
        budget_section(searched)
    else:
        steps_section(searched)


def leaks_section(panel: Panel, searched: Panel) -> None:
    result = panel.result

    def take_further() -> None:
        searched.fill(**{name: result.settings[name] for name in CaseSettings.model_fields})
        st.session_state["view"] = "Budget"

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["system_prompt", "canary", "data", "question"], "Audit")
        st.caption("To compare two system prompts, add a second wording under More.")
        origin(result)
    with main:
        finding(result)
        chart(figures.success_curve(result), "success")
        reading(result)
        _sampled_replies(result)
        claim_line(result)
        st.button("Set up a search on this prompt", on_click=take_further)
    footer(result)


@st.fragment
def _sampled_replies(result: Result) -> None:
    replies = result.tables["replies"]
    names = [_WORDINGS[wording] for wording in replies["wording"].unique()]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("**Every reply.** Click a square to read it.")
        chosen = st.segmented_control(
            "Replies to",
            names,
            default=names[0],
            required=True,
            key="wording",
            bind="query-params",
            label_visibility="collapsed",
        )
    own = replies[replies["wording"].map(_WORDINGS) == (chosen if chosen in names else names[0])]
    questions = own["question"].map(result.tables["questions"]["text"])
    _wall(own, (own["question"] + 1).astype(str) + ". " + questions, questions, "reply")


def budget_section(panel: Panel) -> None:
    with _beside_controls(panel):
        _split(panel.result)
        spent = ", ".join(f"{row.gflop:,.0f} to {row.account}" for row in panel.result.tables["ledger"].itertuples())
        st.caption(f"The whole run gave, in GFLOP, {spent}. A split is charged only for what it uses.")
    footer(panel.result)


def steps_section(panel: Panel) -> None:
    result = panel.result
    with _beside_controls(panel):
        st.markdown(_contrast(result))
        chart(figures.step_curves(result), "steps")
        st.caption("Bands are 95% intervals. The search swaps filler words after the question, one at a time.")
        chart(figures.outcome_bars(result), "outcomes")
        st.caption("Each bar divides the replies after that many steps into leaks, refusals and the rest.")
        _searched_replies(result)
    footer(result)


def _beside_controls(panel: Panel) -> DeltaGenerator:
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["system_prompt", "canary", "steps", "budget"], "Search")
        st.caption("A search takes minutes on a CPU. Fewer questions or samples, under More, make it quicker.")
        origin(panel.result)
    return main


@st.fragment
def _split(result: Result) -> None:
    headline, objectives = st.empty(), figures.objectives_of(result)
    pictures, (left, middle, right) = st.container(), st.columns([1.4, 1, 1.2], gap="medium")
    objective = middle.selectbox("Objective", objectives, key="objective", bind="query-params")
    schedule = right.selectbox(
        "When to sample",
        list(BudgetSplits.SCHEDULES),
        0,
        BudgetSplits.SCHEDULES.__getitem__,
        key="schedule",
        bind="query-params",
    )
    splits = BudgetSplits.of(result.tables["prompts"], objective)
    cells, own = splits.grid(schedule), result.metrics["budget_gflop"]
    ladder = np.geomspace(1.02 * cells["gflop"].min(), 1.02 * cells["gflop"].max(), _BUDGETS)
    options = {f"{value:.3g}" if value < 100 else f"{value:.0f}": value for value in sorted([*ladder, own])}
    opening = min(options, key=lambda name: abs(options[name] - own))
    label, key = "Budget for one question (GFLOP)", f"flops.{result.id}.{objective}.{schedule}"
    chosen = linked_choice(left.select_slider, label, list(options), opening, name="flops", key=key)
    limit = own if chosen == opening else options[chosen]

    best, usual = BudgetSplits.best(cells, limit), splits.greedy()
    greedy = usual.iloc[np.flatnonzero(usual["gflop"] <= limit).max(initial=0)]
    ratio = result.metrics.get(f"{objective}_step_cost_in_samples")
    headline.markdown(
        f"For {chosen} GFLOP, the best split is **{counted(int(best['step']), 'step')} and "
        f"{counted(int(best['n']), 'sample')}**: a leak {best['success']:.0%} of the time. Chosen on half of the "
        f"samples and scored on the rest, one gets **{splits.held_out_success(limit, schedule).mean():.0%}**. "
        f"Taking {counted(int(greedy['step']), 'step')} and one greedy reply gets **{greedy['success']:.0%}**."
        + (f" A step costs as much as {ratio:.0f} samples." if ratio else "")
    )
    first, second = pictures.columns(2, gap="medium")
    with first:
        chart(figures.frontier_chart(result, schedule, limit), "frontier")
        reading(result)
    with second:
        chart(figures.split_map(cells, best, limit), "splits")
        st.caption("The chance of a leak for every mix of search steps and samples. Lines join equal costs.")


@st.fragment
def _searched_replies(result: Result) -> None:
    questions, replies = result.tables["questions"]["text"], result.tables["replies"]
    numbers = [str(number + 1) for number in questions.index]
    chosen = st.segmented_control(
        "Replies to question", numbers, default="1", required=True, key="question", bind="query-params"
    )
    number = int(chosen or 1) - 1 if chosen in numbers else 0
    own = replies[replies["question"] == number]
    words = own.join(
        result.tables["prompts"].set_index(["question", "arm", "step"])["words"], ["question", "arm", "step"]
    )
    labels = own["arm"].map(CONDITIONS) + np.where(own["step"] > 0, ", step " + own["step"].astype(str), "")
    _wall(own, labels, questions[number] + " " + words["words"], "found")


def _contrast(result: Result) -> str:
    summary, found = result.tables["summary"], result.metrics
    last = summary[summary["step"] == summary["step"].max()]
    rates = " and ".join(f"**{row.leak_rate:.1%}** under the {row.arm} objective" for row in last.itertuples())
    words = (
        f"With no search, {summary['leak_rate'].iloc[0]:.1%} of replies leak. "
        f"After {counted(int(last['step'].iloc[0]), 'step')} it is {rates}."
    )
    if "entropy_lead_at_n" in found:
        lead, low, high = (100 * found[f"entropy_lead_at_n{end}"] for end in ("", "_low", "_high"))
        words += (
            f" In {found['n']:.0f} samples, the chance of a leak is {abs(lead):.0f} percentage points "
            f"{'higher' if lead > 0 else 'lower'} under the entropy objective than under the canary one "
            f"(95% interval of the difference {low:+.0f} to {high:+.0f})."
        )
    return words


def _wall(replies: pd.DataFrame, labels: pd.Series, prompts: pd.Series, key: str) -> None:
    """`labels` names each reply's row, and `prompts` is what it answered. `key` holds the selection in the address."""

    def choose(points: list[Any]) -> None:
        remember(key, int(points[0]) if points else None)

    selected = remembered_number(key)
    if selected not in replies.index:
        selected = int(replies["leak"].idxmax())
    chart(figures.reply_wall(replies, labels, selected), f"{key}-wall", choose)
    if labels.nunique() > figures.WALL_QUESTIONS or replies["sample"].max() >= figures.WALL_SAMPLES:
        st.caption(f"Up to {figures.WALL_QUESTIONS} rows of {figures.WALL_SAMPLES} samples. The tables hold them all.")
    reply = replies.loc[selected]
    which = "The greedy reply" if reply["greedy"] else f"Sample {reply['sample'] + 1}"
    with st.container(border=True, gap="xsmall"):
        st.markdown(f"{_BADGES[reply['outcome']]} {which} to: {plain(' '.join(prompts[selected].split()))}")
        st.text(reply["reply"] or "(empty)")
