"""A table's text as numbers, with decimal commas and the usual marks for a missing value."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
_GROUPED_BY_COMMAS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
_GROUPED_BY_POINTS = r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"


def to_numbers(frame: pd.DataFrame, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """float64 values (NaN where missing or unreadable), and a mask of the cells that hold other text.

    One decimal mark serves the whole table. If "1,234" could be either kind of number, it is refused.
    """
    typed = [column for column in frame if not pd.api.types.is_numeric_dtype(frame[column])]
    cells = pd.Series(frame[typed].to_numpy(object).ravel(), dtype="str").fillna("").str.normalize("NFKC").str.lower()
    cells = cells.str.replace("[ \t']", "", regex=True).str.replace("−", "-")
    cells = cells.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)  # accountants' negatives
    missing = cells.isin(_MISSING)
    readable = _with_decimal_points(cells, name)
    is_number = readable.str.fullmatch(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)")

    values = np.full(frame.shape, np.nan)
    other_text = np.zeros(frame.shape, bool)
    is_typed, shape = frame.columns.isin(typed), (len(frame), len(typed))
    values[:, ~is_typed] = frame.loc[:, ~is_typed].to_numpy(float, na_value=np.nan)
    values[:, is_typed] = readable.where(is_number, "nan").to_numpy(object).astype(float).reshape(shape)
    other_text[:, is_typed] = (~is_number & ~missing).to_numpy().reshape(shape)
    return pd.DataFrame(values, frame.index, frame.columns), pd.DataFrame(other_text, frame.index, frame.columns)


def _with_decimal_points(cells: pd.Series, name: str) -> pd.Series:
    numeric = cells.str.fullmatch(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?")
    with_commas = cells[numeric & cells.str.contains(",", regex=False)]
    if with_commas.empty:
        return cells
    with_points = cells[numeric & cells.str.contains(".", regex=False)]
    comma_is_decimal = not with_commas.str.fullmatch(_GROUPED_BY_COMMAS).all()
    point_is_decimal = not with_points.str.fullmatch(_GROUPED_BY_POINTS).all()
    if comma_is_decimal == point_is_decimal:
        raise CutawayError(
            f"{name} holds {with_commas.iloc[0]!r}, and its other numbers do not settle whether the comma marks "
            "decimals or thousands. Save it with decimal points and no thousands separators."
        )
    if comma_is_decimal:
        return cells.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
    return cells.where(~numeric, cells.str.replace(",", "", regex=False))
