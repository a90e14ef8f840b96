"""Several views of the same rows, and how they are found among the variables of a .mat or .npz file."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cutaway.engine.errors import InputError, listing
from cutaway.engine.inputs.schema import plain_name

MOST_VIEWS = 16
LABEL_NAMES = (
    *("label", "labels", "y", "gt", "gnd", "truth", "truelabel", "truelabels", "true_label", "true_labels"),
    *("groundtruth", "ground_truth", "class", "classes", "classid", "target", "targets"),
)
_CELL_NAMES = ("x", "data", "fea", "views", "features")
_VIEW_NAME_LISTS = ("view_meaning", "view_names", "viewnames", "viewname", "feanames")
_NOT_VIEWS = re.compile(r"mask|miss|folds?|index|indices|^ids?$")


@dataclass
class Views:
    """A view is a matrix with a row per sample (NaN where missing), or a Series of texts still to be embedded."""

    views: dict[str, Any]
    labels: np.ndarray | None = None  # text; empty where unknown. They only ever score a result.
    ids: pd.Series | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return next(iter(self.views.values())).shape[0]

    def summary(self) -> pd.DataFrame:
        return pd.DataFrame({"view": name, **_describe(view)} for name, view in self.views.items())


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


def views_in(variables: dict[str, Any], file: str, label: str | None, samples: str) -> Views:
    """`samples` says whether samples are a matrix's "rows" or "columns", or is "auto"."""
    by_name = {plain_name(name): name for name in variables}
    if label and plain_name(label) not in by_name:
        raise InputError(f"{file} has no variable {label!r}. Choose from: {listing(variables, most=20)}.")
    candidates = [by_name[name] for name in ([plain_name(label)] if label else LABEL_NAMES) if name in by_name]
    vectors = {name: vector for name in candidates if (vector := label_vector(variables[name])) is not None}
    rest = {name: value for name, value in variables.items() if name not in vectors}
    matrices = _matrices(rest)
    if not matrices:
        raise InputError(
            f"{file} holds no views (it has: {listing(variables, most=20) or 'nothing'}). "
            "Save a cell array X of matrices, or one matrix per view as X1, X2, …"
        )
    titles = next((variables[by_name[name]] for name in _VIEW_NAME_LISTS if name in by_name), None)
    if isinstance(titles, list) and len({t for t in titles if isinstance(t, str)}) == len(titles) == len(matrices):
        matrices = dict(zip(titles, matrices.values(), strict=True))

    # A list of class names is a vector too, but only labels are as long as a side of the views.
    fitting = {name: v for name, v in vectors.items() if any(len(v) in m.shape for m in matrices.values())}
    labels = next(iter(fitting.values()), None)
    notes = [f"Labels are from {name!r}." for name in list(fitting)[:1]]
    if vectors and not fitting:
        notes.append(f"{listing(vectors)} does not have one value per sample, so it was not used as labels.")
    if samples == "auto":
        turned = _orient(matrices, None if labels is None else len(labels), notes)
    else:
        turned = set(matrices) if samples == "columns" else set()
    if turned:
        notes.append(f"Samples are the columns of: {listing(name for name in matrices if name in turned)}.")
    views = {name: as_matrix(matrix.T if name in turned else matrix, name) for name, matrix in matrices.items()}
    return Views(views, labels, notes=notes)


def _matrices(variables: dict[str, Any]) -> dict[str, Any]:
    """One cell array of matrices if there is one, else every matrix."""
    usable = {name: value for name, value in variables.items() if not _NOT_VIEWS.search(plain_name(name))}
    cells = [name for name, v in usable.items() if isinstance(v, list) and v and all(map(_is_numeric, v))]
    cells = [name for name in cells if any(_is_matrix(item) for item in usable[name])]
    if cells:
        cell = next((name for name in cells if plain_name(name) in _CELL_NAMES), cells[0])
        return {f"{cell}{number}": matrix for number, matrix in enumerate(usable[cell], 1)}
    names = [name for name, value in usable.items() if _is_matrix(value)]
    return {name: usable[name] for name in sorted(names, key=lambda name: re.sub(r"\d+", _padded, name))}


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(6)


def _is_numeric(value: Any) -> bool:
    return (sparse.issparse(value) or isinstance(value, np.ndarray)) and value.dtype.kind in "fiub"


def _is_matrix(value: Any) -> bool:
    return _is_numeric(value) and value.ndim >= 2 and min(value.shape[:2]) > 1


def label_vector(value: Any) -> np.ndarray | None:
    """From a vector, a cell of names, a cell with a copy per view, or a one-hot matrix."""
    if isinstance(value, list) and value:
        is_one_each = all(isinstance(item, str) or np.size(item) == 1 for item in value)
        return as_labels([np.ravel(item)[0] for item in value]) if is_one_each else label_vector(value[0])
    value = value.toarray() if sparse.issparse(value) else value
    if not isinstance(value, np.ndarray) or value.size < 2:
        return None
    if value.size == max(value.shape):
        return as_labels(value)
    tall = value if len(value) > value.shape[-1] else value.T
    is_one_hot = _is_numeric(tall) and tall.ndim == 2 and np.isin(tall, (0, 1)).all() and (tall.sum(1) == 1).all()
    return as_labels(tall.argmax(1)) if is_one_hot else None


def _orient(matrices: dict[str, Any], labelled: int | None, notes: list[str]) -> set[str]:
    """The views to transpose. The number of samples is the side that all share; a square view follows the rest."""
    shapes = {name: matrix.shape[:2] for name, matrix in matrices.items()}
    shared = set.intersection(*(set(shape) for shape in shapes.values()))
    if not shared:
        found = ", ".join(f"{name} is {a:,} × {b:,}" for name, (a, b) in shapes.items())
        raise InputError(f"The views share no number of samples: {found}. Give each one row per sample.")
    first = next(iter(shapes.values()))
    count = labelled if labelled in shared else first[0] if first[0] in shared else first[1]
    if len(shared) > 1 and labelled not in shared and len(shapes) > 1:
        notes.append(f"Either side could be the samples. The {count:,} rows were taken; set samples to change that.")
    turned = {name for name, shape in shapes.items() if shape[0] != count}
    square = {name for name, shape in shapes.items() if shape == (count, count)}
    return turned | square if turned and len(turned | square) == len(shapes) else turned
