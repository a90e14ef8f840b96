"""Taking results away: files, a report, a bundle, a lesson, a link and code."""

import io
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
import streamlit as st

from cutaway.app.widgets.text import plain
from cutaway.engine.context import HOST, acting_for, current_owner
from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab import (
    Contents,
    Result,
    as_command,
    as_python,
    bundle_contents,
    csv_bytes,
    is_private,
    lesson_files,
    lesson_lines,
    lineage,
    load,
    report,
    report_lines,
    share,
    undo_share,
    write_bundle,
)

Downloads = Mapping[str, Callable[[], bytes]]


def export_tab(result: Result, extra: Downloads, **view: Any) -> None:
    """`view` says how the report's figure is drawn."""
    result.require_whole()
    handouts([result], **view)
    files: dict[str, Callable[[], bytes]] = {}
    for name in result.tables:
        files[f"{name}.csv"] = partial(_table_bytes, result, name)
        files[f"{name}.parquet"] = (result.folder / "tables" / f"{name}.parquet").read_bytes
    files |= {f"{name}.npy": partial(_array_bytes, result, name) for name in result.arrays}
    files |= {path.name + ".zip" * path.is_dir(): partial(_file_bytes, path) for path in result.files.values()}
    with st.container(horizontal=True, gap="small"):
        for name, content in (files | dict(extra)).items():
            download(name, content, name, type="tertiary")
    st.caption("The two cameras above any chart save that view as SVG and as PNG.")
    python, command = st.columns(2)
    python.markdown("**Copy as Python**")
    python.code(as_python(result), "python", wrap_lines=True)
    command.markdown("**Copy as command**")
    command.code(as_command(result), "bash", wrap_lines=True)


def handouts(results: Sequence[Result], **view: Any) -> None:
    """The link to this view, and these runs as a report, a bundle and a lesson."""
    stem = results[0].id if len(results) == 1 else "comparison"
    all_columns = any("carried" in each.details for each in results) and st.checkbox(
        "Keep my own columns in the report and the bundle",
        help="Otherwise they hold what the run made, and no upload that has a column which the run did not use.",
    )
    contents = bundle_contents(results, all_columns=all_columns)
    if contents.partial and st.checkbox("Put the fitting data of the runs that were used in the bundle"):
        contents = bundle_contents(results, all_columns=all_columns, fitting_data=True)
    with st.container(horizontal=True):
        if current_owner() == HOST:
            wanted = st.button("Link to this view", icon=":material/link:")
        else:
            about = "Lets anyone with the link open these runs, and the files and runs that they used."
            wanted = st.button("Share this view", icon=":material/link:", help=about, on_click=_share, args=[results])
        write_report = partial(report, results, all_columns=all_columns, **view)
        download("Report", write_report, f"{stem}.html", help="One HTML file that opens offline.")
        download("Bundle", partial(_bundle_bytes, contents), f"{stem}.zip", help="A zip file that another lab imports.")
        title = st.text_input(
            "Title of a lesson", placeholder="Title of a lesson", label_visibility="collapsed", width=220
        )
        about = "A zip file of a small web site, with each run's name, note, figure and explanation."
        download("Lesson", partial(_lesson_bytes, results, title), f"{stem}-lesson.zip", help=about)
    if wanted:
        if current_owner() != HOST:
            _say_what_is_shared(results)
        kept = {name: value for name, value in st.query_params.items() if not name.endswith("_job")}
        st.code(f"{st.context.url}?{urlencode(kept, safe=',:/')}".rstrip("?"), None, wrap_lines=True)
    lists = {"report": report_lines(results, all_columns=all_columns), "bundle": contents.lines()}
    lists["lesson"] = lesson_lines(results)
    for column, (name, lines) in zip(st.columns(3), lists.items(), strict=True):
        column.caption(f"**The {name} will hold**\n" + "".join(f"\n- {plain(line)}" for line in lines))


def _share(results: Sequence[Result]) -> None:
    """A callback, so that the whole page is drawn after it."""
    try:
        st.session_state["newly shared"] = share(each.id for each in (*results, *_runs_in_address()))
    except CutawayError as error:
        st.toast(plain(str(error)))


def _say_what_is_shared(results: Sequence[Result]) -> None:
    """The address may hold runs of the page's other sections too, so say just what was opened up."""
    runs, inputs = lineage([*results, *_runs_in_address()])
    if runs := [each for each in runs if not is_private(each)]:
        files = f", with {counted(len(inputs), 'upload')}" * bool(inputs)
        with st.container(horizontal=True, vertical_alignment="center"):
            named = listing((f"{each.experiment} {each.id}" for each in runs), most=20)
            st.caption(plain(f"Anyone with the link can now open: {named}{files}."))
            if new := st.session_state.pop("newly shared", None):
                st.button("Undo", icon=":material/lock:", on_click=undo_share, args=[new])


def download(label: str, content: Callable[[], bytes], name: str, **options: str) -> None:
    owner = current_owner()

    def as_owner() -> bytes:  # it is called on a thread that knows no page
        with acting_for(owner):
            return content()

    st.download_button(plain(label), as_owner, name, icon=":material/download:", on_click="ignore", **options)  # type: ignore[arg-type]


def _runs_in_address() -> list[Result]:
    found = []
    for value in st.query_params.values():
        for word in value.replace('"', "").strip("[]").split(","):
            with suppress(CutawayError):
                found.append(load(word.partition("/")[0]))
    return found


def _bundle_bytes(contents: Contents) -> bytes:
    content = io.BytesIO()
    write_bundle(contents, content)
    return content.getvalue()


def _lesson_bytes(results: Sequence[Result], title: str) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, file in lesson_files(results, title).items():
            archive.writestr(name, file)
    return content.getvalue()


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
