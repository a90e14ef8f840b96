"""A page's address as its state: runs, selections and settings, and never a user's text or file."""

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import streamlit as st

from cutaway.engine.lab import Experiment, Reference, choices_of, describe, experiments, is_study, marker, methods
from cutaway.engine.references import is_hub_id

T = TypeVar("T")
_MOST_CHARACTERS = 4000  # of one value: proxies refuse an address of more than about 8,000
_UNFIT = object()


def remember(name: str, value: object) -> None:
    """Keep a run id or a selection in the page's address; None removes it. Never pass a user's text."""
    if value is None:
        if name in st.query_params:
            del st.query_params[name]
    elif st.query_params.get(name) != str(value):
        st.query_params[name] = str(value)


def remembered_number(name: str) -> int | None:
    text = st.query_params.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def linked_slider(label: str, low: Any, high: Any, usual: Any, *, name: str, **more: Any) -> Any:
    """A slider whose widget belongs to one run, and whose value is in the address under `name`."""
    try:
        start = type(usual)(st.query_params.get(name, usual))
    except ValueError:
        start = usual
    value = st.slider(label, low, high, start if low <= start <= high else usual, **more)
    remember(name, None if value == usual else value)
    return value


def linked_choice(widget: Any, label: str, options: Sequence[T], usual: T, *, name: str, **more: Any) -> T:
    """A select box, select slider or pills, kept by position, since an option may be a user's word."""
    place = remembered_number(name)
    start = options[place] if place is not None and place < len(options) else usual
    opening: dict[str, Any] = {"selectbox": {"index": options.index(start)}, "select_slider": {"value": start}}
    more.setdefault("key", f"choice.{name}.{usual}")  # or a new start would make a new widget, and lose a click
    value = widget(label, options, **opening.get(widget.__name__, {"default": start, "required": True}), **more)
    value = value if value in options else usual
    remember(name, None if value == usual else options.index(value))
    return value


def remember_rows(name: str, rows: Iterable[int]) -> None:
    """A lasso's rows, as packed bits. A selection too large for an address stays out of it."""
    chosen = list(rows)
    bits = np.zeros(max(chosen, default=0) + 1, bool)
    bits[chosen] = True
    text = urlsafe_b64encode(zlib.compress(np.packbits(bits).tobytes(), 9)).decode().rstrip("=")
    remember(name, text if chosen and len(text) <= _MOST_CHARACTERS else None)


def remembered_rows(name: str, count: int) -> list[int]:
    try:
        packed = zlib.decompressobj().decompress(
            urlsafe_b64decode(st.query_params.get(name, "") + "=="), count // 8 + 1
        )
    except (ValueError, zlib.error):
        return []
    return np.flatnonzero(np.unpackbits(np.frombuffer(packed, np.uint8))[:count]).tolist()


def write_settings(key: str, experiment: Experiment, values: Mapping[str, Any], *bases: Mapping[str, Any]) -> None:
    """Put into the address each setting that differs from any of `bases`."""
    linked = set(st.query_params)
    for name in experiment.settings.model_fields:
        is_changed = any(base.get(name, values[name]) != values[name] for base in bases)
        if not is_changed and f"{key}.{name}" not in linked:
            continue
        value = _checked(experiment, name, values[name]) if is_changed else _UNFIT
        text = (
            None if value is _UNFIT else value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        )
        remember(f"{key}.{name}", text if text and len(text) <= _MOST_CHARACTERS else None)


def read_settings(key: str, experiment: Experiment) -> tuple[dict[str, Any], list[str]]:
    """The settings that the address holds, and the names of those in it that cannot be used."""
    found, unfit = {}, []
    for parameter in [each for each in st.query_params if each.startswith(f"{key}.")]:
        name, text = parameter.removeprefix(f"{key}."), st.query_params[parameter]
        fits = [_checked(experiment, name, reading) for reading in _readings(text)]
        if (value := next((each for each in fits if each is not _UNFIT), _UNFIT)) is _UNFIT:
            unfit.append(name)
            remember(parameter, None)
        else:
            found[name] = value
    return found, unfit


def _readings(text: str) -> list[Any]:
    try:
        return [json.loads(text[:_MOST_CHARACTERS]), text]
    except (ValueError, RecursionError):
        return [text]


def _checked(experiment: Experiment, name: str, value: Any) -> Any:
    """The value as the setting takes it, if it is valid and of a kind that a link may hold."""
    if name not in experiment.settings.model_fields:
        return _UNFIT
    try:
        value = describe(experiment.checked(name, value))
        json.dumps(value, allow_nan=False)
    except ValueError:
        return _UNFIT
    info = experiment.settings.model_fields[name]
    reference = marker(info, Reference)
    if is_study(experiment.name) and reference is None:
        if isinstance(value, dict):
            return {key: each for key, each in value.items() if _is_in_our_words([key, each])}
        return value if _is_in_our_words(value) else _UNFIT

    def is_public(item: Any) -> bool:
        if isinstance(item, list):
            return (reference is None or (reference.many and item is value)) and all(map(is_public, item))
        if reference is None:
            return item is None or isinstance(item, int | float) or item in choices_of(info)
        if not isinstance(item, str):
            return item is None and info.default is None
        is_hub = reference.kind == "model" and is_hub_id(item)
        return is_hub or item in reference.examples or (item.startswith("run:") and reference.kind != "data")

    return value if is_public(value) else _UNFIT


def _is_in_our_words(value: Any) -> bool:
    """Whether part of a study's plan holds only numbers and the names that the lab itself uses."""
    if isinstance(value, list | dict):
        return all(map(_is_in_our_words, [*value, *value.values()] if isinstance(value, dict) else value))
    return not isinstance(value, str) or value in _our_words()


@cache
def _our_words() -> set[Any]:
    words: set[Any] = {*methods(), *experiments()}
    for experiment in experiments().values():
        for name, info in experiment.settings.model_fields.items():
            reference = marker(info, Reference)
            words |= {name, *choices_of(info), *(reference.examples if reference else ())}
    return words
