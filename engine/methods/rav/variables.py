"""How views, their labels and their mask are found among the variables of a .mat or .npz file."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from cutaway.engine.errors import InputError, listing
from cutaway.engine.inputs.schema import VIEWS, plain_name
from cutaway.engine.methods.rav.layout import Views, as_labels, as_matrix

LABEL_NAMES = ("label", "labels", "y", *(name.rstrip("?") for name in VIEWS.roles["label"][2:]))
_SPARSE_SHARE = 0.2  # of cells that are not zero, under which a view is scaled as word counts
_CELL_NAMES = ("x", "data", "fea", "views", "features")
_VIEW_NAME_LISTS = ("view_meaning", "view_names", "viewnames", "viewname", "feanames")
_NOT_VIEWS = re.compile(r"mask|miss|folds?|index|indices|^(ids?|present|observed|available|indicator)$")


def views_in(variables: dict[str, Any], file: str, label: str | None, samples: str) -> Views:
    """`samples` says whether samples are a matrix's "rows" or "columns", or is "auto"."""
    by_name = {plain_name(name): name for name in variables}
    if label and label != "none" and plain_name(label) not in by_name:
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
    masks = {name: value for name, value in rest.items() if _NOT_VIEWS.search(plain_name(name))}
    return Views(_masked(views, masks, file, notes), labels, notes=notes)


def _masked(views: dict[str, Any], variables: dict[str, Any], file: str, notes: list[str]) -> dict[str, Any]:
    """A mask has a 0 or a 1 for each sample and view. A row that it marks as absent becomes missing."""
    shape, masks = (next(iter(views.values())).shape[0], len(views)), {}
    for name, value in variables.items():
        if (
            isinstance(value, list)
            and value
            and all(_is_numeric(each) and each.shape == value[0].shape for each in value)
        ):
            value = np.column_stack([_dense(each).ravel() for each in value])
        if _is_numeric(value) and value.shape in (shape, shape[::-1]) and np.isin(_dense(value), (0, 1)).all():
            masks[name] = _dense(value if value.shape == shape else value.T) == 1
        elif re.search("mask|miss|fold", plain_name(name)):
            notes.append(f"{name!r} is not one mask with a 0 or a 1 for each sample and view, so it was not applied.")
    if len(masks) > 1:
        raise InputError(f"{file} holds several masks ({listing(masks)}). Save it with one.")
    for name, ones in masks.items():
        # Files mark either the present or the absent. The absent hold nothing, and no sample lacks every view.
        is_blank = np.column_stack([~(np.asarray(abs(view).sum(1)).ravel() > 0) for view in views.values()])
        readings = [present for present in (ones, ~ones) if is_blank[~present].all()]
        readings = readings or [present for present in (ones, ~ones) if present.any(1).all()]
        if len(readings) != 1 and "miss" in plain_name(name):
            raise InputError(
                f"In {name!r} of {file}, 1 could mean present or missing. Save it as mask, with 1 present."
            )
        for (title, view), is_present in zip(list(views.items()), [*readings, ones][0].T, strict=True):
            if sparse.issparse(view) and view.nnz < _SPARSE_SHARE * np.prod(view.shape) and view.min() >= 0:
                views[title] = sparse.csr_array(view.multiply(is_present[:, None]))  # a row of no words is missing
            elif not is_present.all():
                views[title] = np.where(is_present[:, None], _dense(view), np.nan)
        notes.append(f"The mask {name!r} marks {(~[*readings, ones][0]).sum():,} rows of the views as missing.")
    return views


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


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
    value = _dense(value)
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
