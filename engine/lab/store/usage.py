"""What the caller takes on disk, and whether a demo's visitor may take more."""

import shutil

from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.store.index import all_runs
from cutaway.engine.lab.store.labels import input_labels
from cutaway.engine.paths import folder_bytes, home, home_folder

_LEAST_FREE_BYTES = 500_000_000


def disk_use() -> dict[str, int]:
    """Bytes, by what holds them. A visitor is told of their own alone."""
    owner, use = current_owner(), {"runs": 0, "trash": 0}
    for run, label in all_runs():
        if label.is_owned_by(owner):
            use["runs" if label.trashed is None else "trash"] += run.size
    if owner == HOST:
        use["inputs"] = folder_bytes(home() / "inputs")
        use["cache"] = folder_bytes(home() / "cache") + folder_bytes(home() / "staging")
    else:
        use["inputs"] = sum(folder_bytes(home() / "inputs" / digest) for digest in input_labels(owner))
        use["temporary runs"] = sum(run.size for run, label in all_runs(temporary=True) if label.is_owned_by(owner))
    return use | {"unfinished training": folder_bytes(home() / "work" / owner)}


def require_room(more: int = 0) -> None:
    if limits := visitor_limits():
        if sum(disk_use().values()) + more > limits.visitor_mb * 1e6:
            raise CutawayError(
                f"This demo keeps up to {limits.visitor_mb:,} MB for each visitor. "
                "Delete some runs and empty the trash, on the History page."
            )
        if shutil.disk_usage(home_folder()).free < more + _LEAST_FREE_BYTES:
            raise CutawayError("This demo's disk is nearly full. Try again once older runs have expired.")
