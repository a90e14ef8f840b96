"""A language model as Leader and Follower: its training, and a chain of its refinements."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import claim_line, footer, origin
from cutaway.engine.methods.slhf.lab import figures
from cutaway.engine.methods.slhf.panel import RATERS

_VERDICTS = {1.0: "prefers it", 0.5: "tie", 0.0: "prefers the last"}
_EXAMPLES = {
    **{"prompt": "Prompt", "before": "The start", "leader": "Leader", "follower": "Follower"},
    "follower_wins": "Follower preferred",
}
_PERCENT = st.column_config.NumberColumn(format="percent")


def train_section(panel: Panel, refine: Panel) -> None:
    result, metrics = panel.result, panel.result.metrics
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        best = metrics.get("best_follower_over_leader")
        st.markdown(
            f"The Follower is preferred to its Leader **{metrics['follower_over_leader']:.1%}** of the time. "
            f"Asked the same before the game, the model manages {metrics['untrained_over_leader']:.1%}."
            + (f" No reply could pass {best:.1%}." if best else "")
        )
        chart(kept(figures.contests, result), "contests")
        st.caption(
            f"{result.details['trials']:,} fresh answers in each contest. The start is the model before the game."
        )
        claim_line([result])
    with side:
        panel.controls(["model", "data", "steps"], "Train", preview=_preview)

        def use() -> None:
            example = result.tables["examples"]["prompt"][0]
            refine.start(keep=True, run=f"run:{result.id}", prompt=example, draft=None)
            st.session_state["view"] = "Refine"

        st.button("Refine with this model", on_click=use, width="stretch")
        origin(result)
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### The game")
        chart(kept(figures.progress, result), "game")
    if "openings" in result.tables:
        with right:
            st.markdown("##### What the Leader learnt to open with")
            chart(kept(figures.openings, result), "openings")
            st.caption(
                f"Over all 216 answers, the Leader is {metrics['leader_distance']:.3f} from the closed form in total "
                f"variation, and the Follower {metrics['follower_distance']:.3f}."
            )
    st.markdown("##### The first answers that were judged")
    examples = result.tables["examples"].round(3).rename(columns=_EXAMPLES)
    st.dataframe(examples, hide_index=True, column_config={_EXAMPLES["follower_wins"]: _PERCENT})
    footer(result)


def refine_section(panel: Panel) -> None:
    result = panel.result
    table = result.tables["chain"].copy()
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        if "over_previous" in table:
            better, last = int((table["over_previous"] > 0.5).sum()), result.metrics["last_over_draft"]
            st.markdown(
                f"**{better} of {len(table) - 1}** answers beat the one before. "
                f"The last is preferred to the first draft {last:.0%} of the time."
            )
        for rater in set(RATERS) & set(table):
            table[rater] = table[rater].map(_VERDICTS)
        titles = {"over_previous": "over the one before", "over_draft": "over the draft"}
        percent = dict.fromkeys(titles.values(), _PERCENT)
        st.dataframe(table.round(3).rename(columns=titles), hide_index=True, column_config=percent, placeholder="–")
        chart(kept(figures.chain, result), "chain")
        st.caption("On a cycle, each answer can beat the last while the chain comes round to where it began.")
    with side:
        panel.controls(["run", "prompt", "draft", "drafter"], "Refine")
        longer = result.settings | {"rounds": result.settings["rounds"] + 1}
        st.button("One more round", on_click=panel.start, kwargs=longer, disabled=bool(panel.job), width="stretch")
        origin(result)
    footer(result)


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        example = {"prompt": ["Is it open?"], "chosen": ["Yes, until six."], "rejected": ["Look it up."]}
        st.dataframe(pd.DataFrame(example), hide_index=True)
    elif values["data"] is None and values["judge"] is None:
        st.caption("With no pairs, three kinds of rater judge three-word answers by style, in a circle.")
