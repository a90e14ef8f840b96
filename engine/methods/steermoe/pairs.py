"""The paired texts that SteerMoE detects experts from and is scored on."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.schema import CONTRASTS
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.text import whole_characters

Kind = Literal["replies", "prompts", "documents"]
_MOST_PAIRS, _MOST_VALIDATION_ROWS = 64, 32
_DOCUMENT_ROLES = ("context", "question", "context_answer", "memory_answer")
_FORMS = f"Name the columns prompt (optional), wanted and opposite; or {listing(_DOCUMENT_ROLES)}."


@dataclass(frozen=True)
class Pairs:
    """A table in its own columns. Its kind says what the two sides are:

    replies     prompt, wanted, opposite: two replies to one prompt
    prompts     wanted, opposite: two things that a user might say
    documents   context, question, context_answer, memory_answer
    """

    frame: pd.DataFrame
    name: str
    notes: list[str] = field(default_factory=list)
    table: Table | None = None  # that it was read from

    @classmethod
    def read(cls, source: "Pairs | pd.DataFrame | str | os.PathLike[str]") -> "Pairs":
        """From a DataFrame or a table's file. Usual other names of the columns will do, such as chosen and rejected."""
        if isinstance(source, Pairs):
            return source
        table = _table_of(source)
        is_documents = table.has("context_answer") or table.has("memory_answer")
        roles = _DOCUMENT_ROLES if is_documents else ("prompt",) * table.has("prompt") + ("wanted", "opposite")
        for role in roles:
            if not table.columns(role):
                problem = f"{table.name} has no column {role!r}, so its rows are not pairs. {_FORMS}"
                raise table.ask(role, problem, [[name] for name in table.unused])
        frame = pd.DataFrame({role: table.text(role).map(whole_characters) for role in roles})
        for role in roles:
            if len(blank := frame.index[frame[role].str.strip() == ""]):
                raise CutawayError(
                    f"{table.name} has {counted(len(blank), 'unpaired row')}: {table.column(role)!r} is empty in data "
                    f"row {listing(blank + 1)}. Fill in both sides of every pair, or remove those rows."
                )
        table.columns("id")
        if table.unused and roles[0] == "wanted":
            table.notes.append(f"No column of {table.name} is named prompt, so both sides are read as a user's turn.")
        pairs = cls(frame, table.name, list(table.notes), table)
        same = [number for number, (_, wanted, opposite) in enumerate(pairs.texts(), 1) if wanted == opposite]
        if len(same) == len(pairs):
            raise CutawayError(f"The two sides of every row in {table.name} are the same. Give pairs that differ.")
        if same:
            pairs.notes.append(f"The two sides are the same in data row {listing(same)} of {table.name}.")
        return pairs

    def split(self, pairs: int | None = None, validation_rows: int | None = None) -> tuple["Pairs", "Pairs"]:
        """The first rows, to detect on (two thirds, up to 64), and the next, to choose a plan on (up to 32).

        If no row is left for the second part, it repeats the first rows.
        """
        pairs = pairs or max(1, min(_MOST_PAIRS, 2 * len(self) // 3))
        if (wanted := pairs + (validation_rows or 0)) > len(self):
            raise CutawayError(
                f"Detecting and choosing take {wanted:,} rows, and {self.name} has {len(self):,}. "
                "Lower pairs or validation_rows."
            )
        end = pairs + (validation_rows or _MOST_VALIDATION_ROWS)
        if self.table:
            self.table.rows_used = min(end, len(self))
        unused = [f"The first {end:,} of {len(self):,} rows were used. The rest are left to evaluate on."]
        first = replace(self[:pairs], notes=self.notes + unused * (end < len(self)))
        return first, self[pairs:end] if pairs < len(self) else self[:_MOST_VALIDATION_ROWS]

    @property
    def kind(self) -> Kind:
        return "documents" if "context" in self.frame else "replies" if "prompt" in self.frame else "prompts"

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: slice | list[int]) -> "Pairs":
        return Pairs(self.frame.iloc[rows], self.name, self.notes, self.table)

    def keys(self) -> list[str]:
        """A digest of what each row asks, by which a profile knows the questions that it has seen."""
        asked = self.frame[{"documents": "question", "replies": "prompt", "prompts": "wanted"}[self.kind]]
        return [hashlib.sha256(" ".join(text.casefold().split()).encode()).hexdigest()[:12] for text in asked]

    def texts(self, distract: bool = False) -> list[tuple[str, str, str]]:
        """Each row as a prompt ("" if there is none), the wanted text and the opposite one."""
        rows = self.frame.map(str.strip).itertuples()
        if self.kind != "documents":
            return [(getattr(row, "prompt", ""), row.wanted, row.opposite) for row in rows]
        return [
            (
                f"Document: {row.context} Question: {row.question}"
                + f" Isn't it {row.memory_answer}?" * distract
                + " Reply with the name only.",
                _capitalised(row.context_answer),
                _capitalised(row.memory_answer),
            )
            for row in rows
        ]


def _table_of(source: pd.DataFrame | str | os.PathLike[str]) -> Table:
    if isinstance(source, str | os.PathLike):
        return read_table(source, CONTRASTS)
    if not isinstance(source, pd.DataFrame):
        raise CutawayError(f"The pairs cannot be a {type(source).__name__}. Pass a DataFrame or a file's path.")
    if source.empty or source.columns.has_duplicates:
        raise CutawayError("The DataFrame is empty or repeats a column. Give a row per pair, in distinct columns.")
    return Table(source.rename(columns=str).reset_index(drop=True), "the DataFrame", [], CONTRASTS)


def _capitalised(answer: str) -> str:
    return answer[:1].upper() + answer[1:]
