"""What the scikit-learn estimators check at their edge: parameters, tables and their columns."""

import os
import warnings
from collections.abc import Callable, Collection, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from cutaway.engine.errors import CutawayError, InputError, listing, suggest
from cutaway.engine.inputs.features import SENTENCE_GAPS, TableEncoder, id_columns, prose_columns, typed_columns
from cutaway.engine.inputs.table import table_of
from cutaway.engine.references import IN_MEMORY


class NotFitted(CutawayError, NotFittedError):
    """An estimator was used before `fit`."""


class _WrongType(InputError, TypeError):
    """Where scikit-learn raises a TypeError."""


def require_fitted(estimator: Any, attribute: str) -> None:
    if not hasattr(estimator, attribute):
        raise NotFitted(f"This {type(estimator).__name__} has not been fitted. Call fit first.")


def require_choices(estimator: Any, **choices: Collection[Any]) -> None:
    """Each named parameter is one of its choices."""
    for name, allowed in choices.items():
        if (value := getattr(estimator, name)) not in tuple(allowed):
            raise InputError(f"{name} cannot be {value!r}. {suggest(str(value), map(str, allowed))}")


def require_ranges(estimator: Any, *, optional: Collection[str] = (), **ranges: tuple[float, float]) -> None:
    """Each named parameter lies in its closed range, and is whole if the ends are. An `optional` one may be None."""
    for name, (low, high) in ranges.items():
        value, is_whole = getattr(estimator, name), isinstance(low, int)
        if value is None and name in optional:
            continue
        if not (isinstance(value, Integral if is_whole else Real) and low <= float(value) <= high):
            kind = "whole number" if is_whole else "number"
            raise InputError(f"{name} cannot be {value!r}. Give a {kind} from {low:,} to {high:,}.")


def as_table(x: Any, **options: Any) -> Any:
    """A matrix of floats with a row per sample. The options are those of scikit-learn's `check_array`."""
    try:
        return check_array(x, **{"dtype": np.float64} | options)
    except (ValueError, TypeError) as error:
        raise (InputError if isinstance(error, ValueError) else _WrongType)(str(error)) from None


def column_names(x: Any) -> list[str] | None:
    """A DataFrame's, if they are all text."""
    names = list(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def keep_columns(estimator: Any, count: int, names: Sequence[str] | None) -> None:
    """Set `n_features_in_` and `feature_names_in_`."""
    estimator.n_features_in_ = count
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)


def fitted_names(estimator: Any) -> list[str] | None:
    return list(estimator.feature_names_in_) if hasattr(estimator, "feature_names_in_") else None


def is_frame(x: Any) -> bool:
    """A DataFrame that is more than an array: it has named columns, or words."""
    return isinstance(x, pd.DataFrame) and bool(column_names(x) or len(x.select_dtypes(exclude="number").columns))


def fit_encoder(x: pd.DataFrame, *, numbers_only: bool = False, marks: Any = None) -> TableEncoder:
    """An id is no feature, nor is the column that `marks` was taken from. What is left out is named in a warning."""
    table = table_of(x, "the table")
    is_marked = isinstance(marks, pd.Series) and marks.equals(x.get(marks.name))
    apart = id_columns(x) + ([str(marks.name)] if is_marked else [])
    frame = typed_columns(table, [name for name in table.frame if name not in apart], np.inf)
    frame = frame.select_dtypes("number") if numbers_only else frame
    encoder = TableEncoder.fit(frame, prose_columns(frame, SENTENCE_GAPS), blank_is_category=True)
    if not encoder.columns:
        raise InputError(f"The table has no column to learn from (it has: {listing(table.frame)}). Add numbers.")
    if len(unused := table.frame.columns.difference(encoder.columns, sort=False)):
        warnings.warn(f"These columns are not features: {listing(unused)}.", stacklevel=3)
    return encoder


def keep_encoder(estimator: Any, width: int, encoder: TableEncoder | None) -> None:
    """Set `encoder_`, and the columns: the encoder's, or else `width` unnamed ones."""
    estimator.encoder_ = encoder
    keep_columns(estimator, len(encoder.columns) if encoder else width, encoder.columns if encoder else None)


def encoded(encoder: TableEncoder | None, x: Any, embed: Callable[[list[str]], np.ndarray] | None = None) -> Any:
    """A DataFrame's features. Anything else is passed on, to be taken by position."""
    return encoder.transform(frame, embed) if encoder and (frame := encoder.select(x)) is not None else x


def require_width(estimator: Any, count: int, fitted: int) -> None:
    if count != fitted:
        raise InputError(
            f"X has {count} features, but {type(estimator).__name__} is expecting {fitted} "
            "features as input. Pass the columns that it was fitted on."
        )


def saved_model(model: Any) -> str | None:
    """A text encoder as a saved estimator names it. An object cannot be saved, and must not become the default."""
    if not isinstance(model, str | os.PathLike):
        return None if model is None else f"{IN_MEMORY}encoder"
    return str(Path(model).absolute()) if Path(model).is_dir() else os.fspath(model)


def model_at_hand(model: Any) -> Any:
    if isinstance(model, str) and model.startswith(IN_MEMORY):
        raise InputError("It was fitted with a text encoder in memory. Call set_params(model=(model, tokenizer)).")
    return model


def require_fitted_columns(estimator: Any, count: int, names: Sequence[str] | None) -> None:
    require_same_names(names, fitted_names(estimator), "The table", "the fitted one")
    require_width(estimator, count, estimator.n_features_in_)


def require_same_names(found: Sequence[str] | None, wanted: Sequence[str] | None, name: str, other: str) -> None:
    """Columns are taken by position, so names that say otherwise are refused."""
    if found is None or wanted is None or list(found) == list(wanted):
        return
    if odd := sorted({*found} ^ {*wanted}):
        raise InputError(f"{name} has other columns than {other}. Only one has: {listing(odd)}. Make them match.")
    raise InputError(f"{name} has its columns in another order than {other}. Order them as: {listing(wanted)}.")
