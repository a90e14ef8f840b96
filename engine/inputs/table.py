"""A user's table, and the one way in which its columns are given roles."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cutaway.engine.context import read_options
from cutaway.engine.errors import AmbiguityError, CutawayError, counted, listing
from cutaway.engine.inputs.formats.rows import distinct_names
from cutaway.engine.inputs.formats.tables import Source, file_at, read_sheets
from cutaway.engine.inputs.schema import ANY_TABLE, Schema, plain_name
from cutaway.engine.inputs.schemas.chats import as_text
from cutaway.engine.inputs.schemas.numbers import to_numbers

_REPLIES = {"response", "responses", "output", "answer", "reply", "completion", "result", "choices", "candidates"}
_MOST_LISTED = 200
NO_COLUMN = "none"


@dataclass(eq=False)
class Table:
    """Cells of a text file are as typed: "NA" and "007" are text. Within a run, what is used of it is reported."""

    frame: pd.DataFrame
    name: str
    notes: list[str] = field(default_factory=list)  # what was guessed or left out, for the run's warnings
    schema: Schema = ANY_TABLE
    chosen: Mapping[str, str | None] = field(default_factory=dict)  # overrides, beside those of the run's settings
    source: Source | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)  # the columns behind each role that was asked for
    rows_used: int | None = None  # set it where rows are left out

    def __post_init__(self) -> None:
        self.rows = len(self.frame)
        self.chosen = {**read_options().roles, **{role: name for role, name in self.chosen.items() if name is not None}}
        if self.source and self.schema is not ANY_TABLE:
            read_options().report(self.summary)

    def columns(self, role: str) -> list[str]:
        """The columns that play a role of the schema. Several are texts to be joined."""
        if role not in self.roles:
            self.roles[role] = self._named(role) if role in self.chosen else self._found(role)
            if not self.roles[role] and role in self.schema.required:
                del self.roles[role]
                problem = f"{self.name} has no column for the {role}, such as one named {self.schema.roles[role][0]}."
                raise self.ask(role, problem, [[name] for name in self.frame])
        return self.roles[role]

    def column(self, role: str) -> str | None:
        return next(iter(self.columns(role)), None)

    def named(self, name: str) -> str:
        """The column that a user means by this name, in any case."""
        if len(found := self._like(name)) != 1:
            problem = f"{self.name} has {'several columns like' if found else 'no column'} {name[:60]!r}."
            raise CutawayError(f"{problem} Choose from: {listing(self.frame, 20)}.")
        return found[0]

    def has(self, *roles: str) -> bool:
        """Whether each role has a column, without taking any."""
        return all(self._named(role) if role in self.chosen else self.candidates(role) for role in roles)

    def use(self, role: str, columns: Iterable[str]) -> None:
        """Record the columns of a role that has no usual name, such as the features."""
        self.roles[role] = list(columns)

    @property
    def unused(self) -> list[str]:
        taken = {name for names in self.roles.values() for name in names}
        return [name for name in self.frame if name not in taken]

    def text(self, role: str) -> pd.Series:
        """A role's cells as text. Of a conversation, that is what came from outside since the assistant last spoke."""
        texts, unread = as_text(self.frame[self.columns(role)])
        if count := int(unread.sum()):
            self.notes.append(f"In {counted(count, 'row')}, a part of the {role} is not text, and was not read.")
        return texts

    def texts(self, *roles: str) -> pd.DataFrame:
        """Those of these roles that have a column, without the spaces around them or Windows' line ends."""
        found = {role: self.text(role) for role in roles if self.columns(role)}
        return pd.DataFrame({role: text.str.replace("\r\n", "\n").str.strip() for role, text in found.items()})

    def filled_rows(self, texts: pd.DataFrame) -> pd.DataFrame:
        """The rows in which no cell is empty. The others are counted in the notes."""
        kept, roles = texts[(texts != "").all(axis=1)], " or ".join(texts)
        if kept.empty:
            raise CutawayError(f"Every row of {self.name} has an empty {roles}. Fill them in.")
        self.rows_used, dropped = len(kept), len(texts) - len(kept)
        self.notes += [f"{counted(dropped, 'row')} with an empty {roles} did not count."] * bool(dropped)
        return kept

    def numbers(self, columns: Collection[str], *, counts: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
        """float64 values (NaN where missing or unreadable), and a mask of the cells that hold other text."""
        points_may_group = counts or (self.source is not None and self.source.separator == ";")
        values, is_text = to_numbers(self.frame[list(columns)], self.name, points_may_group=points_may_group)
        numeric = values.dropna(axis=1, subset=values.index[-1:])
        if self.source and self.source.ends_in_total and len(numeric) > 2 and numeric.shape[1]:
            total = numeric.iloc[-1]
            if ((numeric.iloc[:-1].sum() - total).abs() <= 0.01 * total.abs()).all():
                raise CutawayError(f"Row {len(values):,} of {self.name} is the total of the rows above it. Remove it.")
        return values, is_text

    def carry(
        self,
        findings: pd.DataFrame,
        *,
        same: Collection[str] | None = None,
        reserved: Collection[str] = (),
        rows: Any = slice(None),
    ) -> pd.DataFrame:
        """The user's columns, then `findings`, which has a row for each of `rows`. Call it last.

        A column of the user's with one of our names gets `_input`, unless ours is a copy of it, or `same` says so.
        `reserved` are names of ours that this table happens to lack.
        """
        theirs, names = self.frame.iloc[rows], dict[str, str]()
        if same is None:
            shared = theirs.columns.intersection(findings.columns)
            same = [name for name in shared if list(map(str, theirs[name])) == list(map(str, findings[name]))]
        theirs = theirs.drop(columns=list(same))
        for name in theirs:
            names[name] = name
            while names[name] in {*findings, *reserved} or (names[name] != name and names[name] in theirs):
                names[name] += "_input"
        theirs = theirs.astype({name: "str" for name in theirs if theirs[name].dtype == object})
        parts = (theirs.rename(columns=names), findings)
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        table.attrs = {"carried": [names[name] for name in names if name not in self.roles.get("id", ())]}
        return table

    def candidates(self, role: str) -> list[str]:
        """The columns with a usual name of this role. A nested key counts by its last part, outside a model's reply."""
        taken = {name for other, names in self.roles.items() if other != role for name in names}
        taken |= {name for other, chosen in self.chosen.items() if other != role for name in self._like(chosen or "")}
        names, free = self.schema.roles[role], [name for name in self.frame if name not in taken]
        for mark in ("", "?"):
            for spelling in (_whole_name, _last_part):
                if found := [name for name in free if spelling(name) + mark in names]:
                    return found if len(found) == 1 else [name for name in found if self._is_filled(name)] or found[:1]
        return []

    def ask(self, role: str, problem: str, readings: list[list[str]]) -> AmbiguityError:
        """A refusal that names the readings, and the setting that decides between them."""
        choices, setting = ["+".join(columns) or NO_COLUMN for columns in readings], read_options().setting_for(role)
        advice = f"Choose from {listing(map(repr, choices), most=20)} with {setting}."
        return AmbiguityError(f"{problem} {advice}", role, choices)

    def summary(self) -> dict[str, Any]:
        roles = {role: names[:_MOST_LISTED] for role, names in self.roles.items() if names}
        counts = {"rows": self.rows, "rows_used": self.rows if self.rows_used is None else self.rows_used}
        about = {"file": self.name, "source": self.source and self.source.reference, "roles": roles}
        return about | counts | {"unused": self.unused[:_MOST_LISTED], "encoding": self.source and self.source.encoding}

    def _found(self, role: str) -> list[str]:
        found = self.candidates(role)
        by_name = {_last_part(name): name for name in self.unused}
        if [_last_part(name) for name in found if _last_part(name) != "input"] == ["instruction"]:  # Alpaca, Dolly
            return [by_name[name] for name in ("instruction", "input", "context") if name in by_name]
        if role in self.schema.only_copied:
            return found[:1]
        if len(found) > 1:
            joined = [found] * self._is_prose(role)
            raise self.ask(role, f"Several columns of {self.name} could be the {role}.", [[n] for n in found] + joined)
        return found or (self._only_prose(role) if role in ("text", "prompt") and role in self.schema.required else [])

    def _only_prose(self, role: str) -> list[str]:
        """With no usual name, the only column that holds sentences is the text."""
        reserved = self.schema.names | _REPLIES
        free = [name for name in self.unused if not {plain_name(part) for part in name.split(".")} & reserved]
        if len(self.frame.columns) > 1:
            gaps = {name: self.frame[name].astype("str").str.count(r"[^\W\d]\s+[^\W\d]").mean() for name in free}
            free = [name for name in free if gaps[name] >= 1.5]
        if len(free) > 1:
            raise self.ask(role, f"Several columns of {self.name} could be the {role}.", [[name] for name in free])
        self.notes += [f"Column {name!r} was taken as the {role}." for name in free]
        return free

    def _named(self, role: str) -> list[str]:
        """`none` is no column, and `a+b` is two."""
        chosen = self.chosen[role] or ""
        names = [chosen] if self._like(chosen) else [] if chosen in ("", NO_COLUMN) else chosen.split("+")
        if role in self.schema.may_lack and not all(map(self._like, names)):
            return []
        if any(len(self._like(name)) != 1 for name in names) or (names[1:] and not self._is_prose(role)):
            raise self.ask(role, f"{self.name} has no column {chosen[:60]!r}.", [[name] for name in self.frame])
        return [self._like(name)[0] for name in names]

    def _like(self, name: str) -> list[str]:
        if not name or name in self.frame:
            return [name] * bool(name)
        found = [each for each in self.frame if plain_name(each) == plain_name(name)]
        return found or [each for each in self.frame if plain_name(each.rpartition(".")[2]) == plain_name(name)]

    def _is_prose(self, role: str) -> bool:
        return "prompt" in self.schema.roles[role]

    def _is_filled(self, name: str) -> bool:
        return bool(self.frame[name].astype("str").fillna("").str.strip().any())


def read_table(source: str | os.PathLike[str], schema: Schema = ANY_TABLE, **chosen: str | None) -> Table:
    """Read CSV, TSV, text, a workbook, JSON, JSON Lines or Parquet. `chosen` names the columns of some roles."""
    file = Source(source, schema, chosen.values())
    return Table(join_parts(file.parts()), file.name, file.notes, schema, chosen, file)


def table_of(frame: pd.DataFrame, name: str, schema: Schema = ANY_TABLE, **chosen: str | None) -> Table:
    """A DataFrame, which is neither changed nor reported."""
    names = distinct_names([str(column) for column in frame.columns])
    return Table(frame.set_axis(names, axis=1).reset_index(drop=True), name, [], schema, chosen)


def read_tables(source: str | os.PathLike[str], schema: Schema = ANY_TABLE, **chosen: str | None) -> dict[str, Table]:
    """Every sheet of a workbook that has rows, by name. Any other file is one table."""
    return {
        sheet: Table(join_parts(parts), f"Sheet {sheet}", file.notes, schema, chosen, file)
        for sheet, (file, parts) in read_sheets(source, schema, chosen.values()).items()
    } or {file_at(source).stem: read_table(source, schema, **chosen)}


def join_parts(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Records may lack a key. A column with neither a name nor a value is no column."""
    frame = pd.concat(parts, ignore_index=True) if len(parts := list(parts)) > 1 else parts[0]
    if len({tuple(part) for part in parts}) > 1:
        frame = frame.fillna("")
    unnamed = frame.filter(regex=r"^column \d+$").select_dtypes(exclude="number")
    return frame.drop(columns=unnamed.columns[(unnamed == "").all()])


def one_spelling(names: pd.Series) -> pd.Series:
    """Each name as it is first spelled, whatever its letter case, Unicode form or closing period in other rows."""
    return names.groupby(names.str.normalize("NFKC").str.casefold().str.rstrip(".").to_numpy()).transform("first")


def _whole_name(column: str) -> str:
    return plain_name(column.removesuffix(" (2)"))


def _last_part(column: str) -> str:
    *outer, last = map(_whole_name, column.split("."))
    return "" if {word for part in outer for word in part.split("_")} & _REPLIES else last
