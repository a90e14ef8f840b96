"""What the scikit-learn estimators check at their edge: parameters, tables and their columns."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_array

from cutaway.engine.errors import CutawayError, InputError, listing, suggest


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


def require_fitted_columns(estimator: Any, count: int, names: Sequence[str] | None) -> None:
    require_same_names(names, fitted_names(estimator), "The table", "the fitted one")
    if count != estimator.n_features_in_:
        raise InputError(
            f"X has {count} features, but {type(estimator).__name__} is expecting {estimator.n_features_in_} "
            "features as input. Pass the columns that it was fitted on."
        )


def require_same_names(found: Sequence[str] | None, wanted: Sequence[str] | None, name: str, other: str) -> None:
    """Columns are taken by position, so names that say otherwise are refused."""
    if found is None or wanted is None or list(found) == list(wanted):
        return
    if odd := sorted({*found} ^ {*wanted}):
        raise InputError(f"{name} has other columns than {other}. Only one has: {listing(odd)}. Make them match.")
    raise InputError(f"{name} has its columns in another order than {other}. Order them as: {listing(wanted)}.")
