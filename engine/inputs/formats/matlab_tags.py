"""Checks a version 5 to 7 .mat file before SciPy reads it, since a damaged one can end SciPy's process.

The file is a row of elements, each with a type and a size. A matrix is an element that holds more of them.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cutaway.engine.inputs.limits import require_unpacked_size

_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_TEXT, _SPARSE, _LAST_NUMERIC, _OPAQUE = 4, 5, 15, 17  # classes of matrix
_UNSTORED = 1000  # blank text, and structs with no fields, take no bytes
_IS_COMPLEX = 0x800


def check_tags(path: Path, most_bytes: int) -> None:
    content = memoryview(path.read_bytes())
    order = {b"IM": "<", b"MI": ">"}.get(bytes(content[126:128]))
    if order is None:  # version 4, which has no tags
        return
    unpacked = 0
    for kind, data in _elements(content[128:], order, padded=False):
        size = len(data)
        if kind == _COMPRESSED:
            size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(data[:4096], 8))[1]
        require_unpacked_size(path.name, unpacked := unpacked + size, most_bytes)
        if kind == _COMPRESSED:
            kind, data = next(_elements(memoryview(zlib.decompressobj().decompress(data, size + 8)), order))
        if kind == _MATRIX:
            _check_matrix(data, order)


def _elements(data: memoryview, order: str, *, padded: bool = True) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at + 8 <= len(data):
        kind, size = struct.unpack_from(f"{order}II", data, at)
        if kind >> 16:  # up to four bytes share the tag
            yield kind & 0xFFFF, data[at + 4 : at + 4 + (kind >> 16)]
            at += 8
        else:
            yield kind, data[at + 8 : at + 8 + size]
            at += 8 + size + (-size % 8) * padded


def _check_matrix(data: memoryview, order: str) -> None:
    """After its flags, shape and name come its values, or the matrices that a cell or a struct holds."""
    if not data:
        return
    flags = struct.unpack_from(f"{order}I", data, 8)[0]
    parts, kind = list(_elements(data[16:], order)), flags & 0xFF
    if kind not in (_SPARSE, _OPAQUE):  # SciPy makes room for the whole shape before it reads a value
        shape = np.frombuffer(parts[0][1], f"{order}u4").tolist()
        if math.prod(shape) > len(data) + _UNSTORED:
            raise ValueError("a matrix in it is damaged")
    if _TEXT <= kind <= _LAST_NUMERIC:
        expected = 2 + (3 if kind == _SPARSE else 1) + bool(flags & _IS_COMPLEX and kind != _TEXT)
        if len(parts) != expected or not {each for each, _ in parts} <= _VALUE_TYPES or len(parts[0][1]) < 8:
            raise ValueError("a matrix in it is damaged")
    for each, inner in parts:
        if each == _MATRIX:
            _check_matrix(inner, order)
