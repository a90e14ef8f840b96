"""Finds the methods: each folder under `engine/methods/` whose `settings.py` declares a METHOD."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from cutaway.engine.lab.errors import CutawayError, suggest
from cutaway.engine.lab.experiment import Experiment, Method

_PACKAGE = "cutaway.engine.methods"


@cache
def methods() -> dict[str, Method]:
    folders = sorted(found.name for found in iter_modules(import_module(_PACKAGE).__path__) if found.ispkg)
    return {name: import_module(f"{_PACKAGE}.{name}.settings").METHOD for name in folders}


def experiments() -> dict[str, Experiment]:
    """Every experiment, by name."""
    return {each.name: each for method in methods().values() for each in method.experiments}


def find_experiment(name: str) -> Experiment:
    known = experiments()
    if name not in known:
        raise CutawayError(f"There is no experiment {name!r}. {suggest(name, known)}")
    return known[name]


def find_method(name: str) -> Method:
    known = methods()
    if name not in known:
        raise CutawayError(f"There is no method {name!r}. {suggest(name, known)}")
    return known[name]


def method_of(experiment: Experiment) -> Method:
    return next(method for method in methods().values() if experiment in method.experiments)
