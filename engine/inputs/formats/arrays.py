"""The one array reader: .npy, .npz, safetensors and .mat. Nothing is ever unpickled."""

import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, deserialize
from safetensors.numpy import load_file

from cutaway.engine.errors import CutawayError, first_line, listing
from cutaway.engine.inputs.limits import (
    MOST_ARRAY_BYTES,
    checked_sparse,
    require_shape,
    require_size,
    require_small_zip,
)
from cutaway.engine.references import locate

ARRAY_SUFFIXES = ("npy", "npz", "safetensors", "mat")
_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".bin", ".ckpt")
_SAFETENSORS_TYPES = {"F": "<f", "I": "<i", "U": "<u"}


def is_array_file(source: str | os.PathLike[str]) -> bool:
    """Whether `read_arrays` is the reader for this file, if only to say what is wrong with it."""
    path = locate(source)
    named = path.suffix.lower() in (*_PICKLE_SUFFIXES, *(f".{suffix}" for suffix in ARRAY_SUFFIXES))
    return path.is_file() and (named or _format_of(path) is not None)


def read_arrays(source: str | os.PathLike[str], most_bytes: int = MOST_ARRAY_BYTES) -> dict[str, np.ndarray]:
    """A file's arrays of real numbers or booleans, dense and in this machine's byte order. Text is passed over."""
    name, arrays = locate(source).name, {}
    for key, value in sorted(read_variables(source, most_bytes).items()):
        if hasattr(value, "toarray"):
            require_shape(name, *value.shape)
            value = value.toarray()
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            arrays[key] = np.asarray(value, value.dtype.newbyteorder("="))
    if not arrays:
        raise CutawayError(f"{name} holds no array of real numbers. Save one, such as float32.")
    if not any(array.size for array in arrays.values()):
        raise CutawayError(f"{name} holds no values. Check that it is the right file.")
    return arrays


def read_one_array(source: str | os.PathLike[str]) -> np.ndarray:
    """The only array in a file. Single numbers beside it are passed over."""
    arrays = read_arrays(source)
    arrays = {name: array for name, array in arrays.items() if array.size > 1} or arrays
    if len(arrays) > 1:
        raise CutawayError(
            f"{locate(source).name} holds several arrays ({listing(arrays)}). Save the one to use in a file of its own."
        )
    return next(iter(arrays.values()))


def read_variables(source: str | os.PathLike[str], most_bytes: int = MOST_ARRAY_BYTES) -> dict[str, Any]:
    """All that a file holds, by name: arrays of any type, sparse matrices, and MATLAB's text and cell arrays.

    A .npy file's is "array", and is mapped rather than read, so it is read-only. bfloat16 becomes float32, exactly.
    """
    path = locate(source)
    if not path.is_file():
        raise CutawayError(f"{path} is a folder. Name one file in it.")
    require_size(path.name, path.stat().st_size, most_bytes)
    kind = _format_of(path)
    if kind is None:
        is_pickle = path.suffix.lower() in _PICKLE_SUFFIXES
        found = "is a pickle, which can run code and is never opened" if is_pickle else "is not an array file"
        if path.suffix.lower() == ".mat":
            raise CutawayError(f"{path.name} is not a MATLAB file. If it holds text, give it the name of a .csv file.")
        raise CutawayError(f"{path.name} {found}. Save it with numpy.save or as safetensors.")
    try:
        if kind == "npy":
            return {"array": np.load(path, mmap_mode="r", allow_pickle=False)}
        if kind == "mat":
            from cutaway.engine.inputs.formats.matlab import read_matlab

            return read_matlab(path, most_bytes)
        return _read_npz(path, most_bytes) if kind == "npz" else _read_safetensors(path)
    except CutawayError:
        raise
    except Exception as error:  # each format's parser has errors of its own, down to tokenize's
        if re.search("Python objects|Object arrays", str(error)):
            raise CutawayError(
                f"{path.name} holds Python objects, such as rows of unequal length, and these are never opened. "
                "Save each matrix as its own array of numbers."
            ) from error
        raise CutawayError(f"{path.name} cannot be read ({first_line(error)}). Save it again.") from error


def _format_of(path: Path) -> str | None:
    """The contents decide, since files get renamed. The oldest .mat files open with no mark but a small number."""
    with path.open("rb") as file:
        opening = file.read(20)
    if opening.startswith(b"\x93NUMPY"):
        return "npy"
    if opening[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if re.match(rb"MATLAB \d\.\d MAT-file", opening):
        return "mat"
    try:
        with zipfile.ZipFile(path) as archive:
            return "npz" if all(name.endswith(".npy") for name in archive.namelist()) else None
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return "mat" if path.suffix.lower() == ".mat" and 0 in opening[:4] else None


def _read_npz(path: Path, most_bytes: int) -> dict[str, Any]:
    require_small_zip(path, most_bytes)
    with np.load(path, allow_pickle=False) as archive:
        if not {"format", "data", "shape"} <= set(archive):
            return {name: np.asarray(archive[name]) for name in archive}
    from scipy.sparse import load_npz

    return {path.stem: checked_sparse(load_npz(path), path.name)}


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(path)
    except (TypeError, AttributeError, SafetensorError):  # NumPy has no bfloat16
        return {name: _from_bytes(path.name, **tensor) for name, tensor in deserialize(path.read_bytes())}


def _from_bytes(name: str, dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    if dtype == "BF16":  # the upper half of a float32
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype == "BOOL":
        return np.frombuffer(data, bool).reshape(shape)
    if dtype[0] not in _SAFETENSORS_TYPES or not dtype[1:].isdigit() or int(dtype[1:]) < 8:
        raise CutawayError(f"{name} holds values of type {dtype}. Save them as float32.")
    return np.frombuffer(data, f"{_SAFETENSORS_TYPES[dtype[0]]}{int(dtype[1:]) // 8}").reshape(shape)
