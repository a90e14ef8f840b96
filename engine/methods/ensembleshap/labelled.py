"""Class labels of any kind: unlike a guard's, they need not mean "flag" and "pass"."""

import pandas as pd

from cutaway.engine.errors import CutawayError, listing

LABEL_NAMES = ("label", "labels", "class", "target", "sentiment", "category", "y")
_MOST_CLASSES = 50


def class_labels(cells: pd.Series) -> pd.Series:
    """As text, with "" for none. Spellings that differ only in case, spacing or a trailing ".0" are one class."""
    words = cells.astype("str").fillna("").str.strip().str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return words.groupby(words.str.casefold()).transform("first")


def require_classes(labels: pd.Series) -> None:
    names = labels.unique()
    if not 2 <= len(names) <= min(_MOST_CLASSES, len(labels) // 2):
        raise CutawayError(
            f"The {len(labels):,} labelled rows have {len(names):,} distinct labels ({listing(names, most=4)}). "
            f"A classifier needs 2 to {_MOST_CLASSES} classes, with several rows each. Check label_column."
        )
