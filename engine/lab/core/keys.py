"""A run's key: a hash of its settings, its inputs and the code that can change its result."""

import ast
import hashlib
import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec, resolve_name
from pathlib import Path

from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.references import describe, fingerprint, is_storable
from cutaway.engine.lab.core.registry import is_study
from cutaway.engine.lab.core.settings import HostOnly, Settings, marker
from cutaway.engine.lazy import exported_from

VERSION = version("cutaway")
_ENGINE = Path(__file__).parents[2]
_LIBRARIES = ("torch", "transformers", "peft", "diffusers", "numpy", "pandas", "scikit-learn", "streamlit")
# These find, store and report. They compute nothing.
_NO_BEARING = tuple(f"cutaway.engine.{name}." for name in ("lab", "context", "lazy", "paths", "progress", "references"))


def fingerprints(experiment: Experiment, settings: Settings) -> dict[str, str | None]:
    return {name: fingerprint(getattr(settings, name), ref) for name, ref in experiment.references().items()}


def key_of(experiment: Experiment, settings: Settings, inputs: Mapping[str, str | None] | None = None) -> str | None:
    """None for a run that cannot be reused. `inputs` are its fingerprints, by default as they are now."""
    inputs = fingerprints(experiment, settings) if inputs is None else inputs
    if is_study(experiment.name):
        return None  # it is cheap to put together again, from runs that are each reused
    if None in inputs.values() or not is_storable(dict(settings)):
        return None
    if any(marker(info, HostOnly) and getattr(settings, name) for name, info in type(settings).model_fields.items()):
        return None  # what a server answers is no function of the settings
    parts = [experiment.name, describe(dict(settings)), inputs, code_digests(experiment.function.partition(":")[0])]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def key_by_name(experiment: Experiment, settings: Settings) -> str | None:
    """A key in which a hub model that is not on this machine counts by its name, for runs made on a cluster."""
    inputs = {name: known or "" for name, known in fingerprints(experiment, settings).items()}
    return key_of(experiment, settings, inputs)


@cache
def code_digests(module: str) -> dict[str, str]:
    """A hash for this module and for each that it imports, in turn, from the engine or from its own package."""
    covered, digests, waiting = ("cutaway.engine.", module.partition(".")[0] + "."), {}, [module]
    while waiting:
        name = waiting.pop()
        is_covered = f"{name}.".startswith(covered) and not f"{name}.".startswith(_NO_BEARING)
        if name not in digests and is_covered and (file := _file_of(name)):
            digests[name], imported = _read_module(name, file)
            waiting += imported
    return digests


@cache
def versions() -> dict[str, str]:
    found = {"cutaway": VERSION, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


@cache
def build() -> str:
    """The version and a hash of the engine's source, which two machines must share to work on one study."""
    digest = hashlib.sha256()
    for file in sorted(_ENGINE.rglob("*.py"), key=Path.as_posix):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{VERSION} (build {digest.hexdigest()[:8]})"


@cache
def _file_of(module: str) -> Path | None:
    """Found without importing it, since a stored run is handed back without loading torch."""
    top, *rest = module.split(".")
    if top == "cutaway":
        place = _ENGINE.joinpath(*rest[1:])
    elif spec := find_spec(top):
        folders = list(spec.submodule_search_locations or ())
        place = Path(folders[0], *rest) if folders else Path(str(spec.origin)).with_suffix("")
    else:
        return None
    return next((file for file in (place / "__init__.py", place.with_suffix(".py")) if file.is_file()), None)


@cache
def _read_module(name: str, file: Path) -> tuple[str, list[str]]:
    """A hash that comments, docstrings and layout do not change, and the modules imported."""
    tree, imported = ast.parse(file.read_bytes()), list[str]()
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            imported += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            imported += [module for each in node.names for module in _sources_of(source, each.name)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node, clean=False):
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()[:16], imported


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for part in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, part, ()):
            yield from _statements(child)


def _sources_of(module: str, name: str) -> list[str]:
    """The modules behind `from module import name`. A name from a package of ours stands for its own file alone."""
    if module.startswith("cutaway.engine") and (file := _file_of(module)) and file.stem == "__init__":
        return [exported_from(file).get(name, (f"{module}.{name}",))[0]]
    return [module, f"{module}.{name}"]
