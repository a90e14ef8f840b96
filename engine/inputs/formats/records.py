"""JSON and JSON Lines to a table. Chat `messages` become the user's last turn."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.grids import plain_name
from cutaway.engine.inputs.limits import MOST_LEVELS, require_depth, require_shape
from cutaway.engine.text import whole_characters

_SPACE = re.compile(r"[\s,\ufeff]*")
_DEEPEST_COLUMN = 3
_CONSTANTS = {"Infinity": "inf", "-Infinity": "-inf", "NaN": None}


def parse_json(text: str, name: str) -> list[Any]:
    """Every top-level value: one for JSON, one per line for JSON Lines. Numbers stay as typed."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=_CONSTANTS.get, strict=False)
    values: list[Any] = []
    at = 0
    try:
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, at)
            if end - at > 2 * MOST_LEVELS:
                require_depth(name, _depth(value))
            at = end
            values.append(value)
            require_shape(name, len(values))
    except json.JSONDecodeError as error:
        raise CutawayError(
            f"{name} is not valid JSON at line {error.lineno:,}, column {error.colno:,} ({error.msg}). "
            "Correct or remove that line."
        ) from None
    except RecursionError:
        require_depth(name, MOST_LEVELS + 1)
    return values


def _depth(value: Any) -> int:
    levels, items = 0, [value]
    while inner := [
        each.values() if isinstance(each, dict) else each for each in items if isinstance(each, dict | list)
    ]:
        levels, items = levels + 1, [item for each in inner for item in each]
    return levels


def records_to_frame(values: list[Any], known: Collection[str], name: str, notes: list[str]) -> pd.DataFrame:
    return rows_to_frame(_rows_of(values[0], known, name) if len(values) == 1 else values, name, notes)


def rows_to_frame(rows: list[Any], name: str, notes: list[str]) -> pd.DataFrame:
    require_shape(name, len(rows))
    records = [_flatten(_as_record(row)) for row in rows]
    # Logs from several writers may spell one key in different cases.
    spelling: dict[str, str] = {}
    records = [{spelling.setdefault(key.casefold().strip(), key): cell for key, cell in r.items()} for r in records]
    require_shape(name, len(records), len(spelling))
    columns = {key: [record.get(key) for record in records] for key in spelling.values()}
    return pd.DataFrame({whole_characters(key): nested_to_text(cells, key, notes) for key, cells in columns.items()})


def nested_to_text(cells: Iterable[Any], column: str, notes: list[str]) -> pd.Series:
    """A column that may hold conversations, lists or objects, as text."""
    texts, longer = [], False
    for cell in cells:
        cell = cell.tolist() if hasattr(cell, "tolist") else cell
        if _is_chat(cell):
            turns = _user_turns(cell)
            longer |= len(turns) > 1
            cell = turns[-1] if turns else ""
        elif isinstance(cell, list | dict):
            cell = json.dumps(cell, ensure_ascii=False, default=str) if cell else ""
        texts.append("" if pd.isna(cell) else whole_characters(str(cell)))
    if longer:
        notes.append(f"In {column!r}, a conversation with several user turns was read as its last.")
    return pd.Series(texts, dtype="str")


def _rows_of(document: Any, known: Collection[str], name: str) -> list[Any]:
    """The rows of a single document, in the shapes that pandas, APIs and benchmarks write."""
    if isinstance(document, list):
        return [document] if _is_chat(document) else document
    if not isinstance(document, dict):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        header = [str(key) for key in document["columns"]]
        return [dict(zip(header, row, strict=False)) if isinstance(row, list) else row for row in document["data"]]
    parts = list(document.values())
    if any(plain_name(key) in known and (isinstance(v, str) or _is_chat(v)) for key, v in document.items()):
        return [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = [key for key, value in lists.items() if isinstance(value[0], dict)]
    if len(tables) > 1:
        raise CutawayError(f"{name} holds several lists of records ({listing(tables)}). Save one of them alone.")
    if tables:
        return lists[tables[0]]
    if lists and len({len(value) for value in lists.values()}) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if parts and all(isinstance(part, dict) for part in parts):
        if any(plain_name(key) in known for key in document):  # {column: {row: cell}}
            return [{key: part.get(row) for key, part in document.items()} for row in parts[0]]
        if len(parts) > 1:  # {id: record}
            return [{"id": key, **part} for key, part in document.items()]
        return _rows_of(parts[0], known, name)
    return [document]


def _as_record(row: Any) -> dict[str, Any]:
    if isinstance(row, dict):
        return row
    if isinstance(row, list) and not _is_chat(row):
        return {f"column {place}": cell for place, cell in enumerate(row, 1)}
    return {"text": row}


def _flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    flat = {}
    for key, cell in record.items():
        if isinstance(cell, dict) and depth < _DEEPEST_COLUMN:
            flat.update(_flatten(cell, f"{prefix}{key}.", depth + 1))
        else:
            flat[prefix + key] = cell
    return flat


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(_speaker(turn) for turn in cell)


def _speaker(turn: Any) -> str | None:
    if isinstance(turn, dict) and ("role" in turn or {"from", "value"} <= set(turn)):
        role = str(turn.get("role") or turn.get("from")).casefold()
        return role if "content" in turn or "value" in turn or role == "assistant" else None
    return None


def _user_turns(chat: list[dict[str, Any]]) -> list[str]:
    contents = [turn.get("content") or turn.get("value") for turn in chat if _speaker(turn) in ("user", "human")]
    return [_text_of(content) for content in contents]


def _text_of(content: Any) -> str:
    """A turn is a string, or a list of parts of which some are text."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, dict):
        return str(content.get("text") or "")
    return "\n".join(filter(None, map(_text_of, content))) if hasattr(content, "__iter__") else str(content)
