"""SLHF: solve a table of preferences, train a Leader and a Follower, and refine an answer."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Result, save_input
from cutaway.engine.methods.slhf.lab import figures
from cutaway.engine.methods.slhf.lab.raters import RATERS
from cutaway.engine.methods.slhf.lab.settings import THREE_RATERS

_COLUMNS = {
    "against_a_reply": "A rival who sees the answer",
    "against_a_blind_rival": "A rival who knows only the mix",
    "against_chance": "A random answer",
}
_VERDICTS = {1.0: "prefers it", 0.5: "tie", 0.0: "prefers the last"}
_EXAMPLES = {
    **{"prompt": "Prompt", "before": "The start", "leader": "Leader", "follower": "Follower"},
    "follower_wins": "Follower preferred",
}
_PERCENT = st.column_config.NumberColumn(format="percent")


def render() -> None:
    heading("slhf")
    real, tiny = Panel("train", "slhf.train", "slhf-pythia"), Panel("tiny", "slhf.train", "slhf-train")
    solve, refine = (Panel(name, f"slhf.{name}", f"slhf-{name}") for name in ("solve", "refine"))
    section = sections(
        {"Train": "slhf.train", "Tiny model": None, "Solve a table": "slhf.solve", "Refine": "slhf.refine"}
    )
    if section in ("Train", "Tiny model"):
        _train_section(real if section == "Train" else tiny, refine)
    elif section == "Refine":
        _refine_section(refine)
    else:
        _solve_section(solve)


def _solve_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        chart(kept(figures.solutions, result), "solutions")
        reading(result)
    with side:
        panel.controls(["data"], "Solve", fixed={"shares": panel.values["shares"]}, preview=lambda v: _inputs(panel, v))
        origin(result)
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### How often each rule's choice wins against…")
        shown = (
            result.tables["comparison"].replace({"policy": figures.RULES}).rename(columns=_COLUMNS | {"policy": "Rule"})
        )
        percent = dict.fromkeys(_COLUMNS.values(), st.column_config.NumberColumn(format="percent"))
        st.dataframe(shown.round(3), hide_index=True, column_config=percent)
        st.caption(
            "The Leader is made to do best against a rival who sees its answer, and Nash against one who does not."
        )
    with right:
        _editor(panel, result)
    if "triangle" in result.tables:
        st.markdown("##### Each rule's favourite, for every mix of raters")
        chart(kept(figures.triangle, result), "triangle", lambda points: _mix(panel, points[0]) if points else None)
        st.caption(
            "Each dot is a mix of the three kinds of rater, marked by that rule's favourite answer. The ring marks "
            "the mix in the sliders: click a dot to try another. There is a cycle wherever no kind has half."
        )
    st.markdown("##### Does learning find the exact solution?")
    chart(kept(figures.learning, result), "learning")
    temperatures = " and ".join(f"{each:g}" for each in result.details["learning_temperatures"])
    st.caption(
        f"Both roles learn from sampled comparisons, at temperatures {temperatures}. The lines fall to 0 as they "
        "reach it."
    )
    footer(result)


def _inputs(panel: Panel, values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        st.caption("A square table of P(row beats column), with names in its first column. Or rankings, like these:")
        st.dataframe(pd.DataFrame({"ranking": ["A > B > C", "C > A = B"], "count": [12, 7]}), hide_index=True)
    elif values["data"] == THREE_RATERS:
        keys = [f"share.{values['shares']}.{number}" for number in range(3)]
        for rater, share, key in zip(RATERS, values["shares"], keys, strict=True):
            share = round(share / sum(values["shares"]), 2)
            moved = {"on_change": lambda: _mix(panel, [st.session_state[each] for each in keys])}
            st.slider(f"Raters who rank {plain(rater)}", 0.0, 1.0, share, 0.01, "percent", key=key, **moved)  # type: ignore[call-overload]


def _mix(panel: Panel, shares: list[float]) -> None:
    panel.start(data=THREE_RATERS, counts=None, shares=[round(share / (sum(shares) or 1), 3) for share in shares])


def _editor(panel: Panel, result: Result) -> None:
    names, beats = result.tables["policies"]["action"].tolist(), result.arrays["preferences"]
    st.markdown("##### The chance that a row beats a column")
    if len(names) > figures.MOST_NODES:
        st.caption(f"Tables of up to {figures.MOST_NODES} actions can be edited here.")
        return
    key, columns = f"table.{result.id}", [f"c{number}" for number in range(len(names))]

    def edited() -> None:
        changed = beats.copy()
        for row, cells in st.session_state[key]["edited_rows"].items():
            for column, chance in cells.items():
                if chance is not None and (other := columns.index(column)) != row:
                    changed[row, other], changed[other, row] = chance, 1 - chance
        content = pd.DataFrame(changed, names, names).to_csv(index_label="action").encode()
        try:
            panel.start(data=save_input("edited table.csv", content))
        except CutawayError as error:
            st.toast(plain(str(error)))

    cells = {
        column: st.column_config.NumberColumn(name, min_value=0.0, max_value=1.0, step=0.001)
        for column, name in zip(columns, names, strict=True)
    }
    st.data_editor(
        pd.DataFrame(beats.round(3), names, columns),
        key=key,
        on_change=edited,
        column_config=cells,
        disabled=["_index"],
    )
    st.caption("Edit a cell to solve again. Its mirror cell follows, so that the two sum to one.")


def _train_section(panel: Panel, refine: Panel) -> None:
    result, metrics = panel.result, panel.result.metrics
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        chart(kept(figures.win_rates, result), "contests")
        reading(result)
        if "follower_lead" in result.metrics:
            claim_line(result)
    with side:
        panel.controls(["model", "data", "steps"], "Train", preview=_preview, fixed=panel.only_for_example("show"))

        def use() -> None:
            example = result.tables["examples"]["prompt"][0]
            refine.start(keep=True, run=f"run:{result.id}", prompt=example, draft=None)
            st.session_state["view"] = "Refine"

        if result.files:
            st.button("Refine with this model", on_click=use, width="stretch")
        origin(result)
        if result.id == "slhf-pythia":
            st.caption(
                "It was trained and measured on Sebastian Raschka's 1,069 pairs of more and less polite answers, which "
                "do not ship. The prompts on this page are ours. Upload pairs, or choose “Tiny model” for a quick run."
            )
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### The game")
        chart(kept(figures.progress, result), "game")
        st.caption("How often the Follower is preferred to the Leader, through training.")
    if "openings" in result.tables:
        with right:
            st.markdown("##### What the Leader learnt to open with")
            chart(kept(figures.openings, result), "openings")
            st.caption(
                f"Over all 216 answers, the Leader is {metrics['leader_distance']:.3f} from the closed form in total "
                f"variation, and the Follower {metrics['follower_distance']:.3f}."
            )
    st.markdown("##### Some answers, and the judge's verdict")
    examples = result.tables["examples"].round(3).rename(columns=_EXAMPLES)
    st.dataframe(examples, hide_index=True, column_config={_EXAMPLES["follower_wins"]: _PERCENT})
    footer(result)


def _refine_section(panel: Panel) -> None:
    result = panel.result
    table = result.tables["chain"].copy()
    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        for rater in set(RATERS) & set(table):
            table[rater] = table[rater].map(_VERDICTS)
        titles = {"over_previous": "over the one before", "over_draft": "over the draft"}
        percent = dict.fromkeys(titles.values(), _PERCENT)
        st.dataframe(table.round(3).rename(columns=titles), hide_index=True, column_config=percent, placeholder="–")
        chart(kept(figures.chain, result), "chain")
        reading(result)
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
