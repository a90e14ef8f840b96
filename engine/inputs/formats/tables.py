"""Any file of rows as frames of up to 1,000 rows each, so that a long one need not fit in memory."""

import codecs
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from cutaway.engine.context import ReadOptions, read_options
from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats import delimited, records, rows, workbooks
from cutaway.engine.inputs.limits import require_shape, require_size
from cutaway.engine.inputs.schema import ANY_TABLE, Schema, plain_name
from cutaway.engine.references import is_example, locate

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Unicode, and Windows' own. Among all that chardet knows, it picks rare ones for short files.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp874", "cp932", "cp949", "gb18030", "big5hkscs"]
_ENCODINGS += [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ENCODINGS += [f"cp{page}" for page in range(1250, 1259)]


class Source:
    """One file being read: what is expected of it, and what was found out on the way."""

    def __init__(
        self, reference: str | os.PathLike[str], schema: Schema = ANY_TABLE, chosen: Iterable[str | None] = ()
    ) -> None:
        self.reference, self.path, self.schema = os.fspath(reference), locate(reference), schema
        self.name, self.notes = self.path.name, list[str]()
        self.options = ReadOptions() if is_example(self.reference) else read_options()
        self.known = schema.names | {plain_name(name) for name in (*chosen, *read_options().roles.values()) if name}
        self.encoding: str | None = None
        self.separator: str | None = None
        self.ends_in_total = False

    def parts(self) -> Iterator[pd.DataFrame]:
        count = 0
        for part in self._parts():
            self.require_shape(count := count + len(part), part.shape[1])
            yield from [part] * (not part.empty)
        if not count:
            raise CutawayError(f"{self.name} holds no rows. Check that it is the right file.")

    def require_shape(self, count: int, columns: int = 1) -> None:
        require_shape(self.name, count, columns, self.schema)

    def is_text(self) -> bool:
        return not _opening_of(file_at(self.path)).startswith((b"PAR1", b"\x1f\x8b", *_WORKBOOK_MARKS))

    def lines(self) -> Iterator[str]:
        """The text, without the fence that a table copied from a chat has around it."""
        if self.encoding is None:
            self.encoding = self.options.encoding or _encoding_of(self.path, self.notes)
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                first = file.readline().lstrip("\ufeff")
                is_fenced = first.startswith("```") and self.path.suffix.lower() != ".txt"
                yield from [first] * (not is_fenced)
                yield from (line for line in file if line != "\x1a" and not (is_fenced and line.strip() == "```"))
        except UnicodeError as error:
            raise CutawayError(
                f"{self.name} is not all {self.encoding}. Save it as UTF-8, or name its encoding with encoding."
            ) from error

    def _parts(self) -> Iterator[pd.DataFrame]:
        # The contents decide, since a spreadsheet's ".xls" is often text, and a ".csv" a workbook.
        opening, suffix = _opening_of(file_at(self.path)), self.path.suffix.lower()
        if opening == b"PAR1":
            from cutaway.engine.inputs.formats.parquet import parquet_parts

            return parquet_parts(self)
        if opening in _WORKBOOK_MARKS:
            return self._one_sheet()
        if opening.startswith(b"\x1f\x8b"):
            raise CutawayError(f"{self.name} is compressed. Unpack it first.")
        if suffix in (".json", ".jsonl", ".ndjson") or records.is_json(self):
            return records.json_parts(self)
        return delimited.delimited_parts(self, may_be_lines=suffix not in (".csv", ".tsv", ".tab", ".xls"))

    def _one_sheet(self) -> Iterator[pd.DataFrame]:
        sheets = workbooks.sheets_of(self.path)
        named = [name for name, grid in sheets.items() if any(rows.count_known(row, self.known) for row in grid[:30])]
        chosen = named[0] if named else max(sheets, key=lambda name: len(sheets[name]), default="")
        if others := [name for name in sheets if name != chosen]:
            self.notes.append(f"Sheet {chosen!r} of {self.name} was read, and not: {listing(others)}.")
        self.require_shape(len(sheets.get(chosen, ())) - rows.MOST_TITLE_ROWS)
        return rows.to_parts(iter(sheets.get(chosen, ())), self)


def read_sheets(
    source: str | os.PathLike[str], schema: Schema, chosen: Iterable[str | None]
) -> dict[str, tuple[Source, list[pd.DataFrame]]]:
    """Each sheet that has rows. A file that is no workbook has none."""
    path, found = file_at(source), {}
    for sheet, grid in (workbooks.sheets_of(path) if _opening_of(path) in _WORKBOOK_MARKS else {}).items():
        file = Source(source, schema, chosen)
        file.require_shape(len(grid) - rows.MOST_TITLE_ROWS, len(grid[0]))
        if parts := list(rows.to_parts(iter(grid), file)):
            found[sheet] = (file, parts)
    return found


def file_at(source: str | os.PathLike[str]) -> Path:
    path = locate(source)
    if not path.is_file():
        raise CutawayError(f"{path} is a folder. Name one file in it.")
    require_size(path.name, path.stat().st_size)
    return path


def _opening_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _encoding_of(path: Path, notes: list[str]) -> str:
    import chardet

    content = path.read_bytes().replace(b"\x1b[", b"")  # a log's colour codes would pass for binary data
    encoding = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise CutawayError(f"{path.name} is not a text file. If it is one, name its encoding with encoding.")
    if not (encoding := codecs.lookup(encoding).name).startswith(("utf", "ascii")):
        notes.append(f"{path.name} is not Unicode, and was read as {encoding}. If letters look wrong, set encoding.")
    return encoding
