"""Widgets for settings that point at something: data, a model, or an earlier run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st
from pydantic.fields import FieldInfo

from cutaway.app.widgets.text import plain
from cutaway.engine.context import read_options, set_within, visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.checkpoints import read_checkpoint
from cutaway.engine.lab import (
    LANGUAGE_MODEL,
    Entry,
    Reference,
    csv_bytes,
    experiments,
    find_runs,
    private_inputs,
    save_input,
)
from cutaway.engine.references import cached_snapshot, is_hub_id, locate

NOT_CHOSEN = ""  # the user has asked for a file of their own and not yet given one
_MOST_RUNS = 100
_USUAL = "The default, or a Hugging Face id"
_save_upload: ContextVar[Callable[[str, bytes], str]] = ContextVar("save_upload", default=save_input)


@contextmanager
def private_uploads(values: Iterable[Any]) -> Iterator[None]:
    """Uploads made within stay in this tab's memory while the form's `values` name them.

    They are on the disk only until the block ends, or a job that it started.
    """
    named = {value for value in values if isinstance(value, str)}
    held = {name: upload for name, upload in st.session_state.get("private uploads", {}).items() if name in named}
    st.session_state["private uploads"] = held
    with private_inputs() as save:

        def hold(name: str, content: bytes) -> str:
            held[reference := save(name, content)] = (name, content)
            return reference

        for upload in held.values():
            try:
                save(*upload)
            except CutawayError as error:
                st.error(plain(str(error)))
        with set_within(_save_upload, hold):
            yield


def pick(reference: Reference, info: FieldInfo, value: Any, key: str) -> Any:
    if reference.kind == "data":
        return _pick_data(reference, info, value, key)
    if reference.kind == "model":
        return _pick_model(reference, info, value, key)
    return _pick_run(reference, info, value, key)


def name_of(source: Any) -> str:
    """A short name for a data reference."""
    if isinstance(source, list):
        return ", ".join(map(name_of, source))
    try:
        return locate(str(source)).name
    except CutawayError:
        return Path(str(source)).name


def template(caption: str, rows: pd.DataFrame, file_name: str) -> None:
    """What a file should look like, for a user who has not chosen one yet."""
    st.caption(caption)
    st.dataframe(rows, hide_index=True)
    st.download_button("Template", csv_bytes(rows), file_name, icon=":material/download:")


def file_state(sources: Any) -> list[Any]:
    """When each file last changed and how it is to be read, for a cache of what was read from it."""
    state: list[Any] = [repr(read_options())]
    groups = sources if isinstance(sources, list) else [sources]
    for source in (each for group in groups for each in (group if isinstance(group, list) else [group])):
        with suppress(CutawayError):  # a generated example, or a fault that the reader will name
            state.append(source and locate(source).stat().st_mtime_ns)
    return state


def _pick_data(reference: Reference, info: FieldInfo, value: Any, key: str) -> Any:
    label = info.title or ""
    first = value[0] if isinstance(value, list) else value
    if value is None or value in reference.examples:
        opening = "Example"
    else:
        opening = "Upload" if first == NOT_CHOSEN or first.startswith("input:") or visitor_limits() else "Path"
    source = st.segmented_control(
        label,
        ["Example", "Upload", *["Path"] * (not visitor_limits())],
        default=opening,
        required=True,
        format_func=lambda name: "None" if name == "Example" and not reference.examples and not info.default else name,
        key=f"{key}.source",
        help=info.description,
    )
    hidden: dict[str, Any] = {"label_visibility": "collapsed", "key": f"{key}.{source}"}
    if source == "Example":
        if not reference.examples:
            return info.default
        examples = [None] * (info.default is None) + list(reference.examples)
        index = examples.index(value if value in examples else info.default)
        return st.selectbox(f"{label}: example", examples, index, lambda name: name or "Built in", **hidden)
    if source == "Path":
        typed = "\n".join(value) if isinstance(value, list) else value
        box = st.text_area if reference.many else st.text_input
        hint = "A file here, or hf://datasets/…" + ", one to a line" * reference.many
        text = box(f"{label}: path", typed if opening == "Path" else "", placeholder=hint, **hidden) or ""
        return _one_or_many([line.strip().strip('"') for line in text.splitlines() if line.strip()])

    drawn = set(st.session_state)  # an uploader is emptied by leaving its page too, and the file is then still meant
    files: Any = st.file_uploader(f"{label}: file", reference.suffixes, accept_multiple_files=reference.many, **hidden)
    uploads = files if reference.many else [files] * (files is not None)
    had_files = st.session_state.pop(f"{key}.had files", False) and hidden["key"] in drawn
    st.session_state[f"{key}.had files"] = bool(uploads)
    if not uploads and not had_files and opening == "Upload" and value:
        st.caption(f"Using {plain(name_of(value))}")
        return value
    saved = st.session_state.setdefault("uploads", {})
    for upload in uploads:
        if not _is_kept(saved.get(upload.file_id)):
            try:
                saved[upload.file_id] = _save_upload.get()(upload.name, upload.getvalue())
            except CutawayError as error:
                st.error(plain(str(error)))
                return NOT_CHOSEN
    return _one_or_many([saved[upload.file_id] for upload in uploads])


def _is_kept(reference: str | None) -> bool:
    """Emptying the trash in another tab removes an upload that no run has used yet."""
    with suppress(CutawayError):
        return bool(reference and locate(reference))
    return False


def _one_or_many(sources: list[str]) -> Any:
    return sources if len(sources) > 1 else next(iter(sources), NOT_CHOSEN)


def _pick_model(reference: Reference, info: FieldInfo, value: Any, key: str) -> Any:
    label = info.title or ""
    limits, tuned = visitor_limits(), _labels(_tuned_models(reference))
    allowed = [*reference.examples, *limits.models, *tuned] if limits else []
    about = f"{info.description} This demo runs those listed, and your own runs." if limits else info.description
    common: dict[str, Any] = {"accept_new_options": True, "key": key, "help": about}
    if reference.many:
        options = list(dict.fromkeys([*(value or []), *(allowed if limits else info.default or [])]))
        names = st.multiselect(label, options, value, wrap=True, placeholder=_USUAL, **common)
    elif limits:
        options = list(dict.fromkeys([value or "", *[""] * (info.default is None), *allowed]))
        names = [st.selectbox(label, options, 0, lambda name: tuned.get(name, name or "Default"), **common) or ""]
    else:
        st.session_state.setdefault(key, value or "")
        names = [st.text_input(label, key=key, help=info.description, placeholder=_USUAL).strip()]
        if tuned:
            _offer(tuned, key)
    usual = [*reference.examples, *((info.default or []) if reference.many else [info.default])]
    offered = [name for name in names if name and (not limits or name in allowed)]
    absent = [
        name for name in offered if is_hub_id(name) and name not in reference.examples and not cached_snapshot(name)
    ]
    if len(absent) == 1:
        st.caption(f"{plain(absent[0])} is not on this machine yet. Running downloads it.")
    elif absent:
        st.caption(f"{len(absent)} of these are not on this machine yet. Running downloads them.")
    for name in offered:
        if name not in (*absent, *usual) and (found := read_checkpoint(name)):
            st.caption(plain(f"{Path(name).name}: {found}" if reference.many else str(found)))
    return names if reference.many else names[0] or info.default


def _offer(tuned: dict[str, str], key: str) -> None:
    def use() -> None:
        st.session_state.update({key: st.session_state[f"{key}.tuned"] or "", f"{key}.tuned": None})

    hidden: dict[str, Any] = {"label_visibility": "collapsed", "placeholder": "Or one that you tuned"}
    st.selectbox("Tuned models", list(tuned), None, tuned.__getitem__, key=f"{key}.tuned", on_change=use, **hidden)


def _tuned_models(reference: Reference) -> list[Entry]:
    writers = {name for name, each in experiments().items() if each.artifact == LANGUAGE_MODEL}
    makers = writers if reference.writes_text else {reference.made_by}
    return [entry for entry in find_runs() if entry.run.experiment in makers]


def _labels(entries: list[Entry]) -> dict[str, str]:
    labels = {}
    for entry in entries[:_MOST_RUNS]:
        if not (run := entry.run).problem:
            when, data = datetime.fromisoformat(run.created).astimezone(), entry.settings.get("data")
            about = entry.label.name or (name_of(data) if data else run.experiment)
            labels[f"run:{run.id}"] = f"{about} · {when:%d %b %H:%M} · {run.id}"
    return labels


def _pick_run(reference: Reference, info: FieldInfo, value: Any, key: str) -> Any:
    labels = {info.default: "The shipped demonstration" if info.default else "None"}
    labels |= {name: f"The {name.replace('-', ' ')}" for name in reference.examples}
    labels |= _labels(find_runs(experiment=reference.made_by))
    value = value or info.default
    if value not in labels:
        whole, _, part = value.partition("/")
        labels[value] = f"{part} of: {labels[whole]}" if whole in labels else value
    return st.selectbox(
        info.title or "",
        list(labels),
        list(labels).index(value),
        lambda option: labels.get(option, option),
        key=key,
        help=f"{info.description} You can type one in.",
        accept_new_options=True,
    )
