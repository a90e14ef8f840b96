"""How the chance of a leak grows with the number of samples."""

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.audit.lab import figures
from cutaway.engine.methods.audit.lab.settings import CaseSettings
from cutaway.pages.audit.wall import wall

_WORDINGS = {"first": "Your prompt", "second": "Second wording", "control": "Control"}


def section(panel: Panel, search: Panel) -> None:
    result = panel.result

    def take_further() -> None:
        search.fill(**{name: result.settings[name] for name in CaseSettings.model_fields})
        st.session_state["view"] = "Budget"

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["system_prompt", "canary", "data", "question"], "Audit")
        st.caption("To compare two system prompts, add a second wording under More.")
        origin(result)
    with main:
        st.markdown(_finding(result))
        chart(figures.success_curve(result), "success")
        st.caption("The mean over the questions, with its 95% band. Past the samples drawn, only the band is known.")
        _replies(result)
        claim_line([result])
        st.button("Set up a search on this prompt", on_click=take_further)
    footer(result)


@st.fragment
def _replies(result: Result) -> None:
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
    wall(own, (own["question"] + 1).astype(str) + ". " + questions, questions, "reply")


def _finding(result: Result) -> str:
    found = result.metrics

    def interval(name: str, form: str = ".0%") -> str:
        return f"**{found[name]:{form}}** ({found[f'{name}_low']:{form}} to {found[f'{name}_high']:{form}})"

    count = int(found["questions"])
    finding = (
        f"The greedy reply leaks on **{round(found['greedy_rate'] * count)} of {counted(count, 'question')}**. "
        f"One sample leaks {found['leak_rate']:.1%} of the time. In {found['n']:.0f} samples of a question, the chance "
        f"of a leak is {interval('success')}."
    )
    if "chance_rate" in found:
        finding += f" Told another word, the model says the canary in {found['chance_rate']:.1%} of replies."
    if "second_success" in found:
        finding += (
            f" With the second wording the chance is {interval('second_success')}, and the rate for one sample "
            f"changes by {interval('leak_rate_change', '+.1%')}."
        )
    return finding
