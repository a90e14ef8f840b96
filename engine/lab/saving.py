"""Writes runs where the user asks, in the form that the name implies."""

import os
from collections.abc import Sequence
from pathlib import Path

from cutaway.engine.lab.bundles import write_bundle
from cutaway.engine.lab.errors import CutawayError, listing
from cutaway.engine.lab.export import write_folder
from cutaway.engine.lab.home import new_id
from cutaway.engine.lab.report import report
from cutaway.engine.lab.result import Result
from cutaway.engine.lab.store import load

_ONE_FILE = (".zip", ".html", ".htm")


def export(runs: Result | str | Sequence[Result | str], to: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """To a bundle (`.zip`), a report (`.html`) or a folder of CSV, Parquet and other files."""
    listed = [runs] if isinstance(runs, Result | str) else runs
    target = Path(to).expanduser()
    save_to([load(each) if isinstance(each, str) else each for each in listed], target, overwrite=overwrite)
    return target


def require_unused(target: Path) -> None:
    """A folder may hold other things, but not an earlier export."""
    if (taken := target if target.suffix.lower() in _ONE_FILE else target / "run.json").exists():
        raise CutawayError(f"{taken} exists. Choose another name, or pass --overwrite.")


def save_to(results: Sequence[Result], target: Path, *, overwrite: bool) -> tuple[list[Path], list[str]]:
    """The files written, and notes on what they lack."""
    results, kind = list({result.id: result for result in results}.values()), target.suffix.lower()
    if not results:
        raise CutawayError("There is nothing to export. Name a run.")
    try:
        if kind not in _ONE_FILE:
            folders = [target] if len(results) == 1 else [target / result.id for result in results]
            pairs = zip(results, folders, strict=True)
            return [path for result, folder in pairs for path in write_folder(result, folder, overwrite=overwrite)], []
        if not overwrite:
            require_unused(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft, behind = target.with_name(f".{new_id()}.tmp"), []
        try:
            if kind == ".zip":
                behind = write_bundle(results, draft)
            else:
                draft.write_bytes(report(results))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise CutawayError(f"The export to {target} failed ({error.strerror}). Choose another place.") from error
    return [target], [f"The runs open without {listing(behind)}, but running them again needs that."] * bool(behind)
