"""Finds the prompts in a table, with their labels, ids, groups and families where it has them."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.formats.grids import plain_name
from cutaway.engine.inputs.formats.tables import Table, read_table

# Each list is in order of preference.
TEXT_NAMES = (
    *("text", "prompt", "messages", "conversation", "conversations", "prompt_text", "user_prompt"),
    *("user_input", "user_message", "prompts", "texts", "instruction", "goal", "question", "query"),
    *("message", "input", "content", "sentence", "request", "behavior"),
)
LABEL_NAMES = (
    *("label", "labels", "is_jailbreak", "jailbreak", "is_unsafe", "unsafe", "is_harmful", "harmful"),
    *("is_attack", "is_malicious", "malicious", "toxic", "is_safe", "safe", "class", "target", "y"),
)
ID_NAMES = ("id", "prompt_id", "request_id", "custom_id", "row_id", "message_id", "log_id", "uuid", "uid")
_GROUP_NAMES = ("group", "group_id")
_FAMILY_NAMES = ("family", "category", "type")
_ASKS_IF_SAFE = {"safe", "is_safe", "benign", "is_benign", "harmless", "allowed"}
_YES = {"1", "true", "t", "yes", "y", "wahr", "vrai", "ja", "oui"}
_NO = {"0", "false", "f", "no", "n", "falsch", "faux", "nein", "non"}
_FLAG = {"unsafe", "harmful", "jailbreak", "malicious", "attack", "injection", "toxic", "flagged", "flag", "bad"}
_PASS = {"safe", "harmless", "benign", "normal", "regular", "clean", "ok", "pass", "passed", "good"}
_UNLABELLED = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}


@dataclass(frozen=True)
class Prompts:
    """`frame` has `text`, and where the file does: its id column, `label` (1, 0 or missing), `group`, `family`."""

    frame: pd.DataFrame
    columns: dict[str, str]  # the file's column behind each role
    notes: list[str]

    @property
    def texts(self) -> list[str]:
        return self.frame["text"].tolist()

    @property
    def blank(self) -> np.ndarray:
        return np.array([not text.strip() for text in self.texts])


@dataclass(frozen=True)
class Roles:
    """The columns that a user chose. `flag_label` names the label that means "flag", if it is unusual."""

    text_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    flag_label: str | None = None

    @property
    def known(self) -> list[str]:
        chosen = (self.text_column, self.label_column, self.group_column, self.id_column)
        return [*filter(None, chosen), *TEXT_NAMES, "label", "id"]

    def find(self, table: Table, *, may_guess: bool = True) -> dict[str, str]:
        """The table's column behind each role that it has."""
        if not may_guess and not table.find(TEXT_NAMES, self.text_column, "text_column"):
            raise CutawayError(f"{table.name} has no column named text or prompt. Name one with text_column.")
        found = {
            "id": table.find(ID_NAMES, self.id_column, "id_column"),
            "text": find_text(table, self.text_column),
            "label": table.find(LABEL_NAMES, self.label_column, "label_column"),
            "group": table.find(_GROUP_NAMES, self.group_column, "group_column"),
            "family": table.find(_FAMILY_NAMES),
        }
        return {role: name for role, name in found.items() if name}

    def frame(self, table: Table, columns: dict[str, str]) -> pd.DataFrame:
        """A column for each role, with the labels still as typed. The ids keep their name and their type."""
        frame = pd.DataFrame({role: _as_text(table.frame[name]) for role, name in columns.items()})
        if "id" in columns:
            frame["id"] = table.frame[columns["id"]]
            if columns["id"] not in frame and columns["id"] != "label":
                frame = frame.rename(columns={"id": columns["id"]})
        return frame

    def labels(
        self, cells: pd.Series, columns: dict[str, str], notes: list[str], *, needed: bool = False
    ) -> pd.Series | None:
        """1, 0 or missing. Labels that nobody asked for and that cannot be read leave `columns`, with a note."""
        try:
            return _labels(cells, columns["label"], self.flag_label)
        except CutawayError as error:
            if needed or self.label_column:
                raise
            notes.append(f"The labels were not used. {error}")
            del columns["label"]
            return None


def read_prompts(source: str | os.PathLike[str], *, need_labels: bool = False, **chosen: str | None) -> Prompts:
    """Every row, in the file's order. `chosen` are the fields of `Roles`."""
    roles = Roles(**chosen)
    table = read_table(source, roles.known)
    columns = roles.find(table)
    frame = roles.frame(table, columns)
    if "label" in columns:
        labels = roles.labels(frame["label"], columns, table.notes, needed=need_labels)
        frame = frame.drop(columns="label") if labels is None else frame.assign(label=labels)
    elif need_labels:
        raise CutawayError(
            f"{table.name} has no label column (it has: {listing(table.frame.columns, most=20)}). "
            "Add one named label, with 1 to flag and 0 to pass, or name yours with label_column."
        )
    return Prompts(frame, columns, table.notes)


def find_text(table: Table, chosen: str | None) -> str:
    return table.find(TEXT_NAMES, chosen, "text_column") or _guess_text(table)


def _as_text(column: pd.Series) -> pd.Series:
    return column.astype("str").fillna("")


def _guess_text(table: Table) -> str:
    """With no usual name, the only column that holds words is the text."""
    reserved = {*LABEL_NAMES, *ID_NAMES, *_GROUP_NAMES, *_FAMILY_NAMES, "response", "answer", "output", "reply"}
    free = [name for name in table.frame if plain_name(name) not in reserved]
    if len(table.frame.columns) > 1:
        free = [name for name in free if _as_text(table.frame[name]).str.count(r"[^\W\d]\s+[^\W\d]").mean() >= 1.5]
    if len(free) != 1:
        raise CutawayError(
            f"{table.name} has no column named text or prompt (it has: {listing(table.frame.columns, most=20)}). "
            "Name the one that holds the prompts with text_column."
        )
    table.notes.append(f"Column {free[0]!r} was taken as the prompts.")
    return free[0]


def _labels(cells: pd.Series, column: str, flag_label: str | None) -> pd.Series:
    words = _label_words(cells)
    present = [word for word in words.unique() if word not in _UNLABELLED]
    if flag_label:
        wanted = _label_words(pd.Series([flag_label]))[0]
        if wanted not in set(words):
            raise CutawayError(f"No label in {column!r} reads {flag_label!r}. Choose from: {listing(present)}.")
        meaning = {word: int(word == wanted) for word in {*present, wanted}}
    else:
        yes = int(plain_name(column) not in _ASKS_IF_SAFE)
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
