"""The vector cache: what it keeps, and that none of its faults reaches a run."""

from fractions import Fraction

import diskcache
import numpy as np
import pytest

from cutaway.engine.context import inside_run
from cutaway.engine.models import cache
from cutaway.engine.models.cache import VectorCache

VECTOR = np.arange(20_000, dtype=np.float32)


@pytest.fixture
def folder(empty_home):
    with inside_run(lambda: None):
        yield empty_home / "cache" / "vectors"


def keep(vectors, recipe=b"model"):
    with VectorCache(recipe) as store:
        store.put(vectors)


def found(texts, recipe=b"model"):
    with VectorCache(recipe) as store:
        return store.get(texts)


def test_a_vector_comes_back_under_its_own_recipe_and_its_text_is_not_stored(folder):
    keep({"a private text": VECTOR})
    np.testing.assert_array_equal(found(["a private text", "another"]).pop("a private text"), VECTOR)
    assert found(["another"]) == found(["a private text"], b"other model") == found(["a private text"], None) == {}
    assert not any(b"private" in file.read_bytes() for file in folder.iterdir())


def test_outside_a_run_nothing_is_kept(no_store):
    keep({"text": VECTOR})
    assert found(["text"]) == {}


def test_a_pickled_row_is_a_miss(folder, monkeypatch):
    keep({"text": VECTOR})
    with diskcache.Cache(folder) as plain:
        plain[next(iter(plain))] = Fraction(1, 3)
    monkeypatch.setattr("pickle.load", lambda *_: pytest.fail("The row was unpickled."))
    assert found(["text"]) == {}


@pytest.mark.parametrize("damage", [lambda whole: b"no database" * 99, lambda whole: whole[: len(whole) // 2]])
def test_a_damaged_file_is_a_miss(folder, damage):
    keep({"text": VECTOR})
    (folder / "cache.db").write_bytes(damage((folder / "cache.db").read_bytes()))
    keep({"more": VECTOR})
    assert found(["text"]) == {}


def test_a_full_disk_loses_only_the_new_vectors(folder, monkeypatch):
    keep({"old": VECTOR})
    monkeypatch.setitem(cache._OPTIONS, "sqlite_max_page_count", (folder / "cache.db").stat().st_size // 4096 + 2)
    keep({"new": VECTOR})
    assert list(found(["old", "new"])) == ["old"]
