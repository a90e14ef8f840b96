"""Rows that a split must keep together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def link_groups(texts: Sequence[str], groups: Sequence[str] | None) -> np.ndarray:
    """A number per row. Rows share one if they have the same group or, case and spacing aside, the same text."""
    count = len(texts)
    keys = [[" ".join(text.casefold().split()) for text in texts]]
    if groups is not None:
        keys.append([group.strip() or None for group in groups])  # type: ignore[misc]
    links = []
    for key in keys:
        codes, _ = pd.factorize(pd.Series(key))
        rows = np.flatnonzero(codes >= 0)
        links.append((rows, rows[np.unique(codes[rows], return_index=True)[1]][codes[rows]]))
    rows, firsts = map(np.concatenate, zip(*links, strict=True))
    return connected_components(coo_array((np.ones(len(rows)), (rows, firsts)), shape=(count, count)))[1]
