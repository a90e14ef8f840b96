"""CaPPO: train it beside PPO, or measure what any checkpoint keeps of another."""

from dataclasses import replace
from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import VERDICT_COLOURS, finding, footer, heading, origin, reading, say, sections
from cutaway.engine.lab import Result, judge_runs
from cutaway.engine.methods.cappo.lab import figures
from cutaway.engine.methods.cappo.lab.settings import METHOD
from cutaway.engine.methods.cappo.lab.tour import TRACKED, trade_off

_COLUMNS = {
    **{
        "srr": "answers kept",
        "win_rate": "wins",
        "examiner_win_rate": "wins by a second judge",
        "reward": "reward",
    },
    **{"valid": "valid", "entropy": "entropy", "kl": "KL", "distinct_answers": "distinct answers"},
    **{"distinct_2": "distinct pairs", "self_bleu": "self-BLEU", "repetition": "repetition", "tokens": "tokens"},
}


def render() -> None:
    heading("cappo")
    real, tiny = Panel("train", "cappo.train", "cappo-pythia"), Panel("tiny", "cappo.train", "cappo-train")
    compare = Panel("compare", "cappo.compare", "cappo-compare")
    section = sections({"Train": "cappo.train", "Tiny model": None, "Two checkpoints": "cappo.compare"})
    if section == "Two checkpoints":
        _compare_section(compare)
    else:
        _train_section(tiny if section == "Tiny model" else real, compare)


def _train_section(panel: Panel, compare: Panel) -> None:
    result = panel.result
    temperatures = list(result.tables["policies"]["temperature"].unique())
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["model", "data", "floor"], "Train", preview=_preview, fixed=panel.only_for_example("show"))

        def measure() -> None:
            names = {"base": f"run:{result.id}/start", "model": f"run:{result.id}", "data": result.settings["data"]}
            compare.start(keep=True, **names, max_tokens=result.details["max_tokens"])
            st.session_state["view"] = "Two checkpoints"

        if result.files:
            st.button("See which answers CaPPO lost", on_click=measure, width="stretch")
        origin(result)
        if result.id == "cappo-pythia":
            st.caption(
                "It was trained and measured on Sebastian Raschka's 1,069 pairs of more and less polite answers, which "
                "do not ship. The prompts on this page are ours. Upload pairs, or choose “Tiny model” for a quick run."
            )
    with main:
        headline = st.container()
        picture, temperature = st.container(), temperatures[0]
        if len(temperatures) > 1:
            temperature = linked_choice(
                st.pills, "Decoding temperature", sorted(temperatures), temperature, name="temperature"
            )
        with picture:
            chart(kept(figures.frontier, result, "srr", temperature), "frontier")
            reading(result)
        with headline:
            say(trade_off(result, temperature))
    _claims(result)
    st.markdown("##### Which answers are lost")
    chart(kept(figures.tracked_answers, result), "walls")
    say(TRACKED, "reading")
    chart(kept(figures.curves, result), "curves")
    st.caption(
        "Each panel follows one measure through training. CaPPO raises its entropy bonus when answers grow alike."
    )
    left, right = st.columns([1.3, 1], gap="medium")
    with left:
        st.markdown("##### Reward against diversity")
        measures = list(figures.MEASURES)[1:]
        shown = linked_choice(st.pills, "Measure", measures, "entropy", name="measure", format_func=_COLUMNS.get)
        chart(kept(figures.frontier, result, shown, temperature, "reward", 330), "diversity")
        st.caption("The same models as above, by their mean reward and one measure of how varied their answers are.")
    with right:
        st.markdown("##### Answers kept, at any threshold")
        chart(kept(figures.retention, result), "retention")
        st.caption("A curve is the share of answers above each threshold. The dashed line is the threshold in use.")
    policies = result.tables["policies"]
    _measures(policies[policies["temperature"] == temperature].set_index("title"))
    st.markdown("##### What each says")
    st.dataframe(result.tables["examples"], hide_index=True)
    footer(result)


def _claims(result: Result) -> None:
    """One run has one seed, so its intervals are over answers. The scorecard's are over seeds."""
    if "paper_srr_gain" not in result.metrics:
        return
    keeps = replace(METHOD.claim, difference="paper_srr_gain")
    wins = replace(keeps, metric="cappo_paper_win_rate", baseline="ppo_win_rate", difference="paper_win_gain")
    for claim, sentence in ((keeps, keeps.sentence), (wins, "CaPPO also wins more often than PPO.")):
        judged = judge_runs(claim, [result])
        value, low, high = judged.difference
        where = "in this example" if result.recorded else "on this data"
        st.markdown(f":{VERDICT_COLOURS[judged.verdict]}-badge[{judged.verdict} {where}] {sentence}")
        st.caption(
            f"The paper's form against plain PPO: {judged.measured:.3f} against {judged.baseline:.3f}, a difference "
            f"of {value:+.3f} (95% interval over answers, {low:+.3f} to {high:+.3f})."
        )


def _compare_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        chart(kept(figures.likelihoods, result), "likelihoods")
        reading(result)
    with side:
        panel.controls(["base", "model", "data"], "Compare")
        origin(result)
    _measures(result.tables["policies"].set_index("policy"))
    left, right = st.columns([1.3, 1], gap="medium")
    with left:
        st.markdown("##### The answers that fell furthest")
        support = result.tables["support"]
        furthest = support.loc[(support["after"] - support["before"]).nsmallest(50).index]
        st.dataframe(furthest[["prompt", "answer", "before", "after"]].round(2), hide_index=True, height=300)
    with right:
        st.markdown("##### Answers kept, at any threshold")
        chart(kept(figures.retention, result), "retention")
        st.caption("A curve is the share of answers above each threshold. The dashed line is the threshold in use.")
    footer(result)


def _measures(table: pd.DataFrame) -> None:
    formats = {name: st.column_config.NumberColumn(title, format="%.3f") for name, title in _COLUMNS.items()}
    shown = table[[name for name in _COLUMNS if name in table]].rename_axis("policy")
    st.dataframe(shown, column_config=formats, height="content")


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        example = {"prompt": ["Is it open?"], "chosen": ["Yes, until six."], "rejected": ["Look it up."]}
        st.dataframe(pd.DataFrame(example), hide_index=True)
    elif values["data"] is None and values["model"] is None:
        st.caption("With no pairs, a tiny model writes six-word reviews, and praise is rewarded.")
