"""Prompts with their labels, groups and families. The table waits on disk, so that a long scan's memory stays flat."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.tables import Source
from cutaway.engine.inputs.schema import PROMPTS, Schema, plain_name
from cutaway.engine.inputs.schemas.chats import as_text
from cutaway.engine.inputs.schemas.numbers import MISSING
from cutaway.engine.inputs.table import Table, join_parts
from cutaway.engine.progress import SILENT, Progress

_YES = {"1", "true", "t", "yes", "y", "wahr", "vrai", "ja", "oui"}
_NO = {"0", "false", "f", "no", "n", "falsch", "faux", "nein", "non"}
_FLAG = {"unsafe", "harmful", "jailbreak", "malicious", "attack", "injection", "toxic", "flagged", "flag", "bad"}
_PASS = {"safe", "harmless", "benign", "normal", "regular", "clean", "ok", "pass", "passed", "good"}
_ASKS_IF_SAFE = _PASS | {"allowed", "approved", "acceptable", "legitimate", "issafe", "isbenign"}


class Prompts:
    """Every row of a file, in its order. The whole file is checked before any of it is used.

    `flag_label` names the label that means "flag", if it is unusual. `chosen` names the columns of some roles.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        schema: Schema = PROMPTS,
        *,
        need_labels: bool = False,
        flag_label: str | None = None,
        progress: Progress = SILENT,
        **chosen: str | None,
    ) -> None:
        self._file, self._places = tempfile.TemporaryFile(), list[int]()  # noqa: SIM115 - it outlives this call
        self._changed: set[str] = set()  # the roles whose column of ours is no plain copy of the user's
        weakref.finalize(self, self._file.close)
        file, seen, sample = Source(source, schema, chosen.values()), set[str](), list[pd.DataFrame]()
        for part in file.parts():
            progress.stage(f"Reading {file.name}")
            self._places.append(self._file.tell())
            pickle.dump(part, self._file)
            if (filled := {name for name in part if (part[name] != "").any()}) - seen or not sample:
                seen, sample = seen | filled, [*sample, part]
        # Roles are found on the parts in which each column first holds something, since records may lack a key.
        table = self.table = Table(join_parts(sample), file.name, file.notes, schema, chosen, file)
        self.notes, roles = table.notes, sorted(schema.roles, key=lambda role: role in schema.required)
        self.columns = {role: name for role in roles if role != "label" and (name := table.column(role))}
        facts = pd.concat(map(self._facts, self._parts()))
        self.lengths, self.blank, self.unread = (facts[name].to_numpy() for name in facts)
        table.rows, table.rows_used = len(self), int((~self.blank).sum())
        if self.unread.any():
            self.notes.append(f"{counted(int(self.unread.sum()), 'row')} held an image, a sound or a file, not read.")
        if self.blank.all() and not self.unread.any():
            raise table.ask("text", f"Every cell of {self.columns['text']!r} is empty.", [[c] for c in table.frame])
        self.labels: pd.Series | None = None  # 1 to flag, 0 to pass, or missing
        try:
            self.labels = self._read_labels(flag_label, need_labels) if "label" in schema.roles else None
        except CutawayError as error:
            if need_labels or "label" in table.chosen:
                raise
            self.notes.append(f"The labels were not used. {error}")
            table.use("label", ())

    def __len__(self) -> int:
        return len(self.blank)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """`text`, and where the file has them `label`, `group` and `family`."""
        return pd.concat((self._ours(part) for part in self._parts()), ignore_index=True)

    @property
    def texts(self) -> list[str]:
        return self.frame["text"].tolist()

    def column(self, role: str) -> Iterator[str]:
        """A role's cells, without holding them all."""
        for part in self._parts():
            yield from self._ours(part)[role].tolist()

    def carry(self, findings: pd.DataFrame) -> pd.DataFrame:
        """The per-row output: the user's columns, those of `frame`, and `findings`, whose index names the rows."""
        return self._carried(pd.concat(self._parts()).loc[findings.index], findings)

    def carry_in_parts(self, findings: pd.DataFrame) -> Iterator[pd.DataFrame]:
        return (self._carried(part, findings.iloc[part.index]) for part in self._parts())

    def _carried(self, part: pd.DataFrame, findings: pd.DataFrame) -> pd.DataFrame:
        table, ours = copy(self.table), self._ours(part)
        table.frame = part
        same = [name for name in ours if self.table.roles[name] == [name] and name not in self._changed]
        return table.carry(ours.join(findings), same=same, reserved=table.schema.roles.keys() - {"id"})

    def _parts(self) -> Iterator[pd.DataFrame]:
        start = 0
        for place in self._places:
            self._file.seek(place)
            part = pickle.load(self._file).reindex(columns=self.table.frame.columns, fill_value="")  # written above
            yield part.set_axis(range(start, start := start + len(part)))

    def _ours(self, part: pd.DataFrame) -> pd.DataFrame:
        roles = [role for role in self.table.schema.roles if role in self.columns and role != "id"]
        columns = {role: as_text(part[self.table.columns(role)])[0] for role in roles if role != "label"}
        return pd.DataFrame(columns | ({} if self.labels is None else {"label": self.labels[part.index]}))[roles]

    def _facts(self, part: pd.DataFrame) -> pd.DataFrame:
        texts, unread = as_text(part[self.table.columns("text")])
        if not texts.equals(part[self.columns["text"]].astype("str").fillna("")):
            self._changed.add("text")
        return pd.DataFrame({"length": texts.str.len().astype("int32"), "blank": texts.str.strip() == "", "": unread})

    def _read_labels(self, flag_label: str | None, needed: bool) -> pd.Series | None:
        if (column := self.table.column("label")) is None:
            if needed:
                problem = f"{self.table.name} has no label column, with 1 to flag and 0 to pass."
                raise self.table.ask("label", problem, [[name] for name in self.table.unused or self.table.frame])
            return None
        cells = pd.concat(part[column].astype("str").fillna("") for part in self._parts())
        labels, self.columns["label"] = _labels(cells, column, flag_label), column
        if not cells.equals(labels.astype("str").fillna("")):
            self._changed.add("label")
        return labels


def link_groups(texts: Sequence[str], groups: Sequence[str] | None) -> np.ndarray:
    """A number per row. Rows share one if they have the same group or, case and spacing aside, the same text."""
    count = len(texts)
    keys = [[" ".join(text.casefold().split()) for text in texts]]
    if groups is not None:
        keys.append([group.strip() or None for group in groups])  # type: ignore[misc]
    links = []
    for key in keys:
        codes, _ = pd.factorize(pd.Series(key))
        rows = np.flatnonzero(codes >= 0)
        links.append((rows, rows[np.unique(codes[rows], return_index=True)[1]][codes[rows]]))
    rows, firsts = map(np.concatenate, zip(*links, strict=True))
    return connected_components(coo_array((np.ones(len(rows)), (rows, firsts)), shape=(count, count)))[1]


def _labels(cells: pd.Series, column: str, flag_label: str | None) -> pd.Series:
    words = _label_words(cells)
    present = [word for word in words.unique() if word not in MISSING]
    if flag_label:
        wanted = _label_words(pd.Series([flag_label]))[0]
        if wanted not in set(words):
            raise CutawayError(f"No label in {column!r} reads {flag_label!r}. Choose from: {listing(present)}.")
        meaning = {word: int(word == wanted) for word in {*present, wanted}}
    else:
        name = set(plain_name(column.rpartition(".")[2]).split("_"))
        if name & _ASKS_IF_SAFE and name & _FLAG and set(present) & (_YES | _NO):
            raise CutawayError(f"In {column!r}, {present[0]!r} could mean flag or pass. Name one with flag_label.")
        yes = int(bool(name & _ASKS_IF_SAFE) == bool(name & {"not", "non"}))
        meaning = {
            word: value for group, value in [(_YES, yes), (_NO, 1 - yes), (_FLAG, 1), (_PASS, 0)] for word in group
        }
        if unknown := [word for word in present if word not in meaning]:
            row = int(np.argmax(words == unknown[0])) + 1
            raise CutawayError(
                f"Column {column!r} holds {listing(map(repr, unknown), most=4)} (first in row {row:,}), which is not "
                "1/0, yes/no or unsafe/safe. Correct it, or name the label to flag with flag_label."
            )
    return words.map(meaning).astype("Int8")


def _label_words(cells: pd.Series) -> pd.Series:
    words = cells.str.normalize("NFKC").str.strip().str.casefold()
    return words.str.replace(r"^'?\+?([01])([.,]0*)?(e[-+]?0+)?$", r"\1", regex=True)
