"""A table's text as numbers, with decimal commas and the usual marks for a missing value."""

import numpy as np
import pandas as pd

from cutaway.engine.context import read_options
from cutaway.engine.errors import AmbiguityError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "?")
_NUMBER = r"[-+]?(((\d+|[1-9]\d{0,2}(G\d{3})+)(D\d*)?|D\d+)(e[-+]?\d+)?%?|inf|infinity)"
_WRITTEN = {mark: _NUMBER.replace("D", f"[{mark}]").replace("G", f"[{other}]") for mark, other in (".,", ",.")}


def to_numbers(frame: pd.DataFrame, name: str, *, points_may_group: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
    """float64 values (NaN where missing or unreadable), and a mask of the cells that hold other text.

    One decimal mark serves the whole table. "1,200" is refused if no other cell settles which, and so is "1.200"
    where `points_may_group`. "20%" is 0.2.
    """
    is_typed = ~frame.dtypes.map(pd.api.types.is_numeric_dtype).to_numpy(bool)
    typed = frame.loc[:, is_typed]
    cells = pd.Series(typed.to_numpy(object).ravel(), dtype="str").fillna("").str.normalize("NFKC").str.lower()
    cells = cells.str.replace(r"[\s']", "", regex=True).str.replace("−", "-")
    cells = cells.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)  # accountants' negatives
    fits = {mark: cells.str.fullmatch(pattern) for mark, pattern in _WRITTEN.items()}
    mark = read_options().decimal or _decimal_mark(cells, fits, name, points_may_group)
    plain = cells.where(fits[mark], "nan").str.replace("," if mark == "." else ".", "").str.replace(",", ".")
    numbers = plain.str.rstrip("%").to_numpy(object).astype(float) / np.where(plain.str.endswith("%"), 100, 1)

    values, is_text = np.full(frame.shape, np.nan), np.zeros(frame.shape, bool)
    values[:, ~is_typed] = frame.loc[:, ~is_typed].to_numpy(float, na_value=np.nan)
    values[:, is_typed] = numbers.reshape(typed.shape)
    is_text[:, is_typed] = (~fits[mark] & ~cells.isin(MISSING)).to_numpy().reshape(typed.shape)
    return pd.DataFrame(values, frame.index, frame.columns), pd.DataFrame(is_text, frame.index, frame.columns)


def _decimal_mark(cells: pd.Series, fits: dict[str, pd.Series], name: str, points_may_group: bool) -> str:
    by_point, by_comma = cells[fits["."] & ~fits[","]], cells[fits[","] & ~fits["."]]
    either = cells[fits["."] & fits[","] & cells.str.contains("[.,]" if points_may_group else ",")]
    if len(by_point) and len(by_comma):
        problem = (
            f"{name} holds {by_point.iloc[0]!r} with a decimal point and {by_comma.iloc[0]!r} with a decimal comma."
        )
    elif len(by_point) or len(by_comma) or either.empty:
        return "," if len(by_comma) else "."
    else:
        cell = either.iloc[0]
        readings = f"{cell.replace(',', '.')} or {cell.replace(',', '').replace('.', '')}"
        problem = f"{name} holds {cell!r}, which could be {readings}: its mark may part decimals or thousands."
    raise AmbiguityError(f'{problem} Set decimal to "." or ",".', "decimal", [".", ","])
