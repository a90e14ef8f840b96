"""A run as files that other tools open, and as code that makes it again."""

from __future__ import annotations

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutaway.engine.lab.catalog import find_experiment, is_study
from cutaway.engine.lab.errors import CutawayError, listing
from cutaway.engine.lab.references import describe
from cutaway.engine.lab.result import Result
from cutaway.engine.lab.studies.grids import write_values

if TYPE_CHECKING:
    import pandas as pd

_STUDY_FLAGS = ("workers", "threads", "scheduler", "model", "data", "seeds")
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?([eE][-+]?\d+)?\Z)([\t\r]|\s*[-=+@－＝＋＠])")  # a signed number is none


def write_folder(result: Result, folder: Path, *, overwrite: bool = False) -> list[Path]:
    """Write run.json, each table as CSV and Parquet, each array as .npy, the run's files and its figure."""
    import numpy as np

    copies = {"run.json": result.folder / "run.json"}
    copies |= {f"{name}.parquet": result.folder / "tables" / f"{name}.parquet" for name in result.tables}
    copies |= {path.name: path for path in result.files.values()}
    names = [*copies, *(f"{n}.csv" for n in result.tables), *(f"{n}.npy" for n in result.arrays), "figure.html"]
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise CutawayError(f"{folder} already holds {listing(taken)}. Choose another folder, or pass --overwrite.")
    if missing := result.missing_parts():
        raise CutawayError(f"Run {result.id} is damaged: it lacks {listing(missing)}. Run it again.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in result.tables.items():
        (folder / f"{name}.csv").write_bytes(csv_bytes(table))
    for name, array in result.arrays.items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)
    for name, source in copies.items():
        if source.is_dir():
            shutil.copytree(source, folder / name, dirs_exist_ok=True)
        else:
            shutil.copyfile(source, folder / name)
    result.figure().write_html(folder / "figure.html", include_plotlyjs=True, auto_play=False)
    return [folder / name for name in names]


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Parquet keeps it exact."""
    safe = table.rename(columns=_defuse)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_defuse)
    return safe.to_csv(index=False, lineterminator="\r\n").encode()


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


def _defuse(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
