import pytest

from cutaway.engine.lab import catalog
from tests.lab import toy


@pytest.fixture(autouse=True)
def toy_method(monkeypatch, empty_home):
    monkeypatch.setitem(catalog.methods(), "toy", toy.METHOD)
