"""JSON and JSON Lines to frames. Nested keys become `outer.inner`, and lists stay as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any

import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.rows import in_parts
from cutaway.engine.inputs.schema import plain_name
from cutaway.engine.inputs.schemas.chats import as_cell, is_chat

if TYPE_CHECKING:
    from cutaway.engine.inputs.formats.tables import Source

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"[\s,\ufeff]*")
_DEEPEST_COLUMN = 3


def is_json(source: Source) -> bool:
    """For a file of any name. A prompt in a text file may look like JSON, so two lines are tried."""
    lines = list(islice(filter(str.strip, source.lines()), 2))
    if not re.match(r'\s*(\[\s*)?(\{\s*("|$)|\[\s*$)', "".join(line[:100] for line in lines)):
        return False
    return not _is_whole(lines[0]) or all(map(_is_whole, lines))


def json_parts(source: Source) -> Iterator[pd.DataFrame]:
    spelling: dict[str, str] = {}  # logs from several writers may spell one key in different cases
    try:
        for part in in_parts(_rows(source)):
            flat = [_flatten(_as_record(row)) for row in part]
            flat = [{spelling.setdefault(key.casefold().strip(), key): cell for key, cell in r.items()} for r in flat]
            source.require_shape(len(flat), len(spelling))
            yield pd.DataFrame({as_cell(key): as_column([row.get(key) for row in flat]) for key in spelling.values()})
    except RecursionError:
        raise CutawayError(f"{source.name} is nested past the limit. Save it as flat records.") from None


def as_column(values: list[Any]) -> pd.Series:
    cells = list(map(as_cell, values))
    return pd.Series(cells, dtype="str" if all(type(cell) is str for cell in cells) else object)


def parse_json(text: str, name: str, first_line: int = 1) -> Iterator[Any]:
    """Every value at the top level."""
    at = 0
    try:
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = _DECODER.raw_decode(text, at)
            yield value
    except ValueError as error:
        line, reason = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "a number is too long")
        raise CutawayError(f"{name} is not valid JSON at line {line:,} ({reason}). Correct that line.") from None


def _rows(source: Source) -> Iterator[Any]:
    head = [line[: 10**7] for line in islice(filter(str.strip, source.lines()), 2)]
    if len(head) == 2 and all(map(_is_whole, head)):
        source.require_shape(sum(1 for line in source.lines() if not line.isspace()))
        lines = enumerate(source.lines(), 1)
        return chain.from_iterable(parse_json(line.rstrip(), source.name, number) for number, line in lines)
    _require_short_lists(source)
    values = list(parse_json("".join(source.lines()), source.name))
    return iter(_rows_of(values[0], source) if len(values) == 1 else values)


def _is_whole(line: str) -> bool:
    with suppress(CutawayError):
        return bool(list(parse_json(line, "")))
    return False


def _require_short_lists(source: Source) -> None:
    """Counts a document's rows and keeps none, since too many of them would not fit in memory."""
    import msgspec

    class Row: ...

    def counted(*_: object) -> Row:
        if (rows := next(counter)) % 1000 == 1:
            source.require_shape(rows)
        return row

    waiting, row = [memoryview(source.path.read_bytes())], Row()
    for place, text in enumerate(waiting):
        with suppress(msgspec.MsgspecError):
            counter = count(1)
            found = msgspec.json.decode(text, type=list[Row] | dict[str, msgspec.Raw], dec_hook=counted)
            waiting += [memoryview(each) for each in found.values()] if isinstance(found, dict) and not place else []


def _rows_of(document: Any, source: Source) -> list[Any]:
    """The rows of a single document, in the shapes that pandas, APIs and benchmarks write."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) and not is_chat(document) else [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        header = [str(key) for key in document["columns"]]
        return [dict(zip(header, row, strict=False)) if isinstance(row, list) else row for row in document["data"]]
    known = [value for key, value in document.items() if plain_name(key) in source.known]
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = [key for key, value in lists.items() if isinstance(value[0], dict) and not is_chat(value)]
    if any(map(is_chat, lists.values())) or any(isinstance(value, str) for value in known):
        return [document]
    if len(tables) > 1:
        raise CutawayError(f"{source.name} holds several lists of records ({listing(tables)}). Save one of them alone.")
    if tables:
        return lists[tables[0]]
    if lists and len({len(value) for value in lists.values()}) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if document and all(isinstance(part, dict) for part in document.values()):
        if known:  # {column: {row: cell}}
            rows = dict.fromkeys(chain(*document.values()))
            return [{key: part.get(row) for key, part in document.items()} for row in rows]
        if len(document) > 1:  # {id: record}
            return [{"id": key, **part} for key, part in document.items()]
        return _rows_of(*document.values(), source)  # type: ignore[call-arg]
    return [document]


def _as_record(row: Any) -> dict[str, Any]:
    if isinstance(row, list) and not is_chat(row):
        return {f"column {place}": cell for place, cell in enumerate(row, 1)}
    return row if isinstance(row, dict) else {"text": row}


def _flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    flat = {}
    for key, cell in record.items():
        if isinstance(cell, dict) and depth < _DEEPEST_COLUMN and not is_chat([cell]):
            flat.update(_flatten(cell, f"{prefix}{key}.", depth + 1))
        else:
            flat[prefix + key] = cell
    return flat
