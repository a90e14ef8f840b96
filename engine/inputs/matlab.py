"""The variables of a .mat or .npz file: arrays, sparse matrices, and lists for cell arrays."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from cutaway.engine.inputs.limits import MOST_BYTES, require_size, require_unpacked_size
from cutaway.engine.lab.errors import CutawayError, first_line

MOST_UNPACKED_BYTES = 8 * MOST_BYTES  # matrices of counts shrink far more than text does
_DEEPEST = 3


def read_variables(path: Path) -> dict[str, Any]:
    """Shapes are as MATLAB shows them. A struct's fields count as variables; anything else is passed over."""
    import h5py

    require_size(path.name, path.stat().st_size)
    try:
        if path.suffix.lower() == ".npz":
            return _read_npz(path)
        return _read_hdf5(path) if h5py.is_hdf5(path) else _read_v5(path)
    except CutawayError:
        raise
    except Exception as error:
        advice = "Save each view as its own array of numbers" if "pickle" in str(error) else "Save it again"
        raise CutawayError(f"{path.name} cannot be read ({first_line(error)}). {advice}.") from error


def _read_npz(path: Path) -> dict[str, Any]:
    require_unpacked_size(path, MOST_UNPACKED_BYTES)
    with np.load(path, allow_pickle=False) as arrays:
        if {"format", "data", "shape"} <= set(arrays):
            return {path.stem: _checked(sparse.load_npz(path))}
        return dict(arrays)


def _read_v5(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    found: dict[str, Any] = {}
    waiting = [(name, value, 0) for name, value in loadmat(path).items() if not name.startswith("__")]
    for name, value, depth in waiting:
        if value.dtype.names and value.size == 1 and depth < _DEEPEST:
            waiting += [(field, value[field].item(), depth + 1) for field in value.dtype.names]
        elif not value.dtype.names:
            found[name] = _from_v5(value)
    return found


def _from_v5(value: Any, depth: int = 0) -> Any:
    if sparse.issparse(value):
        return _checked(value)
    if value.dtype == object:
        return [_from_v5(cell, depth + 1) for cell in value.ravel(order="F")] if depth < _DEEPEST else None
    return value.item() if value.dtype.kind == "U" and value.size == 1 else value


def _read_hdf5(path: Path) -> dict[str, Any]:
    import h5py

    unpacked = 0

    def array(item: Any) -> np.ndarray:
        nonlocal unpacked
        if item.external or item.is_virtual:
            raise ValueError("it points into other files")
        unpacked += math.prod(item.shape) * item.dtype.itemsize
        require_size(f"{path.name}, unpacked,", unpacked, MOST_UNPACKED_BYTES)
        return item[()]

    def members(group: Any) -> dict[str, Any]:
        own = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
        return {name: group[name] for name in own if not name.startswith("#")}

    def value(item: Any, depth: int) -> Any:
        if depth > _DEEPEST or "MATLAB_empty" in item.attrs:
            return None
        if "MATLAB_sparse" in item.attrs:
            parts = {name: array(part) for name, part in members(item).items()}
            shape = (int(item.attrs["MATLAB_sparse"]), len(parts["jc"]) - 1)
            return _checked(sparse.csc_array((parts.get("data", []), parts.get("ir", []), parts["jc"]), shape))
        if isinstance(item, h5py.Group):
            return {name: value(member, depth + 1) for name, member in members(item).items()}
        if item.dtype == h5py.ref_dtype:
            return [value(file[reference], depth + 1) for reference in array(item).ravel()]
        if item.attrs.get("MATLAB_class") == b"char":
            return "".join(map(chr, array(item).ravel()))
        return array(item).T

    with h5py.File(path, "r") as file:
        found = value(file, 0)
    structs = [name for name, each in found.items() if isinstance(each, dict)]
    return {field: each for name in structs for field, each in found.pop(name).items()} | found


def _checked(matrix: Any) -> sparse.csr_array:
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # an index out of range would crash later, in C
    return sparse.csr_array(matrix)
