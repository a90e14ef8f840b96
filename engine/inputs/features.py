"""A table's columns as features, and the encoder with which a fitted object reads new rows of that table."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from cutaway.engine.errors import AmbiguityError, InputError, listing
from cutaway.engine.inputs.schema import SAMPLES, plain_name
from cutaway.engine.inputs.schemas.chats import as_text
from cutaway.engine.inputs.schemas.samples import find_id, require_numbers, word_gaps
from cutaway.engine.inputs.table import Table, table_of

SENTENCE_GAPS = 3  # between words; a name or an address has fewer
_MOST_CATEGORIES = 50
_READ_AS_BLANK = {"none", "na", "n/a", "nan", "null"}  # by pandas.read_csv
_IMAGE = r"\.(?:png|jpe?g|jfif|webp|bmp|gif|tiff?)$"


@dataclass(frozen=True)
class TableEncoder:
    """Numbers stay, each category gets an indicator, and the texts are joined and embedded, in that order.

    Its fields are plain JSON. A blank is NaN, unless it is one of the categories.
    """

    numbers: list[str]
    categories: dict[str, list[str]] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    blank_means: dict[str, str] = field(default_factory=dict)  # a category such as "None", which pandas turns into NaN

    @classmethod
    def fit(cls, frame: pd.DataFrame, texts: Sequence[str] = (), *, blank_is_category: bool = False) -> Self:
        """From what `typed_columns` gave. A column of many different words, such as codes or dates, is left out."""
        require_no_image_paths(frame[list(texts)])
        numbers, categories, blank_means = list(frame.select_dtypes("number")), {}, {}
        for name in frame.columns.difference([*numbers, *texts], sort=False):
            if _is_few(cells := as_words(frame[name])):
                categories[name] = sorted(set(cells) - (set() if blank_is_category else {""}))
                if len(words := _READ_AS_BLANK.intersection(categories[name])) == 1 and (cells != "").all():
                    blank_means[name] = words.pop()
        return cls([name for name in numbers if name not in texts], categories, list(texts), blank_means)

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories, *self.texts]

    @property
    def features(self) -> list[str]:
        """The names of all but the embedding."""
        return [*self.numbers, *(f"{name}={kind}" for name, kinds in self.categories.items() for kind in kinds)]

    def select(self, x: Any) -> pd.DataFrame | None:
        """Its columns of a DataFrame, by name. None for what goes by position: an array, or the features themselves."""
        if isinstance(x, pd.Series) and x.index.isin(self.columns).any():  # one row
            x = x.to_frame().T.infer_objects()
        if not isinstance(x, pd.DataFrame):
            return None
        frame = table_of(x, "").frame
        alike = pd.Series(frame.columns, frame.columns.map(plain_name))
        alike = alike[~alike.index.duplicated(keep=False) & ~alike.isin(self.columns).to_numpy()].to_dict()
        found = {name: name if name in frame else alike.get(plain_name(name)) for name in self.columns}
        if twice := [name for name in x.columns[x.columns.duplicated()] if name in found]:
            raise InputError(f"The table has several columns named {listing(twice)}. Keep one of each.")
        if not (missing := [name for name, column in found.items() if column is None]):
            return frame[list(found.values())].set_axis(self.columns, axis=1)
        named, rest = list(frame)[: len(self.features)], list(frame)[len(self.features) :]
        is_encoded = named == self.features and _is_unnamed(rest) and bool(rest) == bool(self.texts)
        if is_encoded or (missing == self.columns and (_is_unnamed(missing) or _is_unnamed(list(frame)))):
            return None
        raise InputError(f"The table lacks the column {listing(map(repr, missing))} of the fitted one. Add it.")

    def transform(self, frame: pd.DataFrame, embed: Callable[[list[str]], np.ndarray] | None = None) -> np.ndarray:
        """Of what `select` gave. Without `embed`, the texts are left out."""
        table = Table(frame, "the table")
        numbers, other_text = table.numbers(self.numbers)
        require_numbers(table, numbers, other_text, np.inf)
        blocks = [numbers.to_numpy(float)]
        for name, kinds in self.categories.items():
            cells = as_words(frame[name]).replace("", self.blank_means.get(name, ""))
            places = pd.Index(kinds).get_indexer(pd.Index(cells))
            if (is_new := (places < 0) & (cells != "").to_numpy()).any():
                new = listing(map(repr, frame[name][is_new].astype("str").unique()))
                raise InputError(
                    f"Column {name!r} holds the category {new}, which the fitted table did not. "
                    f"Choose from: {listing(filter(None, kinds), 20)}, or leave the cell empty."
                )
            blocks.append(np.where(places[:, None] < 0, np.nan, places[:, None] == np.arange(len(kinds))))
        return np.hstack([*blocks, embed(self.text(frame).tolist())] if self.texts and embed else blocks)

    def text(self, frame: pd.DataFrame) -> pd.Series:
        return as_text(frame[self.texts])[0]


def typed_columns(table: Table, columns: Collection[str], largest: float = 1e100) -> pd.DataFrame:
    """These columns, with those that are mostly numbers as floats. A word among numbers is refused."""
    frame = table.frame[list(columns)]
    numbers, other_text = table.numbers(frame.columns.difference(frame.select_dtypes("category").columns, sort=False))
    numeric = numbers.columns[other_text.sum() <= numbers.count()]
    require_numbers(table, numbers[numeric], other_text[numeric], largest)
    return pd.concat([numbers[numeric], frame.drop(columns=numeric)], axis=1)[list(columns)]


def prose_columns(frame: pd.DataFrame, least_gaps: float) -> list[str]:
    """Those of free text: many different cells, with this many gaps between words on average."""
    words = {name: as_words(frame[name]) for name in frame.select_dtypes(exclude="number")}
    return [name for name, cells in words.items() if not _is_few(cells) and word_gaps(cells) >= least_gaps]


def id_columns(frame: pd.DataFrame) -> list[str]:
    """Those of a DataFrame that name or count its rows. No setting could decide here, so one in doubt is a feature."""
    table = table_of(frame, "", SAMPLES)
    with suppress(AmbiguityError):
        find_id(table)
    return [name for names in table.roles.values() for name in names]


def as_words(column: pd.Series) -> pd.Series:
    """Cells without the differences that nobody means: case, Unicode form, outer spaces, and 7.0 for 7."""
    cells = column.astype("str").fillna("").str.normalize("NFKC").str.strip().str.casefold()
    return cells.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def image_columns(frame: pd.DataFrame) -> list[str]:
    """Those that mostly hold the paths of images."""
    words = {name: as_words(frame[name]) for name in frame.select_dtypes(exclude="number")}
    return [name for name, cells in words.items() if 2 * cells.str.contains(_IMAGE).sum() > (cells != "").sum()]


def require_no_image_paths(frame: pd.DataFrame) -> None:
    for name in image_columns(frame):
        raise InputError(
            f"{name!r} holds paths of images, such as {str(frame[name][as_words(frame[name]) != ''].iloc[0])[-60:]!r}, "
            "and these are not opened. Give the images' embeddings in their place, or leave them out."
        )


def _is_few(cells: pd.Series) -> bool:
    return cells.nunique() <= min(_MOST_CATEGORIES, len(cells) // 2)


def _is_unnamed(names: list[str]) -> bool:
    return names == [str(n) for n in range(len(names))] or all(re.fullmatch(r"column \d+", name) for name in names)
