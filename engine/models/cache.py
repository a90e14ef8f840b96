"""Vectors that cost a model call, kept by content. Deleting the file loses only time."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np

from cutaway.engine.paths import home_folder

_MOST_VECTORS = 100_000


class VectorCache:
    """float32 vectors by text. `recipe` must name all else that a vector depends on. No text is stored."""

    def __init__(self, recipe: bytes) -> None:
        self._recipe = hashlib.sha256(recipe).digest()

    def get(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        found = {}
        with suppress(sqlite3.Error), _database() as database:
            for text in texts:
                row = database.execute("SELECT data FROM vectors WHERE key = ?", [self._key(text)]).fetchone()
                if row:
                    found[text] = np.frombuffer(row[0], np.float32)
        return found

    def put(self, vectors: Mapping[str, np.ndarray]) -> None:
        rows = [(self._key(text), vector.astype(np.float32).tobytes()) for text, vector in vectors.items()]
        with suppress(sqlite3.Error), _database() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
            database.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_VECTORS])

    def _key(self, text: str) -> bytes:
        return hashlib.sha256(self._recipe + text.encode(errors="surrogatepass")).digest()


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(home_folder("cache") / "vectors.sqlite")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, data BLOB)")
        yield database
