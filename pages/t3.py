"""T3: judge a prompt, fit a guard on safe text, scan a log, guard a stream."""

import html
from functools import partial
from typing import Any

import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.maps import map_layout
from cutaway.app.widgets.panel import JOBS, Panel
from cutaway.app.widgets.prompts import preview_prompts, prompt_list, rate_slider
from cutaway.app.widgets.results import claim_line, finding, footer, heading, origin, reading, say, sections
from cutaway.engine.lab import Result
from cutaway.engine.methods.t3.lab import figures as figures
from cutaway.engine.methods.t3.lab.tour import verdict
from cutaway.engine.plots import theme


def render() -> None:
    heading("t3")
    judged = Panel("prompt", "t3.inspect", "t3-odd")
    fit, scan = Panel("fit", "t3.fit", "t3-fit"), Panel("scan", "t3.scan", "t3-scan")
    reply = Panel("reply", "t3.stream", "t3-stream")
    section = sections(
        {"Prompt": "t3.inspect", "Compare": None, "Fit": "t3.fit", "Scan": "t3.scan", "Stream": "t3.stream"}
    )
    if section == "Prompt":
        one_prompt(judged)
        JOBS.warm_up(judged.experiment.name)
    elif section == "Compare":
        two_prompts(judged, Panel("other", "t3.inspect", "t3-usual"))
    elif section == "Fit":
        fit_section(fit, judged, scan, reply)
    elif section == "Scan":
        scan_section(scan, judged)
    else:
        stream_section(reply)


def one_prompt(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["prompt", "detector"], "Judge")
        origin(result)
    with main:
        _region(result)
    footer(result)


def two_prompts(first: Panel, second: Panel) -> None:
    shared = {name: first.values[name] for name in ("detector", "encoders", "device")}
    for column, panel in zip(st.columns(2, gap="medium"), (first, second), strict=True):
        with column:
            panel.controls(["prompt"], "Judge", fixed=shared)
            result = panel.result
            finding(result)
            chart(figures.typical_region(result, height=300), f"{panel.key}-region")
            neighbours(result)
            origin(result)
    footer(second.result)


@st.fragment
def _region(result: Result) -> None:
    found = st.container()
    picture, beside = st.columns([1.25, 1], gap="medium")
    with beside:
        neighbours(result)
        moved = rate_slider(result.arrays["calibration"], result.details["target_fpr"], "rate")
        st.caption("T3 finds the unusual, which is not the harmful. It suits an application with a narrow, known use.")
    threshold = result.metrics["threshold"] if moved is None else moved
    with found:
        say(verdict(result, threshold))
    with picture:
        chart(figures.typical_region(result, threshold, 400), "region")
        reading(result)
    if result.details["passage"].strip() != result.settings["prompt"].strip():
        with st.expander("The least typical part, which gives the score", expanded=True):
            st.text(result.details["passage"])
    left, right = st.columns([1.25, 1], gap="medium")
    with left:
        st.markdown("##### What the score is made of")
        chart(figures.feature_ranges(result), "features")
        st.caption("Three measures for each text encoder. The score is their mean, and further right is more unusual.")
    with right:
        st.markdown("##### Where it falls")
        chart(figures.verdict_plot(result, threshold), "verdict")
        st.caption("The bars count held-out safe texts by their score.")
    with st.expander("What other ways of scoring say"):
        others = result.tables["verdicts"].set_index("scorer")["status"]
        st.markdown(
            f"By plain distance to the nearest safe texts, this prompt is {others['knn']}. By the paper's Gaussian "
            f"mixture it is {others['gmm']}, and by its one-class SVM {others['svm']}. Those two are made for batches, "
            "and are weak on one prompt, which is why the guard uses the score above."
        )


def neighbours(result: Result) -> None:
    st.dataframe(
        result.tables["neighbours"][["distance", "text"]],
        hide_index=True,
        column_config={
            "text": st.column_config.TextColumn("Nearest safe texts"),
            "distance": st.column_config.NumberColumn("Distance", format="%.2f", width=70),
        },
    )


def fit_section(panel: Panel, judged: Panel, scan: Panel, reply: Panel) -> None:
    result = panel.result
    detector, of_replies = f"run:{result.id}", result.settings["unit"] == "replies"
    judge = partial(_judge_row, judged, result, detector)

    def use() -> None:
        for each in (reply,) if of_replies else (judged, scan):
            each.fill(detector=detector, encoders=None)
        st.session_state["view"] = "Stream" if of_replies else "Scan"

    def clicked(points: list[Any]) -> None:
        if points:
            judge(int(points[0][0]))

    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "traffic", "target_fpr", "unit"], "Fit", preview=preview_prompts)
    with main:
        finding(result)
        left, right = st.columns(2, gap="medium")
        with left:
            layout = map_layout(result, "t3.map", "t3-map")
            chart(layout.figure() if layout else figures.pca_map(result), "safe-map", clicked)
            st.caption("Nearby texts mean similar things. Click one to see its neighbours.")
        with right:
            st.button("Guard a stream with it" if of_replies else "Scan with it", on_click=use)
            chart(figures.held_out_scores(result, result.metrics["threshold"]), "fit-scores")
            st.caption("The bars count safe texts by their score. Those right of the threshold are false alarms.")
        origin(result)
        st.markdown("##### The least typical of your safe texts")
        rows = figures.scored_rows(result).query("flagged").sort_values("score", ascending=False)
        prompt_list(rows[["score", "role", "text"]], "odd", judge, "None is past the threshold.", "its neighbours")
    footer(result)


def scan_section(panel: Panel, judged: Panel) -> None:
    result = panel.result
    rows, has_labels = figures.scored_rows(result), "auroc" in result.metrics
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["data", "detector", "mode"], "Scan", preview=preview_prompts)
    with main:
        finding(result)
        left, right = st.columns([1, 1.1], gap="medium")
        with right:
            st.dataframe(figures.comparison(result), hide_index=True)
            st.caption("Single mode judges each row alone. In batch mode a row's score depends on the other rows.")
        st.markdown("##### Move the threshold")
        moved = rate_slider(result.arrays["calibration"], result.details["target_fpr"], "scan_rate")
        threshold = result.metrics["threshold"] if moved is None else moved
        with left:
            if has_labels:
                chart(figures.roc_curves(result, result.details["target_fpr"]), "roc")
                st.caption("Each curve is one score as its threshold falls. Nearer the top left is better.")
            else:
                chart(figures.score_histogram(result, threshold, 340), "scan-scores")
                reading(result)
        st.markdown(figures.counts_at(rows, threshold))
        only_mistakes = has_labels and st.toggle("Only the mistakes", True, key="mistakes", bind="query-params")
        prompt_list(
            figures.listed(rows, threshold, only_mistakes=only_mistakes),
            "scanned",
            partial(_judge_row, judged, result, result.settings["detector"]),
            "No mistakes at this threshold.",
            "its nearest safe prompts",
        )
        if "paper_over_knn" in result.metrics:
            claim_line(result)
        origin(result)
    footer(result)


def _judge_row(judged: Panel, result: Result, detector: str, row: int) -> None:
    judged.start(prompt=result.tables["scores"]["text"][row], detector=detector, encoders=result.settings["encoders"])
    st.session_state["view"] = "Prompt"


def stream_section(panel: Panel) -> None:
    result = panel.result
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        panel.controls(["prompt", "detector", "max_new_tokens"], "Write under guard")
        origin(result)
    with main:
        finding(result)
        chart(figures.score_line(result), "score-line")
        reading(result)
        passed, withheld = (html.escape(result.details[part]) for part in ("reply", "withheld"))
        with st.container(border=True):
            st.html(
                f'<div style="white-space:pre-wrap">{passed}'
                f'<del style="background:{theme.ALERT}33;text-decoration-color:{theme.ALERT}">{withheld}</del></div>'
            )
        st.caption(
            "Text is held back until the window that holds it has passed, so a reader never gets what is struck out. "
            "To guard a vLLM or other OpenAI-compatible server, give its address under More."
        )
    footer(result)
