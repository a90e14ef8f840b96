"""The one array reader: .npy, .npz and safetensors. Nothing is ever unpickled."""

import os
import zipfile
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, deserialize
from safetensors.numpy import load_file

from cutaway.engine.inputs.limits import require_size, require_unpacked_size
from cutaway.engine.lab.errors import CutawayError, first_line
from cutaway.engine.lab.references import locate

ARRAY_SUFFIXES = ("npy", "npz", "safetensors")
MOST_ARRAY_BYTES = 2_000_000_000  # a thousand float32 rows over a vocabulary of 50,000 already pass a table's limit
_PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".bin", ".ckpt")
_SAFETENSORS_TYPES = {"F": "<f", "I": "<i", "U": "<u"}


def is_array_file(source: str | os.PathLike[str]) -> bool:
    """Whether `read_arrays` is the reader for this file, if only to say what is wrong with it."""
    path = locate(source)
    named = path.suffix.lower() in (*_PICKLE_SUFFIXES, *(f".{suffix}" for suffix in ARRAY_SUFFIXES))
    return path.is_file() and (named or _format_of(path) is not None)


def read_arrays(source: str | os.PathLike[str], most_bytes: int = MOST_ARRAY_BYTES) -> dict[str, np.ndarray]:
    """Every array in a file, by name. A .npy file's is "array", and is mapped rather than read, so it is read-only.

    Each holds real numbers or booleans in this machine's byte order. bfloat16 becomes float32, which is exact.
    """
    path = locate(source)
    if not path.is_file():
        raise CutawayError(f"{path} is a folder. Name one file in it.")
    require_size(path.name, path.stat().st_size, most_bytes)
    kind = _format_of(path)
    if kind is None:
        is_pickle = path.suffix.lower() in _PICKLE_SUFFIXES
        found = "is a pickle, which can run code and is never opened" if is_pickle else "is not an array file"
        raise CutawayError(f"{path.name} {found}. Save it with numpy.save or as safetensors.")
    try:
        if kind == "npy":
            arrays = {"array": np.load(path, mmap_mode="r", allow_pickle=False)}
        else:
            arrays = _read_npz(path, most_bytes) if kind == "npz" else _read_safetensors(path)
    except Exception as error:  # each format's parser has errors of its own, down to tokenize's
        if isinstance(error, CutawayError):
            raise
        if "object" in str(error).lower():
            raise CutawayError(
                f"{path.name} holds Python objects, such as rows of unequal length, and these are never opened. "
                "Save one rectangular array of numbers."
            ) from error
        raise CutawayError(f"{path.name} is damaged or cut short ({first_line(error)}). Save it again.") from error
    for array in arrays.values():
        if array.dtype.kind not in "fiub":
            raise CutawayError(f"{path.name} holds values of type {array.dtype}. Save an array of real numbers.")
    if not any(array.size for array in arrays.values()):
        raise CutawayError(f"{path.name} holds no values. Check that it is the right file.")
    return {name: np.asarray(array, array.dtype.newbyteorder("=")) for name, array in sorted(arrays.items())}


def _format_of(path: Path) -> str | None:
    """The contents decide, since files get renamed."""
    with path.open("rb") as file:
        opening = file.read(9)
    if opening.startswith(b"\x93NUMPY"):
        return "npy"
    if opening[4:] == b"\0\0\0\0{":
        return "safetensors"
    try:
        with zipfile.ZipFile(path) as archive:
            return "npz" if all(name.endswith(".npy") for name in archive.namelist()) else None
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None


def _read_npz(path: Path, most_bytes: int) -> dict[str, np.ndarray]:
    require_unpacked_size(path, most_bytes)
    with np.load(path, allow_pickle=False) as archive:
        return {name: np.asarray(archive[name]) for name in archive}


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
