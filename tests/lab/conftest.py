import pytest

from cutaway.engine.lab import catalog
from cutaway.engine.lab.demo import Limits, enforce
from tests.lab import toy


@pytest.fixture(autouse=True)
def toy_method(monkeypatch, empty_home):
    monkeypatch.setitem(catalog.methods(), "toy", toy.METHOD)


@pytest.fixture
def demo():
    """Call it with limits to hold visitors to them."""
    yield lambda **limits: enforce(Limits(**limits))
    enforce(None)
