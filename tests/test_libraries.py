"""Each method is a library that stands without the lab. `tests/methods/NAME/test_library.py` uses it as one."""

import ast
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from cutaway.engine.lab import Learns, methods

ROOT = Path(__file__).parents[1]
_IMPORT_EACH = """
import json, sys
from importlib import import_module
loaded = {}
for method in sys.argv[1:]:
    before, package = set(sys.modules), import_module(f"cutaway.engine.methods.{method}")
    [getattr(package, name) for name in getattr(package, "__all__", ())]
    loaded[method] = [name for name in set(sys.modules) - before if name.startswith("cutaway.") and ".lab" in name]
print(json.dumps(loaded))
"""


def imports_in(*folders):
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (start + each.name for each in node.names)


@pytest.fixture(scope="module")
def imported_by_pages():
    return set(imports_in("pages", "app"))


def test_no_methods_public_names_load_the_lab():
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", _IMPORT_EACH, *methods()]))
    assert loaded == {method: [] for method in methods()}


@pytest.mark.parametrize("method", methods())
def test_the_lab_and_the_pages_use_only_a_methods_public_names(method, imported_by_pages):
    package = f"cutaway.engine.methods.{method}"
    used = {*imports_in(f"engine/methods/{method}/lab"), *imported_by_pages}
    parts = {name.removeprefix(f"{package}.").partition(".")[0] for name in used if name.startswith(f"{package}.")}
    assert parts - {"lab"} and parts - {"lab"} <= set(import_module(package).__all__)


@pytest.mark.parametrize("method", methods())
def test_an_experiment_that_learns_something_says_its_type(method):
    for experiment in methods()[method].experiments:
        assert issubclass(experiment.settings, Learns) == bool(experiment.artifact), experiment.name


def test_no_test_imports_a_benchmark():
    assert [name for name in imports_in("tests") if name.startswith("benchmarks")] == []
