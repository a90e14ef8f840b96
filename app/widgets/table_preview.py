"""The first rows of a user's table, with the controls that decide how it is read."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import streamlit as st

from cutaway.app.widgets.form import setting_widget
from cutaway.app.widgets.pickers import file_state
from cutaway.app.widgets.text import plain
from cutaway.engine.context import read_options
from cutaway.engine.errors import AmbiguityError, CutawayError
from cutaway.engine.inputs.formats.arrays import is_array_file
from cutaway.engine.inputs.formats.tables import Source
from cutaway.engine.inputs.schema import Schema
from cutaway.engine.inputs.schemas.samples import find_id
from cutaway.engine.inputs.table import NO_COLUMN, Table, join_parts
from cutaway.engine.lab import Experiment, TableSettings
from cutaway.engine.references import locate

_ROWS, _COLUMNS = 3, 200
_ANSWERS: dict[str, dict[Any, str]] = {
    "header": {True: "A header", False: "Data"},
    "quoting": {True: "Quotes enclose a cell", False: "Quotes are text"},
    "decimal": {".": "A decimal point", ",": "A decimal comma"},
    "separator": {"none": "One column", ",": "Two columns"},
}


class _Found(NamedTuple):
    head: Any = None  # the first rows, if they could be read
    roles: Mapping[str, str] = {}
    problem: str = ""
    question: str = ""
    choices: tuple[Any, ...] = ()


def table_preview(experiment: Experiment, values: Mapping[str, Any], key: str, fill: Callable[..., None]) -> bool:
    """Draws nothing for an example. Returns whether the tables can be read as the settings stand."""
    tables = {
        source: reference.schema
        for name, reference in experiment.references().items()
        for source in (values[name] if isinstance(values[name], list) else [values[name]])
        if reference.schema and source and source not in reference.examples and _is_table(source)
    }
    found = [_look(source, file_state(source), schema) for source, schema in tables.items()]
    if not found:
        return True
    shown = next((each for each in found if each.problem), found[0])

    def choose(question: str, widget: str) -> None:
        answer = st.session_state[widget]
        if question in TableSettings.model_fields or f"{question}_column" in values:
            fill(**{question if question in TableSettings.model_fields else f"{question}_column": answer})
        else:
            others = [pair for pair in values["roles"] if pair.partition("=")[0] != question]
            fill(roles=others + [f"{question}={answer}"] * (answer is not None))

    if shown.head is not None:
        st.dataframe(shown.head, hide_index=True)
    if shown.problem:
        st.warning(plain(shown.problem))
    if shown.question:
        words, widget = _ANSWERS.get(shown.question, {}), f"{key}.question"
        label = "How is it meant?" if words else f"Which column is the {shown.question}?"
        options: Any = {"key": widget, "on_change": choose, "args": [shown.question, widget]}
        st.selectbox(label, shown.choices, None, lambda choice: words.get(choice, choice), **options)
    folded = st.expander("How the file is read", key=f"{key.rpartition('.')[0]}.reading", on_change="rerun")
    with folded:
        for role, column in shown.roles.items() if folded.open and shown.head is not None else ():
            named, widget = read_options().roles.get(role), f"{key}.role.{role}"
            choices = list(dict.fromkeys([named, None, *map(str, shown.head), NO_COLUMN]))
            unset = "Find it" if named else f"Found: {column}"
            options = {"key": widget, "on_change": choose, "args": [role, widget]}
            st.selectbox(f"Column of the {role}", choices, 0, partial(_or_else, unset), **options)
        for name, info in list(TableSettings.model_fields.items())[1:] if folded.open else ():
            if (entered := setting_widget(info, values[name], f"{key}.{name}")) != values[name]:
                fill(**{name: entered})
                st.rerun()
    return not shown.problem


def _or_else(words: str, choice: str | None) -> str:
    return choice or words


def _is_table(source: str) -> bool:
    with suppress(CutawayError, OSError):
        path = locate(source)
        return path.is_file() and path.suffix.lower() != ".zip" and not is_array_file(path)
    return False


@st.cache_data(max_entries=16, show_spinner="Reading the file", hash_funcs={Schema: repr})
def _look(source: str, state: list[Any], schema: Schema) -> _Found:
    head, roles = None, dict.fromkeys(schema.roles, NO_COLUMN)
    try:
        file = Source(source, schema)
        table = Table(join_parts([next(file.parts())]), file.name, schema=schema, source=file)
        head = table.frame.iloc[:_ROWS, :_COLUMNS].astype("str")
        for role in sorted(schema.roles, key=lambda role: role in schema.required):
            find_id(table) if role == "id" and schema.numeric else table.columns(role)
            roles[role] = "+".join(table.columns(role)) or NO_COLUMN
        if schema.numeric:
            table.numbers(table.unused)
    except AmbiguityError as error:
        return _Found(head, roles, str(error), error.question, tuple(error.choices))
    except (CutawayError, OSError) as error:
        return _Found(head, roles, str(error))
    return _Found(head, roles)
