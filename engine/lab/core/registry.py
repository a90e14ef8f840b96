"""Finds the methods: those under `engine/methods/`, and those that other packages add as plug-ins."""

import re
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pkgutil import iter_modules

from cutaway.engine.errors import CutawayError, first_line, suggest
from cutaway.engine.lab.core.experiment import Experiment, Method
from cutaway.engine.lab.core.settings import Settings
from cutaway.engine.lab.studies.settings import STUDIES

_PACKAGE = "cutaway.engine.methods"
_PLUGIN_GROUP = "cutaway.methods"
_RESERVED = {*STUDIES, "history", "jobs", "lenses", "sql"}  # the addresses of the lab's own pages


def methods() -> dict[str, Method]:
    return _registry()[0]


def plugin_problems() -> list[str]:
    """A sentence for each installed plug-in that was left out."""
    return _registry()[1]


@cache
def built_in_methods() -> dict[str, Method]:
    folders = sorted(found.name for found in iter_modules(import_module(_PACKAGE).__path__) if found.ispkg)
    return {name: import_module(f"{_PACKAGE}.{name}.lab.settings").METHOD for name in folders}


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
        raise CutawayError(" ".join([f"There is no experiment {name!r}.", suggest(name, known), *plugin_problems()]))
    return known[name]


def find_method(name: str) -> Method:
    known = methods()
    if name not in known:
        raise CutawayError(f"There is no method {name!r}. {suggest(name, known)}")
    return known[name]


def method_of(experiment: Experiment) -> Method:
    return next(method for method in methods().values() if experiment in method.experiments)


def experiment_of(settings: type[Settings]) -> Experiment:
    """The one experiment that takes this class of settings."""
    found = [each for each in (experiments() | STUDIES).values() if each.settings is settings]
    if len(found) != 1:
        raise CutawayError(f"{len(found)} experiments take a {settings.__name__}. Run one by its name instead.")
    return found[0]


@cache
def _registry() -> tuple[dict[str, Method], list[str]]:
    found, problems = dict(built_in_methods()), []
    for entry in sorted(entry_points(group=_PLUGIN_GROUP), key=lambda each: each.name):
        try:
            method = _load_plugin(entry, {*found, *_RESERVED})
            found[method.name] = method
        except (Exception, SystemExit) as error:
            reason = f"{type(error).__name__}: {first_line(error)}"
            problems.append(f"The plug-in {entry.name!r} ({entry.value}) was left out ({reason}).")
    return found, problems


def _load_plugin(entry: EntryPoint, taken: set[str]) -> Method:
    method = entry.load()
    if not isinstance(method, Method):
        raise TypeError(f"it names a {type(method).__name__}, not a Method")
    if method.name in taken or not re.fullmatch(r"[a-z][a-z0-9_-]*", method.name):
        raise ValueError(f"its name {method.name!r} is taken, or is not made of a-z, 0-9, - and _")
    names = [each.name for each in method.experiments]
    if method.claim.experiment not in names or not all(name.startswith(f"{method.name}.") for name in names):
        raise ValueError(f"its experiments must be named {method.name}.SOMETHING, and its claim must name one of them")
    return method
