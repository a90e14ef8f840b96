"""A package's public names, imported on first use so that listing the experiments loads no heavy library."""

import ast
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package that imports its public names under `if TYPE_CHECKING:`."""
    module = sys.modules[package]

    def find(name: str) -> Any:
        if name not in module.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        source, original = exported_from(Path(str(module.__file__)))[name]
        return getattr(import_module(source), original)

    return find, lambda: list(module.__all__)


@cache
def exported_from(init: Path) -> dict[str, tuple[str, str]]:
    """Each name that an `__init__.py` imports, with its module and its name there."""
    imports = [node for node in ast.walk(ast.parse(init.read_bytes())) if isinstance(node, ast.ImportFrom)]
    return {each.asname or each.name: (str(node.module), each.name) for node in imports for each in node.names}
