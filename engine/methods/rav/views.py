"""Several views of the same rows, as they were read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cutaway.engine.errors import CutawayError, listing

MOST_VIEWS = 16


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
        raise CutawayError(
            f"There is {found}, and RAV compares at least two. Add a file, sheet or array for each view, "
            "or split one table with column_groups."
        )
    if len(views) > MOST_VIEWS:
        raise CutawayError(f"There are {len(views)} views, and the limit is {MOST_VIEWS}. Join some of them.")
    rows = {name: view.shape[0] for name, view in views.items()}
    if len(set(rows.values())) > 1:
        found = ", ".join(f"{name} has {count:,}" for name, count in rows.items())
        raise CutawayError(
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
        raise CutawayError(f"View {name} is not a matrix of numbers ({str(error)[:80]}). Pass numbers.") from None
    if matrix.ndim == 0 or 0 in matrix.shape:
        raise CutawayError(f"View {name} is empty. Leave it out.")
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
