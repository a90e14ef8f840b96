"""Writes runs where the user asks, as a bundle, a report or files that other tools open."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.export.bundle import write_bundle
from cutaway.engine.lab.export.contents import bundle_contents, report_lines
from cutaway.engine.lab.export.report import report
from cutaway.engine.lab.store.runs import load
from cutaway.engine.paths import new_id

if TYPE_CHECKING:
    import pandas as pd

_ONE_FILE = (".zip", ".html", ".htm")
_NO_NUMBER = r"(?![-+]\d+(\.\d+)?([eE][-+]?\d+)?\Z)"
_FORMULA = re.compile(_NO_NUMBER + r"([\t\r]|\s*[-=+@－＝＋＠])")
# A spreadsheet that splits at `;` or at tabs ignores this file's quotes, so a cell can start inside the text.
_INNER_FORMULA = re.compile(rf'(?<=[;\t\r\n])(?=[ "]{{0,8}}{_NO_NUMBER}([=＝]|[-+@－＋＠](\S|[^;\n]{{0,80}}[|(!])))')


def export(
    runs: Result | str | Sequence[Result | str],
    to: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    all_columns: bool = False,
    fitting_data: bool = False,
) -> Path:
    """To a bundle (`.zip`), a report (`.html`) or a folder of CSV, Parquet and other files.

    A bundle and a report leave out the user's own columns that a table carries, unless `all_columns` asks for them.
    A bundle holds what earlier runs learnt, and the rows that they learnt it from only with `fitting_data`.
    """
    listed = [runs] if isinstance(runs, Result | str) else runs
    target = Path(to).expanduser()
    save_to(
        [load(each) if isinstance(each, str) else each for each in listed],
        target,
        overwrite=overwrite,
        all_columns=all_columns,
        fitting_data=fitting_data,
    )
    return target


def require_unused(target: Path) -> None:
    """A folder may hold other things, but not an earlier export."""
    if (taken := target if target.suffix.lower() in _ONE_FILE else target / "run.json").exists():
        raise CutawayError(f"{taken} exists. Choose another name, or pass --overwrite.")


def save_to(
    results: Sequence[Result],
    target: Path,
    *,
    overwrite: bool,
    all_columns: bool = False,
    fitting_data: bool = False,
    tell: Callable[[list[str]], object] = lambda lines: None,
) -> list[Path]:
    """Returns the files written. `tell` is first given a list of what a bundle or a report will hold."""
    results, kind = list({result.id: result for result in results}.values()), target.suffix.lower()
    if not results:
        raise CutawayError("There is nothing to export. Name a run.")
    try:
        if kind not in _ONE_FILE:
            folders = [target] if len(results) == 1 else [target / result.id for result in results]
            pairs = zip(results, folders, strict=True)
            return [path for result, folder in pairs for path in write_folder(result, folder, overwrite=overwrite)]
        if not overwrite:
            require_unused(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{new_id()}.tmp")
        try:
            if kind == ".zip":
                contents = bundle_contents(results, all_columns=all_columns, fitting_data=fitting_data)
                tell(contents.lines())
                write_bundle(contents, draft)
            else:
                tell(report_lines(results, all_columns=all_columns))
                draft.write_bytes(report(results, all_columns=all_columns))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CutawayError(f"The export to {target} failed ({error.strerror}). Choose another place.") from error
    return [target]


def write_folder(result: Result, folder: Path, *, overwrite: bool = False) -> list[Path]:
    """Write run.json, each table as CSV and Parquet, each array as .npy, the run's files and its figure."""
    import numpy as np

    copies = {"run.json": result.folder / "run.json"}
    copies |= {f"{name}.parquet": result.folder / "tables" / f"{name}.parquet" for name in result.tables}
    copies |= {path.name: path for path in result.files.values()}
    names = [*copies, *(f"{n}.csv" for n in result.tables), *(f"{n}.npy" for n in result.arrays), "figure.html"]
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise CutawayError(f"{folder} already holds {listing(taken)}. Choose another folder, or pass --overwrite.")
    result.require_whole()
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


def _defuse(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return "'" * bool(_FORMULA.match(cell)) + _INNER_FORMULA.sub("'", cell)
