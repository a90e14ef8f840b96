"""The parts of a page that show a result: heading, chart, notes, and the tabs under them."""

import io
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import streamlit as st

from cutaway.app.text import plain
from cutaway.engine.lab.catalog import find_experiment, find_method, method_of
from cutaway.engine.lab.claims import judge_runs
from cutaway.engine.lab.export import as_command, as_python, csv_bytes
from cutaway.engine.lab.home import ASSETS
from cutaway.engine.lab.result import Result

_MOST_TABLE_ROWS = 5000


def heading(name: str) -> None:
    method = find_method(name)
    st.subheader(method.question, anchor=False)
    st.caption(method.paper)


def sections(names: Sequence[str]) -> str:
    """The page's own sections, of which only the open one is drawn. Set `st.session_state.view` to move."""
    chosen = st.segmented_control(
        "Section", names, default=names[0], required=True, key="view", bind="query-params", label_visibility="collapsed"
    )
    return chosen if chosen in names else names[0]


def origin(result: Result) -> None:
    """One line on where a result came from, then its warnings."""
    about = result.provenance
    parts = ["Recorded run" if result.recorded else f"Run {result.id}", about.get("model"), about["device"]]
    took = f"{about['seconds']:.3g} s" if "seconds" in about else None
    st.caption(plain(" · ".join(filter(None, [*parts, took]))))
    for warning in result.warnings:
        st.caption(f":orange[:material/warning:] {plain(warning)}")


def claim_line(results: Sequence[Result]) -> None:
    """The paper's claim, judged on these runs."""
    judged = judge_runs(method_of(find_experiment(results[0].experiment)).claim, results)
    colour = {"holds": "green", "does not hold": "red", "unclear": "gray"}[judged.verdict]
    value, low, high = judged.difference
    st.markdown(f"**The paper's claim** :{colour}-badge[{judged.verdict} here] {judged.claim.sentence}")
    st.caption(
        f"Measured here: {judged.measured:.3g} against {judged.baseline:.3g}, a difference of {value:+.3f} "
        f"(95% interval {low:+.3f} to {high:+.3f}). Published: {plain(judged.claim.published)}"
    )


def footer(result: Result, downloads: Mapping[str, Callable[[], bytes]] | None = None) -> None:
    """The tabs that end every page. `downloads` adds files, by name, to the result's own."""
    method = method_of(find_experiment(result.experiment))
    # The first tab is plain text, since a table's or an equation's script would delay the main picture.
    names = ["About", "Tables", "How it works", "Export"]
    about, tables, how, export = st.tabs(names, key="footer", on_change="rerun")
    about.markdown(f"**The paper's claim.** {method.claim.sentence} :gray[Published: {plain(method.claim.published)}]")
    if tables.open:
        with tables:
            _tables(result)
    if how.open:
        how.markdown((ASSETS / "explanations" / f"{method.name}.md").read_text(encoding="utf-8"))
    if export.open:
        with export:
            _export(result, downloads or {})


def _tables(result: Result) -> None:
    names = [*result.tables, "metrics"]
    name = st.pills("Table", names, default=names[0], required=True, label_visibility="collapsed") or names[0]
    table = result.tables.get(name, pd.DataFrame(result.metrics.items(), columns=["metric", "value"]))
    st.dataframe(table.head(_MOST_TABLE_ROWS), hide_index=True)
    if len(table) > _MOST_TABLE_ROWS:
        st.caption(f"The first {_MOST_TABLE_ROWS:,} of {len(table):,} rows. The export holds them all.")


def _export(result: Result, extra: Mapping[str, Callable[[], bytes]]) -> None:
    files: dict[str, Callable[[], bytes]] = {
        **{f"{name}.csv": partial(_table_bytes, result, name) for name in result.tables},
        **{f"{name}.npy": partial(_array_bytes, result, name) for name in result.arrays},
        **{path.name + ".zip" * path.is_dir(): partial(_file_bytes, path) for path in result.files.values()},
        **extra,
        "figure.html": lambda: result.figure().to_html(include_plotlyjs=True, auto_play=False).encode(),
    }
    with st.container(horizontal=True):
        for name, content in files.items():
            st.download_button(plain(name), content, name, icon=":material/download:", on_click="ignore")
    st.caption("The camera above any chart saves that view as SVG. This page's address is a link to this view.")
    python, command = st.columns(2)
    python.markdown("**Copy as Python**")
    python.code(as_python(result), "python", wrap_lines=True)
    command.markdown("**Copy as command**")
    command.code(as_command(result), "bash", wrap_lines=True)


def _table_bytes(result: Result, name: str) -> bytes:
    return csv_bytes(result.tables[name])


def _array_bytes(result: Result, name: str) -> bytes:
    content = io.BytesIO()
    np.save(content, result.arrays[name], allow_pickle=False)
    return content.getvalue()


def _file_bytes(path: Path) -> bytes:
    if path.is_file():
        return path.read_bytes()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in sorted(path.rglob("*")):
            archive.write(file, file.relative_to(path.parent))
    return content.getvalue()
