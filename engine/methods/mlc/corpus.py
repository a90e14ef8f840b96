"""Parallel prompts: a row per prompt, a column per language, and a topic."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing, suggest
from cutaway.engine.inputs.formats.grids import one_spelling, plain_name
from cutaway.engine.inputs.formats.tables import Table, read_table

_ENGLISH = ("en", "english", "eng", "en_us", "en_gb", "eng_latn", "prompt_en", "text_en")
_ROLES = {"topic": ("topic", "category", "domain", "label"), "split": ("split",), "answer": ("answer", "response")}
_NO_LANGUAGE = {"row", "index", "intent", "source", "note", "notes", "comment", "comments"}
_SPLITS = {"train": False, "training": False, "test": True, "validation": True, "valid": True, "dev": True, "val": True}
_TEST_SHARE = 0.3
MOST_LANGUAGES = 64


@dataclass(frozen=True)
class Corpus:
    name: str
    prompts: pd.DataFrame  # a column per language, English first
    topics: pd.Series
    is_test: np.ndarray
    answers: pd.DataFrame  # the right ones, in the languages that have them. Only English ones are trained on.
    notes: list[str] = field(default_factory=list)

    def covered_by(self, topic: str | None) -> tuple[str, np.ndarray]:
        """The topic to decline, which is the commonest unless one is named, and which rows it covers."""
        folded = self.topics.str.casefold()
        wanted = topic.strip().casefold() if topic else folded.value_counts(sort=False).idxmax()
        covered = (folded == wanted).to_numpy()
        if not covered.any():
            raise CutawayError(f"{self.name} has no topic {topic!r}. {suggest(str(wanted), folded.unique())}")
        name = self.topics[covered].iloc[0]
        for side, rows in (("training", ~self.is_test), ("test", self.is_test)):
            if covered[rows].all() or not covered[rows].any():
                raise CutawayError(
                    f"The {side} rows of {self.name} need prompts on {name!r} and prompts on other topics. Add rows."
                )
        return name, covered


def read_corpus(source: Any, wanted: tuple[str, ...], seed: int) -> Corpus:
    """`wanted` names the languages beside English. If it is empty, every other column of text is one."""
    table = read_table(source, [*_ENGLISH, *(name for names in _ROLES.values() for name in names)])
    cells = table.frame.astype("str").fillna("").apply(lambda column: column.str.replace("\r\n", "\n").str.strip())
    english, found = table.find(_ENGLISH), {role: table.find(names) for role, names in _ROLES.items()}
    if not english or not found["topic"]:
        raise CutawayError(
            f"{table.name} has the columns {listing(cells.columns, most=20)}. "
            "It needs one named topic, one named en, and one for each other language."
        )
    notes = list(table.notes)
    if wanted:
        others = [str(table.find((), name, "languages")) for name in wanted]
    else:
        others = [c for c in cells if c not in (english, *found.values()) and _is_language(c, cells[c])]
        if unused := [column for column in cells if column not in (english, *found.values(), *others)]:
            notes.append(f"Not read as languages: {listing(unused)}. Name the languages to change that.")
    languages = list(dict.fromkeys([english, *others]))
    if not 2 <= len(languages) <= MOST_LANGUAGES:
        raise CutawayError(
            f"{table.name} has {counted(len(languages), 'language')}, and 2 to {MOST_LANGUAGES} can be compared. "
            "Give each a column, or name them with languages."
        )
    for column in (*languages, found["topic"], *filter(None, [found["answer"]])):
        if len(empty := np.flatnonzero(cells[column] == "") + 1):
            fix = ", or name the languages to use" if column in languages[1:] else ""
            raise CutawayError(
                f"{table.name} lacks {column!r} in {counted(len(empty), 'row')} ({listing(empty, most=5)}). "
                f"Every row needs its topic and every language: fill in those rows or remove them{fix}."
            )
    topics = one_spelling(cells[found["topic"]])
    is_test = _given_split(table, cells[found["split"]]) if found["split"] else _split(cells[english], topics, seed)
    if repeated := int(cells[english][is_test].isin(cells[english][~is_test]).sum()):
        notes.append(f"Also among the training rows, which flatters the rates: {counted(repeated, 'test prompt')}.")
    answers = pd.DataFrame({english: cells[found["answer"]]} if found["answer"] else {})
    return Corpus(table.name, cells[languages], topics, is_test, answers, notes)


def _is_language(name: str, column: pd.Series) -> bool:
    """By its cells too, since `id` is Indonesian in one table and a row number in another."""
    filled = column[column != ""]
    is_code = filled.str.fullmatch(r"[A-Za-z_\-]*[0-9][0-9A-Za-z_.\-]*|[0-9a-f\-]{8,}")
    is_mark = len(filled) > 2 and filled.nunique() == 1
    return plain_name(name) not in _NO_LANGUAGE and not is_mark and not (len(filled) and is_code.mean() > 0.5)


def _given_split(table: Table, column: pd.Series) -> np.ndarray:
    sides = column.str.casefold().map(_SPLITS)
    if sides.isna().any():
        row = int(sides.isna().argmax())
        raise CutawayError(f"Row {row + 1} of {table.name} has the split {column.iloc[row][:40]!r}. Use train or test.")
    return sides.to_numpy(bool)


def _split(english: pd.Series, topics: pd.Series, seed: int) -> np.ndarray:
    """Topic by topic. Copies of a prompt stay on one side."""
    random, held = np.random.default_rng(seed), set()
    for _, part in english.groupby(topics.str.casefold()):
        distinct = random.permutation(part.unique().tolist())
        held.update(distinct[: round(_TEST_SHARE * len(distinct))].tolist())
    return english.isin(held).to_numpy()
