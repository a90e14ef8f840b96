"""Spectrum Tuning: a task's true distribution over what the base, instruct and tuned models give."""

from typing import Any

import pandas as pd
import streamlit as st

from cutaway.app.state.links import linked_choice
from cutaway.app.widgets.charts import chart, kept
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.spectrum.lab import figures
from cutaway.engine.methods.spectrum.lab.tour import TEMPERATURES

_COLUMNS = {
    "js": ("JS divergence", "%.3f", "From the target, in nats, given the description alone. Lower is better."),
    "tempered_js": ("At its best temperature", "%.3f", "JS divergence, at a temperature fitted on other tasks."),
    "option_mass": ("Opens with an option", "percent", "The chance of that. If it is small, the JS means little."),
    "valid_mass": ("Is a valid output", "percent", "The chance of a valid option with nothing after it."),
    "yield": ("Distinct valid outputs", "%.1f", "Distinct valid outputs among a task's samples."),
    "loss_from_examples": ("Loss from examples", "%.2f", "Nats per output, given earlier outputs and no description."),
}


def render() -> None:
    heading("spectrum")
    real, tiny = Panel("tune", "spectrum.tune", "spectrum-smollm"), Panel("tiny", "spectrum.tune", "spectrum-urns")
    measure = Panel("measure", "spectrum.evaluate", "spectrum-own")
    section = sections({"Tune a model": "spectrum.tune", "Tiny model": None, "Measure": "spectrum.evaluate"})
    panel = {"Tune a model": real, "Tiny model": tiny, "Measure": measure}[section]
    result = panel.result

    def use() -> None:
        measure.fill(model=f"run:{result.id}")
        st.session_state["view"] = "Measure"

    side, main = st.columns([1, 2.8], gap="medium")
    with main:
        finding(result)
        _task(result, panel.key)
    with side:
        if panel is measure:
            panel.controls(["model", "instruct", "data", "description", "outputs"], "Measure", preview=_preview)
        else:
            first = ["model", "instruct", "data", "steps"] if panel is real else ["data", "steps", "seed"]
            panel.controls(first, "Tune", preview=_preview)
            if result.files:
                st.button("Measure this model on other tasks", on_click=use, width="stretch")
        origin(result)
    _overall(result)
    footer(result)


@st.fragment
def _task(result: Result, name: str) -> None:
    tasks, histograms = result.tables["tasks"].query("held_out"), result.tables["histograms"]
    left, right = st.columns([2, 1], vertical_alignment="bottom", gap="medium")
    with left:
        look = {"format_func": lambda number: tasks["description"][number], "key": f"task.{result.id}"}
        task = linked_choice(st.selectbox, "Task", tasks["task"].tolist(), 0, name=f"{name}_task", **look)
    own, examples, described = histograms[histograms["task"] == task], 0, True
    counts = sorted(own["examples"].unique().tolist())
    if len(counts) > 1:
        with right:
            label, key = "Examples in the context", f"examples.{result.id}.{len(counts)}"
            examples = linked_choice(st.select_slider, label, counts, 0, name=f"{name}_examples", key=key)
    if examples:
        modes = ["With the description", "Examples alone"]
        look = {"label_visibility": "collapsed", "key": f"context.{result.id}"}
        described = linked_choice(st.pills, "Context", modes, modes[0], name=f"{name}_context", **look) == modes[0]
        st.caption(plain("Examples: " + ", ".join(tasks["examples"][task].split("\n")[:examples])))
    if tasks["input"][task]:
        st.caption(plain(f"Input: {tasks['input'][task]}"))
    if ((own["examples"] == examples) & (own["described"] == described)).any():
        chart(kept(figures.histogram, result, task, examples, described), "histogram")
        reading(result)
    else:
        st.info("The description and these examples do not fit the model's context. Choose fewer examples.")

    samples = result.tables["samples"].query("task == @task")
    if samples.empty:
        st.caption(f"Samples and examples were drawn for the first {counted(result.settings['shown'], 'task')}.")
        return
    for column, role in zip(st.columns(3), result.details["roles"], strict=False):
        kinds = samples[samples["model"] == role]["kind"]
        with column:
            st.markdown(
                f"**{figures.ROLES[role][0]}**: {(kinds != 'invalid').sum()} of {len(kinds)} free samples are one "
                "of the options, "
                f"{(kinds == 'new').sum()} distinct"
            )
            chart(kept(figures.sample_grid, result, role, task), f"wall-{role}")
    st.caption(
        f"Samples at temperature 1, given the description. The task has {tasks['valid_outputs'][task]} valid outputs. "
        "Point at a square to read it."
    )
    if (samples["kind"] == "invalid").all():
        st.caption(
            "No sample is a bare valid output: small untuned models write on instead. The bars share out what little "
            "chance the options get. Examples in the context, or tuning, teach the format."
        )


def _overall(result: Result) -> None:
    metrics, details = result.metrics, result.details
    count = int(result.tables["tasks"]["held_out"].sum())
    st.markdown(
        f"##### Over {count} {details['held_out_means'].replace('fresh urns', 'new urns of coloured balls')}"
        if count > 1
        else "##### On this task"
    )
    rows = [
        {"": f"{figures.ROLES[role][0]}: {details['names'][role]}"}
        | {name: metrics.get(name if role == details["main"] else f"{role}_{name}") for name in _COLUMNS}
        for role in details["roles"]
    ]
    rows.append({"": "Uniform guess among the options", "js": metrics["uniform_js"]})
    if "ideal_loss_from_examples" in metrics:
        rows.append({"": "Best possible", "loss_from_examples": metrics["ideal_loss_from_examples"]})
    columns = {
        name: st.column_config.NumberColumn(title, format=style, help=meaning)
        for name, (title, style, meaning) in _COLUMNS.items()
    }
    st.dataframe(pd.DataFrame(rows).dropna(axis=1, how="all"), hide_index=True, column_config=columns, placeholder="–")
    if result.settings["model"] is None:
        st.caption(
            "The tiny base model learnt only the format, and the tiny instruct model was taught to give one answer. "
            "They show the mechanism, and are no evidence about real instruction tuning."
        )
    elif "tuned" in details["roles"] and "js_minus_instruct" in metrics:
        claim_line(result)
        if metrics["uniform_js"] < min(metrics["js"], metrics["instruct_js"]):
            st.markdown(f"A uniform guess among the options does better than either, at {metrics['uniform_js']:.3f}.")
        if (mass := metrics.get("instruct_option_mass", metrics["instruct_valid_mass"])) < 0.1:
            st.markdown(f"The instruct model puts {mass:.1%} of its probability on the options, so its score is rough.")
    left, right = st.columns(2, gap="medium")
    with left:
        st.markdown("##### Learning from examples alone")
        chart(kept(figures.steerability, result), "steerability")
        st.caption(
            "How well each model predicts the next output from earlier ones, with no description. Lower is better."
        )
    with right:
        st.markdown("##### Does a higher temperature do as well?")
        chart(kept(figures.sweep, result), "sweep")
        say(TEMPERATURES, "reading")


def _preview(values: dict[str, Any]) -> None:
    if values["data"] == NOT_CHOSEN:
        example = {"question": ["Tea or coffee?"], "options": ["tea | coffee"], "distribution": ["0.4 | 0.6"]}
        st.dataframe(pd.DataFrame(example), hide_index=True)
        st.caption("Or observed outputs, in the columns task, description, input and output.")
    elif values["model"] is not None and "steps" in values:
        st.caption("On a CPU, a pretrained model takes several minutes. The tiny model takes one or two.")
        if values["dtype"] == "bfloat16":
            st.caption("bfloat16 is slow on older CPUs. There, set the number format under More to auto.")
