"""Writes docs/settings.md from the experiments' declarations: python -m tools.settings_page"""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, get_args, get_origin

from pydantic.fields import FieldInfo

from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.registry import experiments, methods
from cutaway.engine.lab.core.settings import Reference, choices_of, marker, plain_type

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_OPENING = """# Settings

Every experiment's settings, made from their declarations by `python -m tools.settings_page`. In Python a setting
is a keyword of `run`. On the command line it is a flag with dashes, and `cutaway run NAME --help` lists them.
[Your files and models](inputs.md) says what data and models may be.

## Shared by many

Below, these are only named.
"""
_HEADER = "| Setting | Default | Takes | Meaning |\n|---|---|---|---|"
_KINDS = {"data": "data", "model": "a model", "artifact": "`run:ID` or its file", "run": "`run:ID`"}
_TYPES = {int: "whole number", float: "number", bool: "true or false", str: "text"}
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
_SHARED_BY = 8


def page() -> str:
    counts = Counter(row for each in experiments().values() for row in _rows(each).values())
    shared = [row for row, count in counts.items() if count >= _SHARED_BY]
    parts = [_OPENING.strip(), "\n".join([_HEADER, *sorted(shared)])]
    for method in methods().values():
        parts.append(f"## [{method.title}]({method.name}.md)")
        earlier: dict[str, str] = {}
        for experiment in method.experiments:
            parts += _section(experiment, dict.fromkeys(shared, "Shared") | earlier)
            earlier = (
                dict.fromkeys(set(_rows(experiment).values()) - set(shared), f"As in `{experiment.name}`") | earlier
            )
    return "\n\n".join(parts) + "\n"


def _section(experiment: Experiment, described: dict[str, str]) -> list[str]:
    """A row stands once in each method. `described` says where those are that stand already."""
    named: dict[str, list[str]] = {}
    for name, row in _rows(experiment).items():
        if row in described:
            named.setdefault(described[row], []).append(f"`{name}`")
    own = [row for row in _rows(experiment).values() if row not in described]
    elsewhere = " ".join(f"{place}: {', '.join(names)}." for place, names in named.items())
    table = "\n".join([_HEADER, *own]) if own else ""
    return list(
        filter(
            None,
            [
                f"### {experiment.name}",
                f"{experiment.summary} Its class is `{experiment.settings.__name__}`.",
                table,
                elsewhere,
            ],
        )
    )


def _rows(experiment: Experiment) -> dict[str, str]:
    rows = {}
    for name, info in experiment.settings.model_fields.items():
        cells = (f"`{name}`", _default(info), _takes(info), info.description)
        rows[name] = "| " + " | ".join(re.sub(r"\s+", " ", cell).replace("|", r"\|") for cell in cells) + " |"
    return rows


def _default(info: FieldInfo) -> str:
    value = describe(info.default)
    if value in (None, "", [], ()):
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"`{text}`" if len(text) <= 60 else f"`{text[:57].rstrip()}…`"


def _takes(info: FieldInfo) -> str:
    if reference := marker(info, Reference):
        return _KINDS[reference.kind] + ", or several" * reference.many
    if choices := choices_of(info):
        return ", ".join(f"`{choice}`" for choice in choices)
    kind = plain_type(info)
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if get_origin(kind) in (list, tuple):
        choices = [choice for choice in get_args(get_args(kind)[0]) if isinstance(choice, str)]
        return "a list" + (" of " + ", ".join(f"`{choice}`" for choice in choices) if choices else "")
    limits = [(sign, getattr(item, name, None)) for name, sign in _BOUNDS.items() for item in info.metadata]
    bounds = ", ".join(f"{sign} {limit:,}".removesuffix(".0") for sign, limit in limits if limit is not None)
    return f"{_TYPES.get(kind, '')} {bounds}".strip()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
