"""An experiment's form, drawn from its settings class."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args, get_origin

import streamlit as st
from annotated_types import Ge, Gt, Le, Lt
from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from cutaway.app.widgets import pickers
from cutaway.engine.context import visitor_limits
from cutaway.engine.lab import (
    Experiment,
    HostOnly,
    LongText,
    Reference,
    TableSettings,
    choices_of,
    is_optional,
    marker,
    plain_type,
)

_SWITCH = {None: "Automatic", True: "Yes", False: "No"}


def settings_form(
    experiment: Experiment,
    key: str,
    values: Mapping[str, Any],
    first: Sequence[str],
    hidden: Collection[str] = (),
    more: str = "More",
    resets: int = 0,
) -> dict[str, Any]:
    """Draw the `first` settings, and the rest under `more`. Returns what the user has entered.

    A new number of `resets` makes every widget start again from `values`, but those that hold a file or a model.
    """

    def draw(name: str) -> Any:
        mark = "" if marker(fields[name], Reference) else "~" * resets
        return setting_widget(fields[name], values[name], f"{key}{mark}.{name}")

    fields = experiment.settings.model_fields
    if visitor_limits():
        fields = {name: info for name, info in fields.items() if not marker(info, HostOnly)}
        first = [name for name in first if name in fields]
    entered = {name: draw(name) for name in first}
    if rest := [name for name in fields if name not in (*first, *hidden, *TableSettings.model_fields)]:
        # Drawn only while open: hidden widgets would still delay the main picture.
        folded = st.expander(more, key=f"{key.rpartition('.')[0]}.more", on_change="rerun")
        if folded.open:
            with folded:
                entered |= {name: draw(name) for name in rest}
    return entered


def setting_widget(info: FieldInfo, value: Any, key: str) -> Any:
    label, kind = info.title or "", plain_type(info)
    common: dict[str, Any] = {"key": key, "help": info.description}
    if reference := marker(info, Reference):
        return pickers.pick(reference, info, value, key)
    if choices := choices_of(info):
        options = [None] * is_optional(info) + list(choices)
        return st.selectbox(label, options, options.index(value), lambda o: "–" if o is None else str(o), **common)
    if kind is bool and is_optional(info):
        return st.selectbox(label, list(_SWITCH), list(_SWITCH).index(value), _SWITCH.__getitem__, **common)
    if kind is bool:
        return st.toggle(label, value, **common)
    if kind in (int, float):
        low, high = _bound(info, Ge, Gt, kind), _bound(info, Le, Lt, kind)
        step = 1 if kind is int else 0.01 if high is not None and high <= 1 else 0.1
        typed = None if value is None else kind(value)
        style = "%d" if kind is int else "%g"
        if is_optional(info):  # only a box that starts empty can be emptied again
            st.session_state.setdefault(key, typed)
            return st.number_input(label, low, high, None, step, style, placeholder="Empty", **common)
        return st.number_input(label, low, high, typed, step, style, **common)
    if get_origin(kind) in (list, tuple):
        items = [str(item) for item in value or []]
        if marker(info, BeforeValidator):  # the setting reads its own text, in which a comma may mark decimals
            items = st.text_input(label, " ".join(items), **common).split()
        elif get_args(kind)[0] in (int, float):
            items = st.text_input(label, ", ".join(items), **common).replace(",", " ").split()
        else:
            items = st.multiselect(label, items, items, accept_new_options=True, wrap=True, **common)
        return items or (None if is_optional(info) else [])
    if marker(info, LongText):
        text = st.text_area(label, value or "", height=120, **common)
    else:
        text = st.text_input(label, value or "", **common)
    return text or (None if is_optional(info) else "")


def _bound(info: FieldInfo, closed: type, opened: type, kind: type) -> Any:
    """An open bound is offered as closed; the settings class has the last word."""
    for side in (closed, opened):
        if limit := marker(info, side):
            return kind(getattr(limit, side.__name__.lower()))
    return None
