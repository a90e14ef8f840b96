"""Sweeps: a grid over any experiment's settings, and the spread of what comes out."""

import math
from contextlib import suppress
from typing import Any

import streamlit as st

from cutaway.app.state import links
from cutaway.app.state.opening import go_to
from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.exports import export_tab
from cutaway.app.widgets.form import settings_form
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import origin, tables_tab
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import (
    RECORDED_SWEEP,
    Experiment,
    HostOnly,
    Job,
    Result,
    check_values,
    choices_of,
    count_points,
    describe,
    find_sweepable,
    marker,
    plain_type,
    read_run,
    read_values,
    runs_within,
    sweepable,
    usual_x,
    write_values,
)


def render() -> None:
    panel = Panel("run", "sweep", RECORDED_SWEEP)
    st.subheader(panel.experiment.summary, anchor=False)
    st.caption("Run any experiment over a grid of settings and seeds. Points that you have run before are reused.")
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        _controls(panel)
    with main:
        if panel.job:
            _under_way(panel.job)
            return
        view = _picture(panel.result)
        origin(panel.result)
    tables, export = st.tabs(["Tables", "Export"], key="footer", on_change="rerun")
    if tables.open:
        with tables:
            tables_tab(panel.result)
    if export.open:
        with export:
            export_tab(panel.result, {}, **view)


def _controls(panel: Panel) -> None:
    draft, names, key = panel.values, sweepable(), f"sweep.{panel.edition}"
    st.session_state.setdefault(f"{key}.experiment", draft["experiment"] if draft["experiment"] in names else names[0])
    experiment = find_sweepable(st.selectbox("Experiment", names, key=f"{key}.experiment"))
    st.caption(plain(experiment.summary))
    fields, key = experiment.settings.model_fields, f"{key}.{experiment.name}"
    if draft["experiment"] != experiment.name:
        draft |= {"grid": {"seed": [0, 1, 2]} if "seed" in fields else {}, "fixed": {}}
    own = [name for name, info in fields.items() if not marker(info, HostOnly)]
    st.session_state.setdefault(f"{key}.axes", [name for name in draft["grid"] if name in own])
    axes = st.multiselect("Settings to vary", own, key=f"{key}.axes", wrap=True)
    texts = {name: _values_box(experiment, name, draft["grid"].get(name), key) for name in axes}

    defaults = {name: describe(info.default) for name, info in fields.items()}
    hidden = [name for name in fields if name in axes or name not in own]
    values = defaults | draft["fixed"]
    values |= settings_form(experiment, f"{key}.fixed", values, [], hidden, more="Its other settings")
    fixed = {name: values[name] for name in fields if name not in axes and values[name] != defaults[name]}
    grid, label, problem = draft["grid"], "Run the sweep", None
    try:
        grid = {name: read_values(experiment, name, text) for name, text in texts.items()}
        label = f"Run {counted(count_points(experiment, grid, fixed), 'point')}"
        check_values(experiment, grid, fixed)
    except CutawayError as error:
        problem = str(error)
    plan = {"experiment": experiment.name, "grid": grid, "fixed": fixed}
    panel.controls([], label, fixed=plan, more="Workers", problem=problem)


def _values_box(experiment: Experiment, name: str, values: list[Any] | None, key: str) -> str:
    info = experiment.settings.model_fields[name]
    usual = list(choices_of(info)) or ([False, True] if plain_type(info) is bool else [describe(info.default)])
    st.session_state.setdefault(f"{key}.{name}", write_values(values or usual))
    about = f"{info.description} Separate values with commas. 0..4 counts from 0 to 4."
    return st.text_input(f"Values of {name.replace('_', ' ')}", key=f"{key}.{name}", help=about)


@st.fragment(run_every=1)
def _under_way(job: Job) -> None:
    finished, total = 0, math.prod(map(len, job.settings["grid"].values()))
    with suppress(CutawayError, KeyError):  # there is no preview yet, or a newer one has replaced it
        so_far = read_run(job.folder / job.progress()["preview"])
        finished = int(so_far.metrics["done"] + so_far.metrics["reused"])
        chart(so_far.figure(), "running")
    st.caption(f"{finished:,} of {counted(total, 'point')} finished. They are kept if you cancel.")


def _picture(result: Result) -> dict[str, Any]:
    """Returns the view, as `Result.figure` takes it."""
    axes, metrics = result.details["axes"], result.details["metrics"]
    settings = [axis for axis in axes if axis != "seed"]
    left, middle, right = st.columns([2, 1.3, 1.5], vertical_alignment="bottom")
    linked = [name for name in st.query_params.get("show", "").split(",") if name in metrics]
    shown = left.multiselect("Show", metrics, linked or result.details["headline"], key=f"show.{result.id}")
    links.remember("show", None if shown in ([], result.details["headline"]) else ",".join(shown))
    across = [*(settings or axes), *metrics]
    x = links.linked_choice(middle.selectbox, "Against", across, usual_x(result), name="x", key=f"x.{result.id}")
    along = None
    if x in metrics and len(settings) > 1:
        options: dict[str, Any] = {"name": "along", "key": f"along.{result.id}"}
        along = links.linked_choice(middle.selectbox, "Each line follows", settings, settings[0], **options)
    sides = ["across", "up"]
    start = [side for side in sides if side in st.query_params.get("log", "").split(",")]
    naming: dict[str, Any] = {"format_func": {"across": "x", "up": "y"}.get, "key": f"log.{result.id}"}
    logs = right.pills("Logarithmic axes", sides, selection_mode="multi", default=start, **naming)
    links.remember("log", ",".join(logs) or None)
    view = {"metrics": shown, "x": x, "along": along, "log_x": "across" in logs, "log_y": "up" in logs}

    def pick(runs: list[str]) -> None:
        st.session_state["sweep.picked"] = next(iter(runs), None)

    chart(result.figure(**view), "sweep", pick)
    held, counts = runs_within(result), result.metrics
    st.caption(
        f"{plain(result.settings['experiment'])} at {counted(int(counts['points']), 'point')}. Diamonds are means over "
        "the seeds, with their 95% interval. Each dot is one run" + (": click it to open it." if held else ".")
    )
    if (picked := st.session_state.pop("sweep.picked", None)) in held:
        go_to("history", runs=picked)
    return view
