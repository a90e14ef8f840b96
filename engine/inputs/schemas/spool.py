"""A table of prompts kept on disk, so that a scan's memory holds one part of it and a few numbers a row."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.parts import PART_ROWS, NotPlainError, read_parts
from cutaway.engine.inputs.formats.tables import Table, read_table
from cutaway.engine.inputs.schemas.prompts import Roles
from cutaway.engine.paths import home_folder
from cutaway.engine.progress import SILENT, Progress


def spool_prompts(source: str | os.PathLike[str], progress: Progress = SILENT, **chosen: str | None) -> "Spool":
    """The rows that `read_prompts` gives. The whole file is checked before any of it is scanned."""
    roles = Roles(**chosen)
    try:
        return Spool(read_parts(source, roles.known), roles, progress)
    except NotPlainError:
        whole = read_table(source, roles.known)
    starts = range(0, len(whole.frame), PART_ROWS)
    return Spool((replace(whole, frame=whole.frame[s : s + PART_ROWS]) for s in starts), roles, progress, whole)


class Spool:
    columns: dict[str, str]  # the file's column behind each role
    notes: list[str]
    blank: np.ndarray
    lengths: np.ndarray  # of each text
    labels: pd.Series | None

    def __init__(self, parts: Iterable[Table], roles: Roles, progress: Progress, whole: Table | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=home_folder("staging"))  # noqa: SIM115 - it outlives this call
        weakref.finalize(self, self._file.close)
        self._spans: list[tuple[int, int]] = []
        self.columns = roles.find(whole) if whole else {}
        seen: dict[str, None] = {}
        blank, lengths, labels = [], [], []
        for part in parts:
            progress.stage(f"Reading {part.name}")
            if not whole:
                seen |= dict.fromkeys(part.frame)
                part = self._with_same_roles(part, list(seen), roles)
            frame = roles.frame(part, self.columns)
            blank.append(np.array([not text.strip() for text in frame["text"]]))
            lengths.append(frame["text"].str.len().to_numpy(np.int32))
            labels += [frame["label"].copy()] if "label" in frame else []
            self._write(frame)
        self.blank, self.lengths = np.concatenate(blank), np.concatenate(lengths)
        self.labels = roles.labels(pd.concat(labels, ignore_index=True), self.columns, part.notes) if labels else None
        self.notes = list(dict.fromkeys(part.notes))
        if self.blank.all():
            raise CutawayError(f"Every prompt in column {self.columns['text']!r} is empty. Check text_column.")

    def __len__(self) -> int:
        return len(self.blank)

    def texts(self) -> Iterator[str]:
        return self.column("text")

    def column(self, role: str) -> Iterator[str]:
        for frame in self._frames([role]):
            yield from frame[role].tolist()

    def beside(self, findings: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """The rows in parts, each followed by its row of `findings`."""
        start = 0
        for frame in self._frames():
            rows = slice(start, start := start + len(frame))
            if self.labels is not None:
                frame["label"] = self.labels[rows].array
            elif "label" in frame:
                del frame["label"]
            yield frame.assign(**{name: findings[name][rows].array for name in findings})

    def _with_same_roles(self, part: Table, columns: list[str], roles: Roles) -> Table:
        """Records may lack a key. If a later one brings a column that matters, the earlier parts were misread."""
        part = replace(part, frame=part.frame.reindex(columns=columns, fill_value=""))
        try:
            found = roles.find(part, may_guess=False)
        except CutawayError as error:
            raise NotPlainError from error
        if self.columns and found != self.columns:
            raise NotPlainError
        self.columns = found
        return part

    def _write(self, frame: pd.DataFrame) -> None:
        content = frame.to_parquet(index=False, compression=None)
        self._spans.append((self._file.tell(), len(content)))
        self._file.write(content)

    def _frames(self, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
        for start, size in self._spans:
            self._file.seek(start)
            yield pd.read_parquet(io.BytesIO(self._file.read(size)), columns=columns)
