"""Sparse matrices from files, which SciPy takes on trust."""

from typing import Any

from scipy import sparse

from cutaway.engine.inputs.limits import require_cells


def checked_sparse(matrix: Any, name: str) -> sparse.csr_array:
    require_cells(name, max(matrix.shape))  # a row or a column takes memory even if it is empty
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # an index out of range would crash later, in C
    return sparse.csr_array(matrix)
