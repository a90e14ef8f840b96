"""A run as the Python call or the command that makes it again."""

from __future__ import annotations

import json
import shlex
from typing import Any

from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.registry import find_experiment, is_study
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.studies.grid import write_values

_STUDY_FLAGS = ("workers", "threads", "scheduler", "model", "data", "seeds")


def as_python(result: Result) -> str:
    arguments = "".join(f"    {name}={value!r},\n" for name, value in _changed(result).items())
    call = f'run(\n    "{result.experiment}",\n{arguments})' if arguments else f'run("{result.experiment}")'
    return f"from cutaway.engine import run\n\nresult = {call}\nprint(result.metrics)"


def as_command(result: Result) -> str:
    """For a POSIX shell."""
    words, settings = ["cutaway", "run", result.experiment], _changed(result)
    if is_study(result.experiment):
        words, settings = _study_command(result, settings)
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
            continue
        items = value if isinstance(value, list) else ["" if value is None else value]
        if isinstance(value, list) and len(value) == 1 and "," in str(value[0]):
            items = [*value, ""]  # alone, "a,b" would be two items
        for item in items:
            words += [f"--{flag}={item}"] if str(item).startswith("-") else [f"--{flag}", str(item)]
    return shlex.join(words)


def _study_command(result: Result, changed: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """A study has a command of its own: its opening words, and the settings that remain as plain flags."""
    rest = {name: value for name, value in changed.items() if name in _STUDY_FLAGS}
    plan = result.settings
    if result.experiment == "sweep":
        grid = [f"{name}={write_values(values)}" for name, values in plan["grid"].items()]
        return ["cutaway", "sweep", plan["experiment"], "--grid", *grid], plan["fixed"] | rest
    changes = [
        f"{method}.{name}={json.dumps(v)}" for method, each in plan["changes"].items() for name, v in each.items()
    ]
    return ["cutaway", "scorecard", *plan["methods"]], rest | {"set": changes}


def _changed(result: Result) -> dict[str, Any]:
    fields = find_experiment(result.experiment).settings.model_fields
    return {
        name: value
        for name, value in result.settings.items()
        if name in fields and value != describe(fields[name].default)
    }
