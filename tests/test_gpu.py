"""Every experiment on CUDA, at its tiny size. Each method's own tests compare its numbers with the CPU's."""

import ast
import inspect
import math
import textwrap
from importlib import import_module
from pathlib import Path

import pytest

from cutaway.engine import experiments, run
from cutaway.engine.lab.core.registry import methods
from tests.support.pretend_gpu import pretend_mps

ROOT = Path(__file__).parents[1]
WITH_A_DEVICE = {name: each for name, each in experiments().items() if "device" in each.settings.model_fields}


def is_parity_test(test):
    """Whether pytest would run it on a GPU, and it uses CUDA and asserts something."""
    own = getattr(test, "pytestmark", ())
    cases = [case for mark in own if mark.name == "parametrize" for case in mark.args[1]]
    marks = {mark.name for mark in (*own, *(mark for case in cases for mark in getattr(case, "marks", ())))}
    if "gpu" not in marks or marks & {"skip", "xfail"}:
        return False
    nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(test)))))
    words = {node.value for node in nodes if isinstance(node, ast.Constant)}
    calls = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    asserts = any(isinstance(node, ast.Assert) for node in nodes) or any(name.startswith("assert") for name in calls)
    return asserts and "cuda" in words | calls


@pytest.mark.parametrize("method", methods().values(), ids=methods())
def test_a_method_that_takes_a_device_has_a_parity_test(method):
    files = (ROOT / "tests" / "methods" / method.name).glob("test_*.py")
    modules = [import_module(f"tests.methods.{method.name}.{file.stem}") for file in files]
    tests = [each for module in modules for name, each in vars(module).items() if name.startswith("test_")]
    assert any(map(is_parity_test, tests)) == any(each.name in WITH_A_DEVICE for each in method.experiments)


def test_a_mark_alone_makes_no_parity_test():
    def compares():
        assert run("a", device="cpu") == run("a", device="cuda")

    def asserts_nothing():
        run("a", device="cpu"), run("a", device="cuda")

    def stays_on_the_cpu():
        assert run("a", device="cpu")

    assert not is_parity_test(compares)
    marked = map(pytest.mark.gpu, (compares, asserts_nothing, stays_on_the_cpu))
    assert list(map(is_parity_test, marked)) == [True, False, False]


@pytest.mark.gpu
@pytest.mark.parametrize("experiment", WITH_A_DEVICE.values(), ids=list(WITH_A_DEVICE))
def test_it_runs_on_cuda_in_bfloat16(experiment, tiny):
    narrow = {"dtype": "bfloat16"} if "dtype" in experiment.settings.model_fields else {}
    result = run(experiment.name, fresh=True, **tiny | narrow | {"device": "cuda"})
    assert result.metrics and all(map(math.isfinite, result.metrics.values()))
    assert not [warning for warning in result.warnings if "not finite here" in warning]


@pytest.mark.slow
@pytest.mark.parametrize("experiment", WITH_A_DEVICE.values(), ids=list(WITH_A_DEVICE))
def test_it_runs_on_a_pretend_mac(experiment, tiny):
    with pretend_mps():
        result = run(experiment.name, fresh=True, keep=False, **tiny | {"device": "mps"})
    assert result.metrics and all(map(math.isfinite, result.metrics.values()))
