"""Several views of the same rows, and how each comes from the tables, matrices and texts that a user passes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from cutaway.engine.errors import InputError, listing
from cutaway.engine.inputs.features import (
    TableEncoder,
    as_words,
    id_columns,
    image_columns,
    prose_columns,
    typed_columns,
)
from cutaway.engine.inputs.table import Table, table_of
from cutaway.engine.methods.rav import images

MOST_VIEWS = 16
LEFT_OVER = "left over"  # in the attrs of a view whose columns fell into no group. They last through slices and lists.
_AMOUNT = r"-?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*(?: ?[$€£¥]| [a-zµ°]{1,3})|-?\d+[.,]\d+[a-zµ°]{1,3}"
_LEAST_GAPS = 0.3  # between words, in a cell of free text


@dataclass
class Views:
    """A view is a matrix with a row per sample (NaN where missing), or a DataFrame of numbers, categories, text and
    the paths of images.
    """

    views: dict[str, Any]
    labels: np.ndarray | None = None  # text; empty where unknown. They only ever score a result.
    ids: pd.Series | None = None
    notes: list[str] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)  # as they were read
    table: Table | None = None  # all their columns, with the rows matched
    label_column: str | None = None
    is_numbered: bool = False  # the ids only count the rows
    pictures: np.ndarray | None = None  # of an example's rows, as uint8
    column_names: dict[str, list[str]] = field(default_factory=dict)  # of an example's matrices
    names_files: bool = False  # a column leads to images that lie outside the sources

    @property
    def rows(self) -> int:
        return next(iter(self.views.values())).shape[0]

    @cached_property
    def layout(self) -> "Layout":
        """What a fit would make of the views. Its remarks join the notes."""
        layout = Layout.fit(self.views, self.notes)
        for name, table in self.tables.items():
            encoders = [each for source, each in layout.parts.values() if source == name or source not in self.tables]
            used = {column for encoder in encoders if encoder for column in encoder.columns}
            table.use("features", [column for column in table.roles.get("features", ()) if column in used])
        return layout

    def summary(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"view": name, **_describe(view)} | ({"kind": "images"} if name in self.layout.images else {})
            for name, view in self.layout.apply(self.views).items()
        )

    def thumbnails(self, rows: np.ndarray) -> np.ndarray | None:
        """Small pictures of these rows, from the first view of images if there is one."""
        if self.layout.images:
            return images.thumbnails(self.layout.apply(self.views)[self.layout.images[0]].iloc[rows].tolist())
        return None if self.pictures is None else self.pictures[rows]


@dataclass(frozen=True)
class Layout:
    """For each view, the name of what it comes from, and the encoder that reads it if that is a table."""

    sources: list[str]
    parts: dict[str, tuple[str, TableEncoder | None]]
    is_one_table: bool  # every view comes from columns, and a column's name means the same in all
    images: list[str] = field(default_factory=list)  # the views whose texts are the paths of images

    @classmethod
    def fit(cls, given: Mapping[str, Any], notes: list[str]) -> Self:
        """A table's numbers and categories are one view, and each column of text or of images is another."""
        parts: dict[str, tuple[str, TableEncoder | None]] = {}
        for name, view in given.items():
            encoders = _encoders(name, view, notes, len(given) == 1) if isinstance(view, pd.DataFrame) else {name: None}
            parts |= {title: (name, encoder) for title, encoder in encoders.items()}
        pictured = [title for title, (name, encoder) in parts.items() if _holds_images(given[name], encoder)]
        if not all(isinstance(view, pd.DataFrame) for view in given.values()):
            return cls(list(given), parts, False, pictured)
        seen: dict[str, pd.Series] = {}
        columns = (column for view in given.values() for column in table_of(view, "").frame.items())
        is_one_table = all(seen.setdefault(str(name), cells).equals(cells) for name, cells in columns)
        return cls(list(given), parts, is_one_table, pictured)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        parts = {view: (name, encoder and TableEncoder(**encoder)) for view, (name, encoder) in saved["parts"].items()}
        return cls(saved["sources"], parts, saved["is_one_table"], saved.get("images", []))

    @property
    def columns(self) -> list[str] | None:
        """If it is one table."""
        names = (name for _, encoder in self.parts.values() if encoder for name in encoder.columns)
        return list(dict.fromkeys(names)) if self.is_one_table else None

    def apply(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Each view as a matrix, or a Series of texts or paths. Columns go by name, and anything else by place."""
        sources = self.sources
        frames = [table_of(view, "").frame for view in given.values() if isinstance(view, pd.DataFrame)]
        if len(frames) < len(given) == len(self.parts) != len(sources):  # a table that the caller has parted already
            return Layout(list(self.parts), {view: (view, e) for view, (_, e) in self.parts.items()}, False).apply(
                given
            )
        own = given if set(sources) <= set(given) else dict(zip(sources, given.values(), strict=False))
        whole = None
        if self.is_one_table and len(frames) == len(given):
            whole = next(iter(given.values())) if len(frames) == 1 else _side_by_side(frames)
        elif own is not given and len(given) != len(sources):
            raise InputError(f"RAV was fitted on the views {listing(sources)}. Pass a list or a dict of all of them.")
        views = {}
        for name, (source, encoder) in self.parts.items():
            view = own.get(source)
            if encoder and whole is not None and not _holds(view, encoder):
                view = whole if len(given) != len(sources) or _holds(whole, encoder) else view
            if encoder and (frame := encoder.select(view)) is not None:
                view = encoder.text(frame).str.strip() if encoder.texts else encoder.transform(frame)
            views[name] = _texts(view) if _holds_text(view) else as_matrix(view, name)
        require_aligned(views)
        return views


def without_shared_ids(given: dict[str, Any]) -> dict[str, Any]:
    """Tables that name their rows must list them alike, since `fit` and `predict` pair rows by their place."""
    frames = {name: table_of(view, name).frame for name, view in given.items() if isinstance(view, pd.DataFrame)}
    for key in dict.fromkeys(key for frame in frames.values() for key in id_columns(frame) if len(frames) > 1):
        holders = {name: frame for name, frame in frames.items() if key in frame}
        if len(holders) > 1 and not key.isdecimal() and not key.startswith("column "):
            if len({tuple(as_labels(frame[key])) for frame in holders.values()}) > 1:
                raise InputError(f"The views differ in their column {key!r}. Match their rows with read_views(views).")
            given = given | {name: given[name].drop(columns=key) for name in holders}
    return given


def _encoders(name: str, view: pd.DataFrame, notes: list[str], is_alone: bool) -> dict[str, TableEncoder]:
    table = table_of(view, f"view {name}")
    frame = typed_columns(table, table.unused, np.inf)
    is_left_over = view.attrs.get(LEFT_OVER)
    if is_left_over and len(constant := frame.columns[frame.nunique() <= 1]):
        notes.append(f"Left out, as constant: {listing(constant)}.")
        frame = frame.drop(columns=constant)
    paths = image_columns(frame)
    found = [column for column in paths if any(map(images.exists, frame[column].dropna().astype("str").str.strip()))]
    plain = frame.drop(columns=paths)
    whole = TableEncoder.fit(plain, prose_columns(plain, _LEAST_GAPS))
    _require_no_units(name, plain.drop(columns=[*whole.numbers, *whole.categories]))
    whole = replace(whole, texts=[*whole.texts, *found])
    if (lost := [column for column in paths if column not in found]) and (is_alone or not whole.columns):
        raise images.none_found(frame[lost[0]])
    if not whole.columns and not is_left_over:
        raise InputError(f"View {name} holds no numbers, categories or text to cluster on. Leave it out.")
    if len(unused := frame.columns.difference(whole.columns, sort=False)):
        notes.append(f"In {name}, these look like codes, dates or absent files, and were left out: {listing(unused)}.")
    notes += [f"In {name}, these were read as categories: {listing(whole.categories)}."] * bool(whole.categories)
    if is_alone and whole.numbers and whole.categories and not whole.texts:
        notes.append("The numbers are one view and the categories another. Set column_groups to group them otherwise.")
        return {"numbers": TableEncoder(whole.numbers), "categories": replace(whole, numbers=[])}
    texts = {name if frame.shape[1] == 1 else f"{name}: {text}": TableEncoder([], {}, [text]) for text in whole.texts}
    return ({name: replace(whole, texts=[])} if whole.features else {}) | texts


def _require_no_units(name: str, words: pd.DataFrame) -> None:
    """Amounts such as $4.50 would be left out as codes, or embedded as text."""
    for column in words:
        cells = as_words(words[column])
        if 2 * (is_amount := cells.str.fullmatch(_AMOUNT)).sum() > (cells != "").sum():
            raise InputError(
                f"In {name}, column {column!r} holds amounts with their units, such as "
                f"{words[column][is_amount].iloc[0]!r}. Remove the units so that they are numbers, or leave it out."
            )


def _side_by_side(frames: list[pd.DataFrame]) -> pd.DataFrame:
    require_aligned({f"X{number}": frame for number, frame in enumerate(frames, 1)})
    whole = pd.concat(frames, axis=1)
    return whole.loc[:, ~whole.columns.duplicated()]


def _holds(view: Any, encoder: TableEncoder) -> bool:
    return isinstance(view, pd.DataFrame) and set(encoder.columns) <= set(map(str, view.columns))


def _holds_text(view: Any) -> bool:
    is_list = isinstance(view, list | tuple | pd.Series) or (isinstance(view, np.ndarray) and view.dtype.kind in "OU")
    return is_list and any(isinstance(cell, str | os.PathLike) for cell in view)


def _holds_images(view: Any, encoder: TableEncoder | None) -> bool:
    if encoder:
        return bool(encoder.texts and image_columns(table_of(view, "").frame[encoder.texts]))
    return _holds_text(view) and bool(image_columns(_texts(view).to_frame()))


def _texts(view: Any) -> pd.Series:
    return pd.Series(list(view), dtype="str").fillna("")


def require_aligned(views: dict[str, Any]) -> None:
    if len(views) < 2:
        found = f"only one view ({listing(views)})" if views else "no view"
        raise InputError(
            f"There is {found}, and RAV compares at least two. Add a file, sheet or array for each view, "
            "or split one table with column_groups."
        )
    if len(views) > MOST_VIEWS:
        raise InputError(f"There are {len(views)} views, and the limit is {MOST_VIEWS}. Join some of them.")
    rows = {name: view.shape[0] for name, view in views.items()}
    if len(set(rows.values())) > 1:
        found = ", ".join(f"{name} has {count:,}" for name, count in rows.items())
        raise InputError(
            f"Every view needs one row per sample, but {found}. Remove the extra rows, or give each table an id column."
        )


def as_matrix(view: Any, name: str) -> Any:
    """A float array or a sparse CSR array. One column may be given as a vector."""
    try:
        matrix = sparse.csr_array(view) if sparse.issparse(view) else np.asarray(view)
        if matrix.dtype.kind == "c":
            raise ValueError("it is complex")
        if matrix.dtype != np.float32:
            matrix = matrix.astype(float if matrix.dtype.itemsize > 2 or matrix.dtype == object else np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"View {name} is not a matrix of numbers ({str(error)[:80]}). Pass numbers.") from None
    if matrix.ndim == 0 or 0 in matrix.shape:
        raise InputError(f"View {name} is empty. Leave it out.")
    return matrix if matrix.ndim == 2 else matrix.reshape(matrix.shape[0], -1)


def as_labels(values: Any) -> np.ndarray:
    """Labels as text, in which 1, 1.0 and " 1" are one class."""
    text = pd.Series(np.asarray(values).ravel()).astype("str").fillna("").str.strip()
    return text.str.replace(r"^(-?\d+)[.,]0*$", r"\1", regex=True).to_numpy(object)


def _describe(view: Any) -> dict[str, Any]:
    if isinstance(view, pd.Series):
        return {"kind": "text", "rows": len(view), "columns": 1, "missing": int((view == "").sum()), "constant": 0}
    if sparse.issparse(view):
        missing, constant = (~np.isfinite(view.data)).sum(), (view.max(0) - view.min(0)).toarray() == 0
    else:
        missing, constant = (~np.isfinite(view)).sum(), ~(np.fmax.reduce(view) > np.fmin.reduce(view))
    kind = "sparse" if sparse.issparse(view) else "numbers"
    rows, columns = view.shape
    return {"kind": kind, "rows": rows, "columns": columns, "missing": int(missing), "constant": int(constant.sum())}
