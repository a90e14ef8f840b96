"""Writes docs/api.md from the docstrings of the public names: python -m tools.api_page"""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from cutaway.engine.lab import built_in_methods

_OPENING = """# API reference

These are the public names of the engine and of each method's library, with their docstrings. Each method's own page has
examples, and [Settings](settings.md) lists what the experiments take. `python -m tools.api_page` writes this file.
"""


class _Written(str):
    """A default as the source would write it, where its repr holds an address or runs on."""

    __repr__ = str.__str__


def signature(name: str, value: Any) -> str:
    try:
        found = inspect.signature(value)
    except ValueError:  # an exception's class has none
        return name
    parameters = [
        each.replace(annotation=each.empty, default=_default(each))
        for each in found.parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return f"{name}{found.replace(parameters=parameters, return_annotation=found.empty)}"


def _default(parameter: inspect.Parameter) -> Any:
    is_plain = isinstance(parameter.default, str | int | float | range | None) or parameter.default == ()
    return parameter.default if is_plain or parameter.default is parameter.empty else _Written("…")


def docstring(value: Any) -> str:
    """Without the line that a dataclass or a named tuple makes up for itself."""
    text = inspect.cleandoc(value.__doc__ or "")
    if re.match(rf"{getattr(value, '__name__', '')}\(", text):
        return ""
    # Markdown would join the lines of an indented list into one paragraph.
    return re.sub(r"^(Args:)\n((?: {4}.*\n?)+)", r"\1\n\n\2", text, flags=re.MULTILINE)


def members(kind: type) -> Iterator[str]:
    ours = [each for each in reversed(kind.__mro__) if each.__module__.startswith("cutaway.")]
    for name in dict.fromkeys(name for each in ours for name in vars(each) if not name.startswith("_")):
        value = getattr(kind, name, None)
        is_property = isinstance(value, property | cached_property)
        if is_property or (inspect.isroutine(value) and getattr(value, "__module__", "").startswith("cutaway.")):
            words = " ".join(docstring(value).split())
            yield f"- `{name if is_property else signature(name, value)}`{': ' * bool(words)}{words}"


def entry(name: str, value: Any) -> str:
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        return ""
    parts = [f"### {name}", f"`{signature(name, value)}`", docstring(value)]
    parts.append("\n".join(members(value)) if inspect.isclass(value) else "")
    return "\n" + "\n\n".join(filter(None, parts)) + "\n"


def page() -> str:
    text = _OPENING
    for name in ["cutaway.engine", *(f"cutaway.engine.methods.{name}" for name in built_in_methods())]:
        module = import_module(name)
        text += f"\n## {name}\n\n{docstring(module).partition(chr(10))[0]}\n"
        text += "".join(entry(each, getattr(module, each)) for each in module.__all__)
    return text


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "api.md").write_text(page(), encoding="utf-8")
