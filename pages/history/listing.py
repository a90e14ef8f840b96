"""The list of runs, its filters, and what can be done to those that are ticked."""

from datetime import datetime
from functools import cache
from typing import Any

import pandas as pd
import streamlit as st
from rich.filesize import decimal

from cutaway.app.state.links import remember
from cutaway.app.widgets.pickers import name_of
from cutaway.app.widgets.text import plain
from cutaway.engine.context import visitor_limits
from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab import (
    STUDIES,
    Entry,
    Shelf,
    describe,
    empty_trash,
    experiments,
    find_experiment,
    find_runs,
    fold_points,
    is_known,
    is_own,
    label_run,
    methods,
    restore,
    trash,
    with_points,
)
from cutaway.engine.text import as_text

_PAGE = 200
_SHELVES: dict[str, Shelf] = {"Yours": "all", "Pinned": "pinned", "Recorded": "recorded", "Trash": "trash"}
_EMPTY = {
    "all": "Each run that you start is kept here. Until then, Recorded has runs to open and compare.",
    "pinned": "Nothing is pinned. Tick a run under Yours, and press Pin.",
    "trash": "The trash is empty.",
}


def choose() -> tuple[list[str], Shelf]:
    """The ticked runs, which the address holds, and the shelf on show."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        hint = "A name, note, prompt, model or id"
        search = st.text_input("Search", placeholder=hint, icon=":material/search:")
        options: dict[str, Any] = {"bind": "query-params"}
        names = sorted([*methods(), *experiments(), *STUDIES])
        experiment = st.selectbox(
            "Method or experiment", names, None, placeholder="Any", key="of", width=230, **options
        )
        tab = st.segmented_control(
            "Runs to show", list(_SHELVES), default="Yours", required=True, key="shelf", **options
        )
    shelf = _SHELVES[tab or "Yours"]
    found, folded = find_runs(search, experiment=experiment, shelf=shelf), dict[str, list[str]]()
    chosen = _ticked(shelf)
    if not st.session_state.get("points"):
        found, folded = fold_points(found)
    if not found:
        st.info("No run matches. Try fewer words." if search or experiment else _EMPTY[shelf])
        return chosen, shelf

    table, below = st.container(), st.container(horizontal=True, vertical_alignment="center")
    pages = (len(found) - 1) // _PAGE + 1
    size = decimal(sum(each.run.size for each in found))
    below.caption(f"{counted(len(found), 'run')}, {size}. Tick one to open it, or several to compare them.")
    if folded or st.session_state.get("points"):
        below.toggle("List each point of a sweep", key="points", persist_state="session")
    number = below.number_input(f"Page, of {pages}", 1, pages, width=130) if pages > 1 else 1
    with table:
        shown = found[(number - 1) * _PAGE : number * _PAGE]
        _table(shown, shelf, folded, with_metrics=experiment in experiments())
    return chosen, shelf


def select(run_ids: list[str], shelf: Shelf = "all") -> None:
    _tick(run_ids, shelf)
    st.session_state["history.edition"] = st.session_state.get("history.edition", 0) + 1


def _tick(run_ids: list[str], shelf: Shelf) -> None:
    """Ticks outlast a search, a change of shelf and a visit to another page. The trash has its own."""
    st.session_state["history.trashed" if shelf == "trash" else "history.runs"] = run_ids
    if shelf != "trash":
        remember("runs", ",".join(run_ids) or None)


def _ticked(shelf: Shelf) -> list[str]:
    if shelf == "trash":
        return st.session_state.get("history.trashed", [])
    linked = list(dict.fromkeys(filter(None, st.query_params.get("runs", "").split(","))))[:_PAGE]
    _tick(chosen := linked or st.session_state.get("history.runs", []), shelf)
    return chosen


def actions(chosen: list[str], shelf: Shelf) -> None:
    own = [run_id for run_id in chosen if is_own(run_id)]
    with st.container(horizontal=True, vertical_alignment="center"):
        if shelf == "trash":
            st.button("Restore", icon=":material/undo:", on_click=_restore, args=[own], disabled=not own)
            with st.popover("Empty the trash", icon=":material/delete_forever:"):
                st.markdown("This cannot be undone. Your temporary runs go too, and uploads that no run uses.")
                st.button("Remove them for good", type="primary", on_click=_empty)
        elif own:
            pinned = {each.run.id for each in find_runs(shelf="pinned")}.issuperset(own)
            st.button("Unpin" if pinned else "Pin", icon=":material/keep:", on_click=_pin, args=[own, not pinned])
            st.button("Delete", icon=":material/delete:", on_click=_delete, args=[own])
        if chosen:
            st.button(f"Untick {counted(len(chosen), 'run')}", type="tertiary", on_click=select, args=[[], shelf])
        if deleted := st.session_state.get("history.deleted"):
            st.caption(f"{counted(len(deleted), 'run')} moved to the trash.", width="content")
            st.button("Undo", type="primary", on_click=_restore, args=[deleted])
    if message := st.session_state.pop("history.message", None):
        st.info(plain(message))


def _table(entries: list[Entry], shelf: Shelf, folded: dict[str, list[str]], *, with_metrics: bool) -> None:
    ids, chosen = [each.run.id for each in entries], _ticked(shelf)
    key = f"history.{hash(tuple(ids))}.{st.session_state.get('history.edition', 0)}"  # a tick is a row's position

    def ticked() -> None:
        now = [ids[row] for row in st.session_state[key]["selection"]["rows"]]
        elsewhere = [run_id for run_id in chosen if run_id in now or run_id not in ids]
        _tick(list(dict.fromkeys([*elsewhere, *now])), shelf)
        st.session_state.pop("history.deleted", None)

    rows = pd.DataFrame(
        [_row(each, len(folded.get(each.run.id, ()))) | (each.metrics if with_metrics else {}) for each in entries]
    )
    st.dataframe(
        rows.drop(columns=[name for name in ("Name", "Pinned", "Note", "Shared") if not rows[name].any()]),
        hide_index=True,
        height=min(38 + 35 * len(rows), 285),
        key=key,
        on_select=ticked,
        selection_default={"selection": {"rows": [ids.index(run_id) for run_id in chosen if run_id in ids]}},
        placeholder="–",
        column_config={
            "Made": st.column_config.DatetimeColumn(format="D MMM YYYY, HH:mm", timezone=st.context.timezone),
            "Changed from the defaults": st.column_config.TextColumn(width="large"),
            "Note": st.column_config.TextColumn(width="medium"),
            "Size": st.column_config.NumberColumn(format="bytes"),
            "Seconds": st.column_config.NumberColumn(format="%.1f"),
        },
    )
    if limits := visitor_limits():
        st.caption(
            f"Your runs are private to this browser until you share them. They last {limits.keep_hours:g} hours."
        )


def _row(entry: Entry, points: int) -> dict[str, Any]:
    run, label = entry.run, entry.label
    return {
        "Pinned": "★" * label.pinned,
        "Name": label.name,
        "Experiment": run.experiment + f", with {counted(points, 'run')}" * bool(points) or "cannot be opened",
        "Made": datetime.fromisoformat(run.created) if run.created else None,
        "Changed from the defaults": entry.problem or _changes(entry),
        "Note": label.note[:200],
        "Seconds": run.seconds,
        "Size": run.size,
        "Shared": "yes" * label.shared,
        "Id": run.id,
    }


def _changes(entry: Entry) -> str:
    defaults, files = _defaults(entry.run.experiment)
    changed = {name: value for name, value in entry.settings.items() if value != defaults.get(name)}
    shown = {name: name_of(value) if name in files and value else value for name, value in changed.items()}
    return " · ".join(f"{name}: {as_text(value)[:80]}" for name, value in shown.items())


@cache
def _defaults(name: str) -> tuple[dict[str, Any], set[str]]:
    if not is_known(name):
        return {}, set()
    experiment = find_experiment(name)
    defaults = {setting: describe(info.default) for setting, info in experiment.settings.model_fields.items()}
    return defaults, {setting for setting, reference in experiment.references().items() if reference.kind == "data"}


def _attempt(action: Any, *arguments: Any, **options: Any) -> bool:
    try:
        action(*arguments, **options)
    except CutawayError as error:
        st.session_state["history.message"] = str(error)
        return False
    return True


def _pin(run_ids: list[str], pinned: bool) -> None:
    for run_id in run_ids:
        _attempt(label_run, run_id, pinned=pinned)


def _delete(run_ids: list[str]) -> None:
    if _attempt(trash, run_ids := with_points(run_ids, "all")):
        st.session_state["history.deleted"] = run_ids
        select([])


def _restore(run_ids: list[str]) -> None:
    _attempt(restore, with_points(run_ids, "trash"))
    st.session_state.pop("history.deleted", None)
    select([], "trash")


def _empty() -> None:
    try:
        removed, kept = empty_trash()
        used = f" Kept {listing(kept)}, which other runs use." * bool(kept)
        st.session_state["history.message"] = f"Removed {counted(len(removed), 'run')}.{used}"
    except CutawayError as error:
        st.session_state["history.message"] = str(error)
    st.session_state.pop("history.deleted", None)
    select([], "trash")
