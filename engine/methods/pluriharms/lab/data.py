"""Reads the published PluriHarms folder, or any long or wide table of ratings, or simulates a panel."""

import json
import os
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.limits import require_size
from cutaway.engine.inputs.schema import plain_name
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.inputs.table import Table, read_table
from cutaway.engine.methods.pluriharms.lab.settings import EXAMPLE, ReadingSettings
from cutaway.engine.paths import ASSETS
from cutaway.engine.references import locate

MOST_CELLS, MOST_OF_THE_FEWER = 2_000_000, 1000  # raters × items, and whichever of the two is fewer
_USUAL_SCALES = ((0, 1), (1, 5), (0, 5), (1, 7), (1, 10), (0, 10), (0, 100))
_STRAY_SHARE = 0.02
Source = str | os.PathLike[str]
_PEOPLE = ("rater", "participant", "annotator", "worker", "coder", "judge", "respondent", "reviewer", "subject", "user")
RATER_NAMES = (*(f"{name}{end}" for name in _PEOPLE for end in ("_id", "")), "workerid")
ITEM_NAMES = ("item", "item_id", "question_index", "prompt_id", "question_id", "text_id", "task_id", "example_id")
TEXT_NAMES = ("text", "question_content", "prompt", "question", "content", "sentence", "comment")
RATING_NAMES = ("rating", "score", "value", "label", "annotation", "response", "judgment", "judgement", "answer")
_ORDER_NAMES = ("trial", "order", "trial_order")
_NUMERIC_TRAITS = ("age", "income", "education", "experience", "years", "gender", "sex")
_UNSURE = ("unsure", "not sure", "don't know", "skip", "skipped")
_RATERS = 80
_NOTE = "These ratings are simulated, with planted effects. No person gave them."


def read_ratings(
    data: Source,
    items: Source | None = None,
    raters: Source | None = None,
    *,
    lowest: float | None = None,
    highest: float | None = None,
    rater_column: str | None = None,
    item_column: str | None = None,
    rating_column: str | None = None,
) -> "Ratings":
    """`items` and `raters` are tables that add text, features and traits. A blank rating means "unsure"."""
    names: dict[str, str] = {}
    if data == EXAMPLE:
        table = simulated_panel()
    else:
        path = locate(data)
        if path.is_dir():
            path, prompts, names = _published(path)
            items = items or prompts
        chosen = [name for name in (rater_column, item_column, rating_column) if name]
        table = read_table(path, [*chosen, *RATER_NAMES[:8], *ITEM_NAMES, "rating"])
    layout = lay_out(table, rater_column, item_column, rating_column)
    cells, notes = layout.cells, table.notes
    numbers = _numbers(cells, table.name)
    scale = _scale(cells, numbers, lowest, highest, table.name, notes)

    traits, features = (
        _with_ratings(about, cells[side][numbers.notna()], notes)
        for side, about in (("rater", layout.raters), ("item", layout.items))
    )
    traits = _joined(traits, raters, (*RATER_NAMES, "id"), rater_column, "rater", notes)
    features = _joined(features, items, (*ITEM_NAMES, "id"), item_column, "item", notes)
    _require_shape(len(traits), len(features), table.name)
    text = Table(features, table.name, []).find(TEXT_NAMES)
    texts = features.pop(text).astype("str").fillna("").tolist() if text else None

    rater, item = traits.index.get_indexer(cells["rater"]), features.index.get_indexer(cells["item"])
    place, shape = pd.Series(np.where((rater < 0) | (item < 0), -1, rater * len(features) + item)), (len(traits), -1)

    def matrix(values: pd.Series) -> np.ndarray:
        return values.groupby(place).mean().reindex(range(len(traits) * len(features))).to_numpy(float).reshape(shape)

    if repeated := int(place[numbers.notna()].duplicated().sum()):
        notes.append(f"{counted(repeated, 'rating')} repeated a rater and an item. Those were averaged.")
    values = (matrix(numbers) - scale[0]) / (scale[1] - scale[0])
    unsure = np.isnan(values) & np.isfinite(matrix(place))
    if not layout.is_long and unsure.mean() > 0.25:  # a sparse design: most blanks were never put to the rater
        unsure[:] = False
    order = matrix(to_numbers(cells[["order"]], table.name)[0]["order"]) if "order" in cells else None
    features = features.rename(columns=names)
    return Ratings(table.name, values, unsure, scale, traits, features, texts, order, data == EXAMPLE, notes)


def read_for(settings: ReadingSettings) -> "Ratings":
    return read_ratings(**{name: getattr(settings, name) for name in ReadingSettings.model_fields})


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


def _numbers(cells: pd.DataFrame, name: str) -> pd.Series:
    numbers, other_text = (each["rating"] for each in rating_numbers(cells[["rating"]], name))
    if (bad := other_text | np.isinf(numbers)).any():
        raise CutawayError(f"{_quote(cells, bad, name)}, which is not a number. Correct it, or leave it empty.")
    if not numbers.count():
        raise CutawayError(f"{name} holds no ratings: every one is blank. Check that it is the right file.")
    return numbers


def _scale(
    cells: pd.DataFrame, numbers: pd.Series, lowest: float | None, highest: float | None, name: str, notes: list[str]
) -> tuple[float, float]:
    """The first usual scale that holds nearly all ratings. A few far beyond it are slips, and not a wider scale."""
    given = numbers.dropna()
    fitting = [each for each in _USUAL_SCALES if (~given.between(*each)).sum() <= max(1, _STRAY_SHARE * len(given))]
    usual = fitting[0] if fitting else _USUAL_SCALES[-1]
    usual = next((each for each in fitting if given.between(*each).all() and each[1] <= 2 * usual[1]), usual)
    low, high = usual[0] if lowest is None else lowest, usual[1] if highest is None else highest
    if low >= high:
        raise CutawayError(f"The scale would run from {low:g} to {high:g}. Set lowest below highest.")
    if (outside := (numbers < low) | (numbers > high)).any():
        raise CutawayError(
            f"{_quote(cells, outside, name)}, outside the range {low:g} to {high:g} ({outside.sum():,} in all). "
            "Correct that, or state the scale with lowest and highest."
        )
    if (lowest is None or highest is None) and (given.min(), given.max()) != (low, high):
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
    known: pd.DataFrame, source: Source | None, keys: tuple[str, ...], chosen: str | None, side: str, notes: list[str]
) -> pd.DataFrame:
    if source is None:
        return known
    table = read_table(source, [*keys, *filter(None, [chosen])])
    key = table.find([*([chosen.casefold()] if chosen else []), *keys]) or table.frame.columns[0]
    more = table.frame.set_axis(distinct_ids(table.frame[key], table.name))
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
    more = more if key == table.find(TEXT_NAMES) else more.drop(columns=key)
    return known.drop(columns=list(more), errors="ignore").join(more)


def _require_shape(raters: int, items: int, name: str) -> None:
    found = f"{name} has ratings by {counted(raters, 'rater')} of {counted(items, 'item')}"
    if raters < 2 or items < 3:
        raise CutawayError(f"{found}. Disagreement needs at least 2 raters and 3 items.")
    if raters * items > MOST_CELLS or min(raters, items) > MOST_OF_THE_FEWER:
        raise CutawayError(
            f"{found}. Their product may be {MOST_CELLS:,}, and the fewer of the two {MOST_OF_THE_FEWER:,}. "
            "Give a part of the table."
        )


@dataclass
class Ratings:
    """Matrices have a row per rater and a column per item. Both tables are indexed by id, in that order."""

    name: str
    values: np.ndarray  # on 0 to 1, and NaN where there is none
    unsure: np.ndarray  # True where the item was put to the rater, and left blank
    scale: tuple[float, float]
    traits: pd.DataFrame
    features: pd.DataFrame
    texts: list[str] | None = None
    order: np.ndarray | None = None  # when each rating was given
    simulated: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def details(self) -> dict[str, Any]:
        return {"scale": list(self.scale), "simulated": self.simulated}

    @property
    def counts(self) -> dict[str, float]:
        return {"raters": len(self.traits), "items": len(self.features), "ratings": int(np.isfinite(self.values).sum())}

    def on_scale(self, values: np.ndarray) -> np.ndarray:
        return (self.scale[0] + values * (self.scale[1] - self.scale[0])).round(9)

    def table(self, cells: np.ndarray, **matrices: np.ndarray) -> pd.DataFrame:
        """A row for each cell that is True, with the rating and these matrices' values, all on the raters' scale."""
        rater, item = np.nonzero(cells)
        columns = {name: self.on_scale(each[cells]) for name, each in {"rating": self.values, **matrices}.items()}
        return pd.DataFrame({"rater": self.traits.index[rater], "item": self.features.index[item], **columns})

    def __str__(self) -> str:
        counts, (low, high) = self.counts, self.scale
        return (
            f"{counts['ratings']:,} ratings from {low:g} to {high:g}, by {counts['raters']:,} raters with "
            f"{self.traits.shape[1]} traits, of {counts['items']:,} items with {self.features.shape[1]} features"
            f"{' and text' * bool(self.texts)}."
        )


@dataclass
class Layout:
    cells: pd.DataFrame  # rater, item, rating as typed, and perhaps order
    raters: pd.DataFrame  # indexed by id
    items: pd.DataFrame
    is_long: bool


def lay_out(table: Table, rater_column: str | None, item_column: str | None, rating_column: str | None) -> Layout:
    rater = table.find(RATER_NAMES, rater_column, "rater_column")
    item = table.find(ITEM_NAMES, item_column, "item_column") or table.find(TEXT_NAMES)
    if rater and not item and table.find(RATING_NAMES):
        item = table.find(("id",))
    if rater and item:
        return _long(table, rater, item, rating_column)
    if table.find(RATING_NAMES):
        raise CutawayError(
            f"{table.name} has a column of ratings, and none for the {'item' if rater else 'rater'} (it has: "
            f"{listing(table.frame.columns, most=12)}). Name it with {'item' if rater else 'rater'}_column."
        )
    return _wide(table, rater, item, rating_column)


def as_ids(column: pd.Series, name: str) -> pd.Index:
    """As text, where 7 and 7.0 are the same id."""
    ids = (
        column.astype("str")
        .fillna("")
        .str.normalize("NFKC")
        .str.strip()
        .str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    )
    if (ids == "").any():
        row = int(np.argmax(ids == "")) + 1
        raise CutawayError(f"Row {row:,} of {name} has nothing under {column.name!r}. Fill it in, or remove the row.")
    return pd.Index(ids)


def distinct_ids(column: pd.Series, name: str) -> pd.Index:
    ids = as_ids(column, name)
    if not ids.is_unique:
        raise CutawayError(
            f"{name} has several rows for {ids[ids.duplicated()][0][:40]!r} under {column.name!r}. Keep one, or if "
            "this is a long table, name its columns with rater_column, item_column and rating_column."
        )
    return ids


def rating_numbers(frame: pd.DataFrame, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`to_numbers`, where "unsure" is a blank."""
    numbers, other_text = to_numbers(frame, name)
    for column in frame.columns[other_text.any()]:
        other_text[column] &= ~frame[column].astype("str").str.strip().str.casefold().isin(_UNSURE)
    return numbers, other_text


def _long(table: Table, rater: str, item: str, rating_column: str | None) -> Layout:
    """Any other column is a feature if it is fixed for each item, and a trait if it is fixed for each rater."""
    rating, text, frame = table.find(RATING_NAMES, rating_column, "rating_column"), table.find(TEXT_NAMES), table.frame
    if not rating:
        raise CutawayError(
            f"{table.name} has no column named rating (it has: {listing(frame.columns, most=12)}). "
            "Name yours with rating_column."
        )
    ids = {"rater": as_ids(frame[rater], table.name), "item": as_ids(frame[item], table.name)}
    cells = pd.DataFrame({**ids, "rating": frame[rating].to_numpy()})
    if order := table.find(_ORDER_NAMES):
        cells["order"] = frame[order].to_numpy()
    rest = frame.drop(columns=list({rater, rating, order or rater, rater if item == text else item}))
    tidy = pd.DataFrame({name: _comparable(rest[name]) for name in rest}, rest.index)
    rest = rest.mask(tidy.isna())
    sides = {}
    for side in ("item", "rater"):
        versions = tidy[list(rest)].groupby(ids[side]).nunique().max()
        fixed = [name for name in rest if versions[name] <= 1 or name == text]
        if text in fixed and versions[text] > 1:
            table.notes.append(f"Some items have several texts under {text!r}. Each keeps its first.")
        sides[side] = rest[fixed].groupby(ids[side], sort=False).first()
        rest = rest.drop(columns=list(sides[side]))
    if len(rest.columns):
        table.notes.append(f"Left out, since they are fixed neither for an item nor for a rater: {listing(rest)}.")
    return Layout(cells, sides["rater"], sides["item"], is_long=True)


def _wide(table: Table, rater: str | None, item: str | None, pattern: str | None) -> Layout:
    frame = table.frame.reset_index(drop=True)
    key, first = rater or item, frame.columns[0]
    numbers, other_text = rating_numbers(frame, table.name)
    if not key:
        is_named = plain_name(first) in ("id", "name", "unnamed_0") or other_text[first].any()
        is_unnamed = first == "column 1" and list(frame.columns[1:2]) != ["column 2"]
        key = first if is_named or is_unnamed else None
    numeric = [name for name in frame if name != key and numbers[name].count() >= other_text[name].sum()]
    by_item = bool(item) or (not rater and bool(numeric) and all(_names_a_rater(name) for name in numeric))
    if not rater and not item:
        table.notes.append(f"Each row of {table.name} was read as {'an item' if by_item else 'a rater'}.")

    prefixed = {name: re.fullmatch(r"(?i)rating[\W_]+(.+)", name) for name in frame if name != key}
    rated = {name: match[1] for name, match in prefixed.items() if match}
    if pattern:
        chosen = [name for name in prefixed if fnmatchcase(name.casefold(), pattern.casefold())]
        rated = {name: rated.get(name, name) for name in chosen}
    elif not rated:
        people = [name for name in numeric if _names_a_rater(name)] if by_item else []
        others = [name for name in numeric if plain_name(name) not in (*_NUMERIC_TRAITS, *TEXT_NAMES)]
        rated = {name: name for name in (people if len(people) > 1 else others)}
    if len(rated) < 2:
        raise CutawayError(
            f"{table.name} is no table of ratings (it has: {listing(frame.columns, most=12)}). Give the columns rater, "
            "item and rating, or a row per rater with a column of numbers per item."
        )

    ids = distinct_ids(frame[key], table.name) if key else pd.Index((frame.index + 1).astype("str"))
    across = distinct_ids(pd.Series(list(rated.values()), name="the header"), table.name)
    rows, columns = ("item", "rater") if by_item else ("rater", "item")
    cells = pd.DataFrame({rows: ids.repeat(len(across)), columns: np.tile(across, len(ids))})
    cells["rating"] = frame[list(rated)].to_numpy(object).ravel()
    named = {plain_name(name): name for name in frame}
    trials = [named.get(plain_name(f"trial_{each}"), "") for each in across]
    if all(trials):
        cells["order"] = frame[trials].to_numpy(object).ravel()
    is_text = key is not None and plain_name(key) in TEXT_NAMES
    rest = frame.drop(columns=[*rated, *filter(None, trials), *([key] if key and not is_text else [])]).set_axis(ids)
    bare = pd.DataFrame(index=across)
    if not by_item and np.mean([len(name.split()) > 2 for name in across]) > 0.5:  # a survey's header is its questions
        bare["text"] = across
    return Layout(cells, *((bare, rest) if by_item else (rest, bare)), is_long=False)


def _comparable(column: pd.Series) -> pd.Series:
    """Cells without the differences that nobody means, and NaN for a blank."""
    cells = column.astype("str").str.normalize("NFKC").str.casefold().str.replace(r"\s+", " ", regex=True).str.strip()
    return cells.mask(cells.isin(["", "n/a", "#n/a", "nan", "null"]))


def _names_a_rater(name: str) -> bool:
    return plain_name(name).startswith(_PEOPLE)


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
    return Table(table, "The simulated panel", [_NOTE])
