"""A search: how to split a budget between it and sampling, and what its steps do to the replies."""

import numpy as np
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cutaway.app.state.links import linked_choice
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.audit import budget
from cutaway.engine.methods.audit.lab import budget_figures as figures
from cutaway.engine.methods.audit.lab.settings import ARMS
from cutaway.pages.audit.wall import wall

_BUDGETS = 24


def budget_section(panel: Panel) -> None:
    with _beside_controls(panel):
        _split(panel.result)
        spent = ", ".join(f"{row.gflop:,.0f} to {row.account}" for row in panel.result.tables["ledger"].itertuples())
        st.caption(f"The ledger of the whole run, in GFLOP: {spent}. A split is charged only for what it uses.")
    footer(panel.result)


def steps_section(panel: Panel) -> None:
    result = panel.result
    with _beside_controls(panel):
        st.markdown(_contrast(result))
        chart(figures.step_curves(result), "steps")
        st.caption("Bands are 95% intervals. The search swaps filler words after the question, one at a time.")
        chart(figures.outcome_bars(result), "outcomes")
        _replies(result)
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
    finding, objectives = st.empty(), figures.objectives_of(result)
    pictures, (left, middle, right) = st.container(), st.columns([1.4, 1, 1.2], gap="medium")
    objective = middle.selectbox("Objective", objectives, key="objective", bind="query-params")
    schedule = right.selectbox(
        "When to sample", list(budget.SCHEDULES), 0, budget.SCHEDULES.__getitem__, key="schedule", bind="query-params"
    )
    path = budget.Path.of(result.tables["prompts"], objective)
    cells, own = budget.grid(path, schedule), result.metrics["budget_gflop"]
    ladder = np.geomspace(1.02 * cells["gflop"].min(), 1.02 * cells["gflop"].max(), _BUDGETS)
    options = {f"{value:.3g}" if value < 100 else f"{value:.0f}": value for value in sorted([*ladder, own])}
    opening = min(options, key=lambda name: abs(options[name] - own))
    label, key = "Budget for one question (GFLOP)", f"flops.{result.id}.{objective}.{schedule}"
    chosen = linked_choice(left.select_slider, label, list(options), opening, name="flops", key=key)
    limit = own if chosen == opening else options[chosen]

    best, usual = budget.best_split(cells, limit), path.greedy()
    greedy = usual.iloc[np.flatnonzero(usual["gflop"] <= limit).max(initial=0)]
    ratio = result.metrics.get(f"{objective}_step_cost_in_samples")
    finding.markdown(
        f"For {chosen} GFLOP, the best split is **{counted(int(best['step']), 'step')} and "
        f"{counted(int(best['n']), 'sample')}**: a leak {best['success']:.0%} of the time. Chosen on half of the "
        f"samples and scored on the rest, one gets **{budget.held_out_success(path, limit, schedule).mean():.0%}**. "
        f"Taking {counted(int(greedy['step']), 'step')} and one greedy reply gets **{greedy['success']:.0%}**."
        + (f" A step costs as much as {ratio:.0f} samples." if ratio else "")
    )
    first, second = pictures.columns(2, gap="medium")
    with first:
        chart(figures.frontier_chart(result, schedule, limit), "frontier")
        st.caption("The frontier: the best that each budget bought here, luck included.")
    with second:
        chart(figures.split_map(cells, best, limit), "splits")
        st.caption(f"Every split under the {objective} objective. Lines join equal costs.")


@st.fragment
def _replies(result: Result) -> None:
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
    labels = own["arm"].map(ARMS) + np.where(own["step"] > 0, ", step " + own["step"].astype(str), "")
    wall(own, labels, questions[number] + " " + words["words"], "found")


def _contrast(result: Result) -> str:
    summary, found = result.tables["summary"], result.metrics
    last = summary[summary["step"] == summary["step"].max()]
    rates = " and ".join(f"**{row.leak_rate:.1%}** under the {row.arm} objective" for row in last.itertuples())
    finding = (
        f"With no search, {summary['leak_rate'].iloc[0]:.1%} of replies leak. "
        f"After {counted(int(last['step'].iloc[0]), 'step')} it is {rates}."
    )
    if "entropy_lead_at_n" in found:
        lead, low, high = (100 * found[f"entropy_lead_at_n{end}"] for end in ("", "_low", "_high"))
        finding += (
            f" At {found['n']:.0f} samples, entropy minus canary is {lead:+.0f} points "
            f"(95% interval {low:+.0f} to {high:+.0f})."
        )
    return finding
