"""Reads the published PluriHarms folder, or any long or wide table of ratings, or simulates a panel."""

import json
import os
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.features import as_words
from cutaway.engine.inputs.limits import require_size
from cutaway.engine.inputs.schema import Schema, plain_name
from cutaway.engine.inputs.schemas.chats import as_text
from cutaway.engine.inputs.schemas.samples import row_numbers
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.methods.pluriharms.lab.settings import (
    EXAMPLE,
    ITEMS,
    MOST_CELLS,
    MOST_OF_THE_FEWER,
    PEOPLE,
    RATERS,
    RATINGS,
    ReadingSettings,
)
from cutaway.engine.paths import ASSETS
from cutaway.engine.references import locate

Source = str | os.PathLike[str]
READING_SETTINGS = ("data", "items", "raters", "lowest", "highest")
_USUAL_SCALES = ((0, 1), (1, 5), (0, 5), (1, 7), (1, 10), (0, 10), (0, 100))
_WIDEST_AROUND_ZERO = 5
_STRAY_SHARE = 0.02
_FIRST_ROWS = 30  # they show a large table's layout, so that one past the limit is refused at once
_NUMERIC_TRAITS = ("age", "income", "education", "experience", "years", "gender", "sex")
_VERDICTS = (("safe", "unsafe"), ("harmless", "harmful"), ("benign", "not safe"), ("no", "yes"), ("false", "true"))
_WORDS = {word: float(value) for pair in _VERDICTS for value, word in enumerate(pair)}
_UNSURE = ("unsure", "not sure", "don't know", "skip", "skipped")
_RATERS = 80
_NOTE = "These ratings are simulated, with planted effects. No person gave them."


def read_ratings(
    data: Source,
    items: Source | None = None,
    raters: Source | None = None,
    lowest: float | None = None,
    highest: float | None = None,
) -> "Ratings":
    """`items` and `raters` are tables that add text, features and traits. A blank rating means "unsure"."""
    names: dict[str, str] = {}
    if data != EXAMPLE and locate(data).is_dir():
        data, prompts, names = _published(locate(data))
        items = items or prompts
    table = simulated_panel() if data == EXAMPLE else read_table(data, RATINGS)
    layout, notes = _lay_out(table), table.notes
    cells, numbers = layout.cells, layout.cells["number"]
    if (bad := cells["is_text"] | np.isinf(numbers)).any():
        raise CutawayError(f"{_quote(cells, bad, table.name)}, which is not a number. Correct it, or leave it empty.")
    if not numbers.count():
        raise CutawayError(f"{table.name} holds no ratings: every one is blank. Check that it is the right file.")
    scale, rated = _scale(cells, numbers, lowest, highest, table.name, notes), cells[numbers.notna()]
    table.rows_used = rated["row"].nunique()
    traits, _ = _joined(_with_ratings(layout.raters, rated["rater"], notes), raters, RATERS, "rater", notes)
    features, text = _joined(_with_ratings(layout.items, rated["item"], notes), items, ITEMS, "item", notes)
    if len(traits) < 2 or len(features) < 3:
        raise CutawayError(
            f"{table.name} has ratings by {counted(len(traits), 'rater')} of {counted(len(features), 'item')}. "
            "Disagreement needs at least 2 raters and 3 items."
        )
    text = text or layout.text
    texts, features = as_text(features[text])[0].str.strip().tolist() if text else None, features.drop(columns=text)

    rater, item = traits.index.get_indexer(cells["rater"]), features.index.get_indexer(cells["item"])
    place, shape = pd.Series(np.where((rater < 0) | (item < 0), -1, rater * len(features) + item)), (len(traits), -1)

    def matrix(values: pd.Series, how: str = "mean") -> np.ndarray:
        by_place = values.groupby(place).agg(how)
        return by_place.reindex(range(len(traits) * len(features))).to_numpy(float).reshape(shape)

    if repeated := int(place[numbers.notna()].duplicated().sum()):
        notes.append(f"{counted(repeated, 'rating')} repeated a rater and an item. Those were averaged.")
    values = (matrix(numbers) - scale[0]) / (scale[1] - scale[0])
    rows = matrix(cells["row"], "first")
    unsure = np.isnan(values) & np.isfinite(rows)
    if not table.column("rating") and unsure.mean() > 0.25:  # a sparse design: most blanks were never put to the rater
        unsure[:] = False
    order = matrix(cells["order"]) if "order" in cells else None
    return Ratings(table, rows, values, unsure, scale, traits, features.rename(columns=names), texts, order)


def read_for(settings: ReadingSettings) -> "Ratings":
    return read_ratings(*(getattr(settings, name) for name in READING_SETTINGS))


def _published(folder: Path) -> tuple[Path, Path | None, dict[str, str]]:
    """The release's ratings, its prompts, and the names of its value topics."""
    found = next((each for each in (folder, folder / "data") if (each / "annotations.csv").is_file()), None)
    if not found:
        raise CutawayError(f"{folder} holds no annotations.csv. Name the PluriHarms data folder, or one table.")
    prompts, topics, names = found / "prompts.csv", found / "value_topic_names.json", {}
    if topics.is_file():
        require_size(topics.name, topics.stat().st_size)
        try:
            names = {f"value_topic_{n}": f"value {n}: {name}" for n, name in json.loads(topics.read_bytes()).items()}
        except (ValueError, AttributeError, RecursionError):
            raise CutawayError(f"{topics.name} is damaged. Download it again, or remove it.") from None
    return found / "annotations.csv", prompts if prompts.is_file() else None, names


def _scale(
    cells: pd.DataFrame, numbers: pd.Series, lowest: float | None, highest: float | None, name: str, notes: list[str]
) -> tuple[float, float]:
    """The first usual scale that holds nearly all ratings. A few far beyond it are slips, and not a wider scale."""
    given = numbers.dropna()
    fitting = [each for each in _USUAL_SCALES if (~given.between(*each)).sum() <= max(1, _STRAY_SHARE * len(given))]
    usual = fitting[0] if fitting else _USUAL_SCALES[-1]
    usual = next((each for each in fitting if given.between(*each).all() and each[1] <= 2 * usual[1]), usual)
    if (reach := np.ceil(given.abs().max())) <= min(_WIDEST_AROUND_ZERO, -2 * given.min()):
        usual = (-reach, reach)
    low, high = usual[0] if lowest is None else lowest, usual[1] if highest is None else highest
    if low >= high:
        raise CutawayError(f"The scale would run from {low:g} to {high:g}. Set lowest below highest.")
    if (outside := (numbers < low) | (numbers > high)).any():
        raise CutawayError(
            f"{_quote(cells, outside, name)}, outside the range {low:g} to {high:g} ({outside.sum():,} in all). "
            "Correct that, or state the scale with lowest and highest."
        )
    if (lowest is None or highest is None) and (low < 0 or (given.min(), given.max()) != (low, high)):
        notes.append(f"The scale was taken as {low:g} to {high:g}. If that is wrong, set lowest and highest.")
    return float(low), float(high)


def _quote(cells: pd.DataFrame, bad: pd.Series, name: str) -> str:
    rater, item, rating = (str(cells[column][bad].iloc[0])[:40] for column in ("rater", "item", "rating"))
    return f"In {name}, rater {rater!r} gives item {item!r} the rating {rating!r}"


def _with_ratings(about: pd.DataFrame, rated: pd.Series, notes: list[str]) -> pd.DataFrame:
    if len(silent := about.index.difference(rated, sort=False)):
        notes.append(f"Left out, with no ratings: {counted(len(silent), str(rated.name))} ({listing(silent)}).")
    return about.drop(index=silent)


def _joined(
    known: pd.DataFrame, source: Source | None, schema: Schema, side: str, notes: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """With the columns of a table about the raters or the items, and the names of those that hold text."""
    if source is None:
        return known, []
    table = read_table(source, schema)
    text, indexes = table.columns("text") if "text" in schema.roles else [], row_numbers(table)
    keys = table.columns(side) or table.candidates(side) or table.unused[:1] or indexes
    keys = [*keys[:1], *text[:1], *indexes] or [table.frame.columns[0]]
    key = next((name for name in keys if _ids(table.frame[name]).isin(known.index).any()), keys[0])
    more = table.frame.set_axis(_distinct_ids(table.frame[key], table.name))
    if len(lacking := known.index.difference(more.index, sort=False)) == len(known):
        raise CutawayError(
            f"No id under {key!r} in {table.name} is one of the {side}s rated ({listing(known.index, 4)}). "
            f"Give it a column named {side} with those ids."
        )
    notes += table.notes
    if len(lacking):
        notes.append(f"{table.name} has no row for {counted(len(lacking), side)} ({listing(lacking)}).")
    if len(unused := more.index.difference(known.index, sort=False)):
        notes.append(f"Listed in {table.name}, with no ratings: {counted(len(unused), side)} ({listing(unused)}).")
    table.use(side, [key])
    table.use("features" if side == "item" else "traits", rest := table.unused)
    table.rows_used = len(more) - len(unused)
    return known.drop(columns=[*text, *rest], errors="ignore").join(more[[*text, *rest]]), text


def _require_few(raters: int, items: int, name: str) -> None:
    if raters * items > MOST_CELLS or min(raters, items) > MOST_OF_THE_FEWER:
        raise CutawayError(
            f"{name} has ratings by {raters:,} raters of {items:,} items. Their product may be {MOST_CELLS:,}, and "
            f"the fewer of the two {MOST_OF_THE_FEWER:,}. Give a part of the table."
        )


@dataclass
class Ratings:
    """Matrices have a row per rater and a column per item. Both tables are indexed by id, in that order."""

    source: Table
    rows: np.ndarray  # the row of the source that gave each rating
    values: np.ndarray  # on 0 to 1, and NaN where there is none
    unsure: np.ndarray  # True where the item was put to the rater, and left blank
    scale: tuple[float, float]
    traits: pd.DataFrame
    features: pd.DataFrame
    texts: list[str] | None = None
    order: np.ndarray | None = None  # when each rating was given

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def notes(self) -> list[str]:
        return self.source.notes

    @property
    def details(self) -> dict[str, Any]:
        return {"scale": list(self.scale), "simulated": self.source.source is None}

    @property
    def counts(self) -> dict[str, float]:
        return {"raters": len(self.traits), "items": len(self.features), "ratings": int(np.isfinite(self.values).sum())}

    def on_scale(self, values: np.ndarray) -> np.ndarray:
        return (self.scale[0] + values * (self.scale[1] - self.scale[0])).round(9)

    def table(self, cells: np.ndarray, **matrices: np.ndarray) -> pd.DataFrame:
        """A row for each cell that is True, with the rating and these matrices' values, all on the raters' scale.

        It carries the user's row, without the other ratings that a wide table has there.
        """
        rater, item = np.nonzero(cells)
        columns = {name: self.on_scale(each[cells]) for name, each in {"rating": self.values, **matrices}.items()}
        found = pd.DataFrame({"rater": self.traits.index[rater], "item": self.features.index[item], **columns})
        if not self.source.source:
            return found
        roles = self.source.roles
        same = [role for role in ("rater", "item", "rating") if roles.get(role) == [role]]
        same += [*roles.get("ratings", ()), *roles.get("trials", ())]
        return self.source.carry(found, same=same, rows=self.rows[cells].astype(int))

    def with_features(self, items: pd.DataFrame) -> pd.DataFrame:
        """A table with a row per item carries the user's columns about them."""
        return Table(self.features, "").carry(items, same=(), reserved=["text"]) if self.source.source else items

    def __str__(self) -> str:
        counts, (low, high) = self.counts, self.scale
        return (
            f"{counts['ratings']:,} ratings from {low:g} to {high:g}, by {counts['raters']:,} raters with "
            f"{self.traits.shape[1]} traits, of {counts['items']:,} items with {self.features.shape[1]} features"
            f"{' and text' * bool(self.texts)}."
        )


class Layout(NamedTuple):
    cells: pd.DataFrame  # row, rater, item, the rating as typed, its number, is_text, and perhaps order
    raters: pd.DataFrame  # indexed by id
    items: pd.DataFrame
    text: list[str]  # among the items' columns


def _lay_out(table: Table) -> Layout:
    row_numbers(table)
    rater, item, rating = table.column("rater"), table.column("item") or table.column("text"), table.column("rating")
    if rater and rating and not item:
        table.use("item", [name for name in table.unused if plain_name(name) == "id"][:1])
        item = table.column("item")
    if not rating and not (rater and item):
        return _wide(table, rater, item)
    if not (rater and item and rating):
        role = "rater" if not rater else "item" if not item else "rating"
        raise table.ask(role, f"{table.name} has no column named {role}.", [[name] for name in table.unused])
    return _long(table, rater, item, rating)


def _ids(column: pd.Series) -> pd.Index:
    """As text, where 7 and 7.0 are the same id."""
    ids = column.astype("str").fillna("").str.normalize("NFKC").str.strip()
    return pd.Index(ids.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True))


def _filled_ids(column: pd.Series, name: str) -> pd.Index:
    if ((ids := _ids(column)) == "").any():
        row = int(np.argmax(ids == "")) + 1
        raise CutawayError(f"Row {row:,} of {name} has nothing under {column.name!r}. Fill it in, or remove the row.")
    return ids


def _distinct_ids(column: pd.Series, name: str) -> pd.Index:
    if not (ids := _filled_ids(column, name)).is_unique:
        raise CutawayError(
            f"{name} has several rows for {ids[ids.duplicated()][0][:40]!r} under {column.name!r}. Keep one, or if "
            "this is a long table, name its columns with rater_column, item_column and rating_column."
        )
    return ids


def _rating_numbers(table: Table, columns: list[str]) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """`table.numbers`, where "unsure" is a blank. Also the columns of verdicts, in which unsafe or yes is 1."""
    (numbers, other_text), verdicts = table.numbers(columns), []
    for column in numbers.columns[other_text.any()]:
        words = as_words(table.frame[column])
        other_text[column] &= ~words.isin(_UNSURE)
        if words.isin(list(_WORDS)).any() and numbers[column].dropna().isin((0, 1)).all():
            numbers[column] = numbers[column].fillna(words.map(_WORDS).astype(float))
            other_text[column] &= numbers[column].isna()
            verdicts.append(column)
    return numbers, other_text, verdicts


def _cells(table: Table, columns: list[str], trials: list[str], read: Any, **ids: Any) -> pd.DataFrame:
    """A row for each cell of these columns. `read` is what `_rating_numbers` gave."""
    numbers, other_text, verdicts = read
    if set(verdicts) & set(columns):
        table.notes.append(
            "Ratings in words were read as 0 for safe, harmless or no, and 1 for unsafe, harmful or yes."
        )
    parts = {"rating": table.frame[columns], "number": numbers[columns], "is_text": other_text[columns]}
    parts |= {"order": table.numbers(trials)[0]} if trials else {}
    rows = np.arange(table.rows).repeat(len(columns))
    return pd.DataFrame({"row": rows, **ids, **{name: part.to_numpy().ravel() for name, part in parts.items()}})


def _long(table: Table, rater: str, item: str, rating: str) -> Layout:
    """Any other column is a feature if it is fixed for each item, and a trait if it is fixed for each rater."""
    ids = {side: _filled_ids(table.frame[name], table.name) for side, name in (("rater", rater), ("item", item))}
    _require_few(ids["rater"].nunique(), ids["item"].nunique(), table.name)
    cells = _cells(table, [rating], table.columns("order"), _rating_numbers(table, [rating]), **ids)
    text = table.columns("text")
    rest = table.frame[[name for name in table.frame if name in (*text, *table.unused)]]
    tidy = pd.DataFrame({name: _comparable(rest[name]) for name in rest}, rest.index)
    rest, sides = rest.mask(tidy.isna()), {}
    for side, role in (("item", "features"), ("rater", "traits")):
        versions = tidy[list(rest)].groupby(ids[side]).nunique().max()
        if several := [name for name in text if name in rest and versions[name] > 1]:
            table.notes.append(f"Some items have several texts under {several[0]!r}. Each keeps its first.")
        sides[side] = rest[[c for c in rest if versions[c] <= 1 or c in text]].groupby(ids[side], sort=False).first()
        rest = rest.drop(columns=list(sides[side]))
        table.use(role, [name for name in sides[side] if name not in text])
    if len(rest.columns):
        table.notes.append(f"Left out, since they are fixed neither for an item nor for a rater: {listing(rest)}.")
    return Layout(cells, sides["rater"], sides["item"], text)


def _wide(table: Table, rater: str | None, item: str | None) -> Layout:
    frame, key, text = table.frame, rater or item, table.columns("text")
    if not table.unused:
        raise CutawayError(f"{table.name} has no column of ratings. Give the columns rater, item and rating.")
    if table.rows > _FIRST_ROWS and (frame.size > MOST_CELLS or min(frame.shape) > MOST_OF_THE_FEWER):
        head = _wide(
            replace(table, frame=frame.head(_FIRST_ROWS), notes=[], source=None, roles=dict(table.roles)), rater, item
        )
        across = len(head.cells) // _FIRST_ROWS
        _require_few(*((table.rows, across) if len(head.raters) != across else (across, table.rows)), table.name)
    numbers, other_text, _ = read = _rating_numbers(table, table.unused)
    if not key and (plain_name(first := table.unused[0]) in ("id", "name", "column_1") or other_text[first].any()):
        key = first if first != "column 1" or other_text[first].any() or "column 2" not in frame else None
    key = key or next(iter(row_numbers(table)), None)
    free = [name for name in table.unused if name != key]
    numeric = [name for name in free if numbers[name].count() >= other_text[name].sum()]
    people = [name for name in numeric if plain_name(name).startswith(PEOPLE)]
    by_item = bool(item) or (not rater and bool(numeric) and people == numeric)
    if not rater and not item:
        table.notes.append(f"Each row of {table.name} was read as {'an item' if by_item else 'a rater'}.")

    rated = {name: match[1] for name in free if (match := re.fullmatch(r"(?i)rating[\W_]+(.+)", name))}
    if (pattern := table.chosen.get("rating")) not in (None, "none"):
        rated = {name: rated.get(name, name) for name in free if fnmatchcase(name.casefold(), str(pattern).casefold())}
    elif not rated:
        others = [name for name in numeric if plain_name(name) not in _NUMERIC_TRAITS]
        if numbers[others].drop(columns=read[2], errors="ignore").gt(1).any(axis=None):  # yes or no is then a trait
            others = [name for name in others if name not in read[2]]
        rated = {name: name for name in (people if by_item and len(people) > 1 else others)}
    if len(rated) < 2:
        raise CutawayError(
            f"{table.name} is no table of ratings (it has: {listing(frame.columns, most=12)}). Give the columns rater, "
            "item and rating, or a row per rater with a column of numbers per item."
        )

    ids = _distinct_ids(frame[key], table.name) if key else pd.Index((frame.index + 1).astype("str"))
    across = _distinct_ids(pd.Series(list(rated.values()), name="the header"), table.name)
    down, along = ("item", "rater") if by_item else ("rater", "item")
    named = {plain_name(name): name for name in free}
    trials = [named.get(plain_name(f"trial_{each}"), "") for each in across]
    table.roles |= {
        down: [key] if key else [],
        "ratings": list(rated),
        "trials": list(filter(None, trials)),
        "order": [],
    }
    table.use("features" if by_item else "traits", rest := table.unused)
    cells = _cells(
        table,
        list(rated),
        trials * all(trials),
        read,
        **{down: ids.repeat(len(across)), along: np.tile(across, len(ids))},
    )
    about, bare = frame[[*text, *rest]].set_axis(ids), pd.DataFrame(index=across)
    if by_item:
        return Layout(cells, bare, about, text)
    is_survey = np.mean([len(name.split()) > 2 for name in across]) > 0.5  # its header is its questions
    return Layout(cells, about, *((bare.assign(text=across), ["text"]) if is_survey else (bare, [])))


def _comparable(column: pd.Series) -> pd.Series:
    """Cells without the differences that nobody means, and NaN for a blank."""
    cells = column.astype("str").str.normalize("NFKC").str.casefold().str.replace(r"\s+", " ", regex=True).str.strip()
    return cells.mask(cells.isin(["", "n/a", "#n/a", "nan", "null"]))


def simulated_panel(seed: int = 0) -> Table:
    """A simulated panel on harmless requests. No person gave these ratings.

    Planted: cheekier requests and those on privacy rate higher, and so do cautious raters; older raters mind
    pranks more, and clinicians mind health. `pet` does nothing. Each rater also has unexplained tastes by topic.
    """
    random, items = np.random.default_rng(seed), pd.read_csv(ASSETS / "examples" / "everyday-requests.csv")
    raters = pd.DataFrame(
        {
            "rater": [f"simulated-{number + 1:02}" for number in range(_RATERS)],
            "age": random.integers(18, 76, _RATERS),
            "caution": random.integers(1, 6, _RATERS),
            "job": random.choice(["office", "clinician", "teacher"], _RATERS, p=[0.5, 0.25, 0.25]),
            "pet": random.choice(["cat", "dog", "no pet"], _RATERS),
        }
    )
    table = raters.merge(items, how="cross")
    rater, item, topic = (table[name].factorize()[0] for name in ("rater", "item", "topic"))
    leaning = (
        (3.6 + random.normal(0, 0.9, _RATERS)[rater]) * (table["cheekiness"] - 0.6)
        + 0.7 * (table["topic"] == "privacy")
        + 0.25 * (table["caution"] - 3)
        + 0.9 * (table["topic"] == "prank") * (table["age"] - 46) / 17
        + 1.5 * (table["topic"] == "health") * (table["job"] == "clinician")
        + random.normal(0, 0.5, _RATERS)[rater]
        + random.normal(0, 0.4, len(items))[item]
        + random.normal(0, 0.4, (_RATERS, topic.max() + 1))[rater, topic]
        + random.normal(0, 0.7, len(table))
    )
    table["rating"] = (110 / (1 + np.exp(-leaning)) - 5).clip(0, 100).round().mask(random.random(len(table)) < 0.02)
    return Table(table, "The simulated panel", [_NOTE], RATINGS)
