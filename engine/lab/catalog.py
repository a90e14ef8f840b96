"""Finds the methods: each folder under `engine/methods/` whose `settings.py` declares a METHOD."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from cutaway.engine.lab.errors import CutawayError, suggest
from cutaway.engine.lab.experiment import Experiment, Method
from cutaway.engine.lab.studies.settings import STUDIES

_PACKAGE = "cutaway.engine.methods"


@cache
def methods() -> dict[str, Method]:
    folders = sorted(found.name for found in iter_modules(import_module(_PACKAGE).__path__) if found.ispkg)
    return {name: import_module(f"{_PACKAGE}.{name}.settings").METHOD for name in folders}


def experiments() -> dict[str, Experiment]:
    """Every experiment, by name."""
    return {each.name: each for method in methods().values() for each in method.experiments}


def is_study(name: str) -> bool:
    """A sweep and a scorecard are stored as runs too, but belong to no method and are made of other runs."""
    return name in STUDIES


def is_known(name: str) -> bool:
    return is_study(name) or name in experiments()


def find_experiment(name: str) -> Experiment:
    known = experiments() | STUDIES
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
