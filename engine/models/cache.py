"""Vectors that cost a model call, kept by content. Deleting the folder loses only time."""

import hashlib
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from cutaway.engine.context import is_inside_run
from cutaway.engine.paths import home_folder

_OPTIONS = {
    "size_limit": 2**30,
    "disk_min_file_size": 2**30,  # every vector stays in the database
    "sqlite_journal_mode": "truncate",  # a write-ahead log does not work on a network drive
    "sqlite_mmap_size": 0,  # reading a mapped file that was cut short would end the process
    "sqlite_synchronous": 0,
}


class VectorCache:
    """float32 vectors by text, for a `with` block. No text is stored.

    `recipe` must name all else that a vector depends on. With none, or outside a run, nothing is read or kept.
    """

    def __init__(self, recipe: bytes | None) -> None:
        self._recipe = hashlib.sha256(recipe or b"").digest()
        self._store: Any = None
        self._faults: tuple[type[Exception], ...] = ()
        if recipe is not None and is_inside_run():
            self._store, self._faults = _open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._store is not None:
            self._store.close()

    def get(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        found = {}
        if self._store is not None:
            with suppress(*self._faults):
                for text in texts:
                    if data := self._store.get(self._key(text)):
                        found[text] = np.frombuffer(data, np.float32)
        return found

    def put(self, vectors: Mapping[str, np.ndarray]) -> None:
        if self._store is not None:
            with suppress(*self._faults), self._store.transact():
                for text, vector in vectors.items():
                    self._store.set(self._key(text), vector.astype(np.float32).tobytes())

    def _key(self, text: str) -> bytes:
        return hashlib.sha256(self._recipe + text.encode(errors="surrogatepass")).digest()


def _open() -> tuple[Any, tuple[type[Exception], ...]]:
    """The store, if it opens, and its faults. diskcache is imported here, since a library call never needs it."""
    import diskcache

    class Bytes(diskcache.Disk):
        """Reads plain bytes alone. diskcache's own reader would unpickle any row that is marked as a pickle."""

        def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> bytes | None:
            return value if mode == diskcache.core.MODE_RAW and isinstance(value, bytes) else None

    faults = (sqlite3.Error, diskcache.Timeout, OSError, ValueError)  # of a damaged, full or busy cache: each is a miss
    with suppress(*faults):
        return diskcache.Cache(home_folder("cache", "vectors"), timeout=5, disk=Bytes, **_OPTIONS), faults
    return None, faults
