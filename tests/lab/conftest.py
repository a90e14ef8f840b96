import pytest

from cutaway.engine.context import enforce_limits
from cutaway.engine.lab.access.limits import Limits
from cutaway.engine.lab.core import registry as catalog
from tests.lab import toy


@pytest.fixture(autouse=True)
def toy_method(monkeypatch, empty_home):
    monkeypatch.setitem(catalog.methods(), "toy", toy.METHOD)


@pytest.fixture
def demo():
    """Call it with limits to hold visitors to them."""
    yield lambda **limits: enforce_limits(Limits(**limits))
    enforce_limits(None)
