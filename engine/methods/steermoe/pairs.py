"""The paired texts that SteerMoE detects experts from and is scored on."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.text import whole_characters

Kind = Literal["replies", "prompts", "documents"]
MOST_ROWS = 10_000
_MOST_PAIRS, _MOST_VALIDATION_ROWS = 64, 32
_DOCUMENT_COLUMNS = {
    "context": ("context", "document", "passage"),
    "question": ("question", "query", "prompt"),
    "context_answer": ("context_answer", "document_answer", "faithful_answer"),
    "memory_answer": ("memory_answer", "remembered_answer", "original_answer"),
}
_PAIR_COLUMNS = {
    "prompt": ("prompt", "question", "instruction", "query", "input", "user"),
    "wanted": ("wanted", "chosen", "positive", "preferred", "desired", "target", "side_1", "text_a", "a"),
    "opposite": ("opposite", "rejected", "negative", "unwanted", "undesired", "side_2", "text_b", "b"),
}
_KNOWN = {name for names in (_DOCUMENT_COLUMNS | _PAIR_COLUMNS).values() for name in names if len(name) > 1}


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

    @classmethod
    def read(cls, source: "Pairs | pd.DataFrame | str | os.PathLike[str]") -> "Pairs":
        """From a DataFrame or a table's file. Usual other names of the columns will do, such as chosen and rejected."""
        if isinstance(source, Pairs):
            return source
        table = _table_of(source)
        if len(table.frame) > MOST_ROWS:
            raise CutawayError(
                f"{table.name} has {len(table.frame):,} rows, and the limit is {MOST_ROWS:,}. Use a sample."
            )
        columns = _find_columns(table)
        cells = table.frame[list(columns.values())].astype("str").fillna("").set_axis(list(columns), axis=1)
        frame = cells.map(whole_characters).reset_index(drop=True)
        for role, name in columns.items():
            if role != "id" and len(blank := frame.index[frame[role].str.strip() == ""]):
                raise CutawayError(
                    f"{table.name} has {counted(len(blank), 'unpaired row')}: {name!r} is empty in data row "
                    f"{listing(blank + 1)}. Fill in both sides of every pair, or remove those rows."
                )
        pairs = cls(frame, table.name, list(table.notes))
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
        unused = [f"The first {end:,} of {len(self):,} rows were used. The rest are left to evaluate on."]
        first = replace(self[:pairs], notes=self.notes + unused * (end < len(self)))
        return first, self[pairs:end] if pairs < len(self) else self[:_MOST_VALIDATION_ROWS]

    @property
    def kind(self) -> Kind:
        return "documents" if "context" in self.frame else "replies" if "prompt" in self.frame else "prompts"

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: slice | list[int]) -> "Pairs":
        return Pairs(self.frame.iloc[rows], self.name, self.notes)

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
        return read_table(source, _KNOWN)
    if not isinstance(source, pd.DataFrame):
        raise CutawayError(f"The pairs cannot be a {type(source).__name__}. Pass a DataFrame or a file's path.")
    if source.empty or source.columns.has_duplicates:
        raise CutawayError("The DataFrame is empty or repeats a column. Give a row per pair, in distinct columns.")
    return Table(source.rename(columns=str), "the DataFrame", [])


def _find_columns(table: Table) -> dict[str, str]:
    is_documents = any(table.find(_DOCUMENT_COLUMNS[role]) for role in ("context_answer", "memory_answer"))
    found = {role: table.find(names) for role, names in (_DOCUMENT_COLUMNS if is_documents else _PAIR_COLUMNS).items()}
    if missing := [role for role, name in found.items() if name is None and role != "prompt"]:
        raise CutawayError(
            f"{table.name} has no column {' or '.join(map(repr, missing))}, so its rows are not pairs. "
            f"It has: {listing(table.frame.columns)}. Name the columns prompt (optional), wanted and opposite; "
            "or context, question, context_answer and memory_answer."
        )
    columns = {role: name for role, name in ({"id": table.find(["id"])} | found).items() if name}
    if unused := [name for name in table.frame.columns if name not in columns.values()]:
        is_promptless = not is_documents and "prompt" not in columns
        hint = " No column is named prompt, so both sides are read as a user's turn." * is_promptless
        table.notes.append(f"Not used from {table.name}: {listing(unused)}.{hint}")
    return columns


def _capitalised(answer: str) -> str:
    return answer[:1].upper() + answer[1:]
