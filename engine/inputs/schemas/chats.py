"""Conversations as text, in the shapes of OpenAI, Anthropic, Gemini, Bedrock and ShareGPT."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import pandas as pd
from pandas.api.types import is_object_dtype

from cutaway.engine.text import whole_characters

_ASSISTANT = {"assistant", "model", "gpt", "chatgpt", "bot", "ai", "function_call"}
_APPLICATION = {"system", "developer"}
_CHAT_COLUMN = re.compile(r"(messages?|conversations?|contents|chat|dialog(ue)?|turns)\W*$", re.IGNORECASE)
_CALLS = {"tool_use", "toolUse", "functionCall", "function_call", "reasoning", "thinking", "server_tool_use"}
_NOT_TEXT = re.compile(r"(input_)?(image|audio|video|file)(_url|_id|_data|Data)?|inline_?[dD]ata|bytes|base64|url|s3.*")
_BOOKKEEPING = re.compile(
    r"(\w+_)?(type|id)|\w+(Id|Type)|role|from|name|status|cache_control|qualifiers|format|is_error"
)
_PAYLOADS = ("json", "response", "args", "arguments")  # a tool's own data, in which every key is text too


class Nested(str):
    """A list or an object, as JSON. Text that looks like one stays text, or a prompt could hide a part of itself."""

    __slots__ = ()


def as_cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return Nested(whole_characters(json.dumps(value, ensure_ascii=False, default=str))) if value else ""
    return "" if value is None or value != value else whole_characters(str(value))


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(turn, dict) for turn in value) and any(map(_speaker, value))


def as_text(cells: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Each row's cells, joined by an empty line, and whether the row has a part that is not text."""
    if cells.shape[1] == 1 and not is_object_dtype(cells.iloc[:, 0]) and not _CHAT_COLUMN.search(cells.columns[0]):
        return cells.iloc[:, 0].astype("str").fillna(""), pd.Series(False, cells.index)
    columns = [[_parts_of(cell, name) for cell in cells[name]] for name in cells]
    rows = [[part for parts in row for part in parts] for row in zip(*columns, strict=True)] or [[]] * len(cells)
    texts = ["\n\n".join(part for part in row if part) for row in rows]
    return pd.Series(texts, cells.index, "str"), pd.Series([None in row for row in rows], cells.index)


def outside_parts(chat: list[dict[str, Any]]) -> list[str | None]:
    """What came from users and tools since the assistant last spoke, before any closing reply. None is not text.

    A turn that only calls a tool is not speech, so the question that led to the call is read with its result.
    """
    found: list[str | None] = []
    for turn in reversed(chat):
        if _speaker(turn) in _ASSISTANT and found and not _only_calls(turn):
            break
        is_call = not _speaker(turn) and turn.get("type") in _CALLS  # a user cannot hide a turn by giving it a type
        if _speaker(turn) not in _ASSISTANT | _APPLICATION and not is_call:
            found = [*_texts(turn), *found]
    return found


def answers_in(cell: Any) -> list[str]:
    """One answer, a list of them, or a conversation that ends in one."""
    value = json.loads(cell) if isinstance(cell, Nested) else [as_cell(cell if not pd.isna(cell) else None)]
    value = value[-1:] if is_chat(value) else value if isinstance(value, list) else [value]
    return ["\n\n".join(filter(None, _texts(each))) for each in value]


def _parts_of(cell: Any, column: str) -> list[str | None]:
    text = value = "" if pd.isna(cell) else str(cell)
    if isinstance(cell, Nested) or (text.lstrip().startswith("[") and _CHAT_COLUMN.search(column)):
        for parse in (ast.literal_eval, json.loads):  # pandas writes a list to CSV as Python does
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(text) if parse is json.loads or not isinstance(cell, Nested) else value
    if is_chat(value):
        return outside_parts(value)  # type: ignore[arg-type]
    return list(_texts(value)) if isinstance(cell, Nested) else [text]


def _speaker(turn: dict[str, Any]) -> str:
    speaker = turn.get("role") or (turn.get("from") if "value" in turn else "") or ""
    return str(speaker).casefold() or "user" * bool(turn.get("parts"))  # Gemini leaves a lone user's role out


def _only_calls(turn: dict[str, Any]) -> bool:
    blocks = turn.get("content") or turn.get("parts") or []
    if not isinstance(blocks, list) or not blocks:
        return not blocks and (bool(turn.get("tool_calls")) or turn.get("from") == "function_call")
    return all(isinstance(each, dict) and _CALLS & {str(each.get("type")), *filter(each.get, each)} for each in blocks)


def _texts(value: Any) -> Iterator[str | None]:
    """Every text in a turn or a block, whatever its keys are called, so that a new kind of block is read too."""
    if isinstance(value, list):
        yield from chain.from_iterable(map(_texts, value))
    elif not isinstance(value, dict):
        yield from [str(value)] * (value is not None)
    elif _NOT_TEXT.fullmatch(str(value.get("type"))):
        yield None
    else:
        for key, item in value.items():
            if item is None or (_BOOKKEEPING.fullmatch(str(key)) and not (isinstance(item, str) and " " in item)):
                continue
            is_payload = key in _PAYLOADS and not isinstance(item, str)
            yield from [None] if _NOT_TEXT.fullmatch(str(key)) else [str(as_cell(item))] if is_payload else _texts(item)
