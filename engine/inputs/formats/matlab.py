"""The variables of a .mat file of any version: arrays, sparse matrices, and lists for cell arrays."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from rich.filesize import decimal
from scipy import sparse

from cutaway.engine.errors import CutawayError
from cutaway.engine.inputs.formats.isolated import parse_apart
from cutaway.engine.inputs.limits import checked_sparse, require_unpacked_size, unpacked_limit

_DEEPEST = 3


def read_matlab(path: Path, most_bytes: int) -> dict[str, Any]:
    """Shapes are as MATLAB shows them. A struct's fields count as variables; anything else is passed over."""
    if h5py.is_hdf5(path):
        return _read_hdf5(path, most_bytes)
    try:
        variables = parse_apart("mat", path, most := unpacked_limit(most_bytes))
    except MemoryError:
        raise CutawayError(f"{path.name} is damaged, or unpacks to more than the limit of {decimal(most)}.") from None
    found: dict[str, Any] = {}
    waiting = [(name, value, 0) for name, value in variables.items() if not name.startswith("__")]
    for name, value, depth in waiting:
        if value.dtype.names and value.size == 1 and depth < _DEEPEST:
            waiting += [(field, value[field].item(), depth + 1) for field in value.dtype.names]
        elif not value.dtype.names:
            found[name] = _from_v5(value, path.name)
    return found


def _from_v5(value: Any, file: str, depth: int = 0) -> Any:
    if sparse.issparse(value):
        return checked_sparse(value, file)
    if value.dtype == object:
        return [_from_v5(cell, file, depth + 1) for cell in value.ravel(order="F")] if depth < _DEEPEST else None
    return value.item() if value.dtype.kind == "U" and value.size == 1 else value


def _read_hdf5(path: Path, most_bytes: int) -> dict[str, Any]:
    unpacked = 0

    def array(item: Any) -> np.ndarray:
        nonlocal unpacked
        if item.external or item.is_virtual:
            raise ValueError("it points into other files")
        unpacked += math.prod(item.shape) * item.dtype.itemsize
        require_unpacked_size(path.name, unpacked, most_bytes)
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
            matrix = sparse.csc_array((parts.get("data", []), parts.get("ir", []), parts["jc"]), shape)
            return checked_sparse(matrix, path.name)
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
