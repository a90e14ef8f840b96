"""Reads the published PluriHarms folder, or any long or wide table of ratings."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.inputs.formats.tables import Table, read_table
from cutaway.engine.inputs.limits import require_size
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.methods.pluriharms import layouts
from cutaway.engine.methods.pluriharms.examples import simulated_panel
from cutaway.engine.methods.pluriharms.lab.settings import EXAMPLE, ReadingSettings
from cutaway.engine.methods.pluriharms.ratings import Ratings
from cutaway.engine.references import locate

MOST_CELLS, MOST_OF_THE_FEWER = 2_000_000, 1000  # raters × items, and whichever of the two is fewer
_USUAL_SCALES = ((0, 1), (1, 5), (0, 5), (1, 7), (1, 10), (0, 10), (0, 100))
_STRAY_SHARE = 0.02
Source = str | os.PathLike[str]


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
) -> Ratings:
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
        table = read_table(path, [*chosen, *layouts.RATER_NAMES[:8], *layouts.ITEM_NAMES, "rating"])
    layout = layouts.lay_out(table, rater_column, item_column, rating_column)
    cells, notes = layout.cells, table.notes
    numbers = _numbers(cells, table.name)
    scale = _scale(cells, numbers, lowest, highest, table.name, notes)

    traits, features = (
        _with_ratings(about, cells[side][numbers.notna()], notes)
        for side, about in (("rater", layout.raters), ("item", layout.items))
    )
    traits = _joined(traits, raters, (*layouts.RATER_NAMES, "id"), rater_column, "rater", notes)
    features = _joined(features, items, (*layouts.ITEM_NAMES, "id"), item_column, "item", notes)
    _require_shape(len(traits), len(features), table.name)
    text = Table(features, table.name, []).find(layouts.TEXT_NAMES)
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


def read_for(settings: ReadingSettings) -> Ratings:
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
    numbers, other_text = (each["rating"] for each in layouts.rating_numbers(cells[["rating"]], name))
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
    more = table.frame.set_axis(layouts.distinct_ids(table.frame[key], table.name))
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
    more = more if key == table.find(layouts.TEXT_NAMES) else more.drop(columns=key)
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
