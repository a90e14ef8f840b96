"""Runs the parsers of workbooks and of older .mat files in a process of their own, under a cap on memory.

Either can end its process on a damaged file. As a script this imports nothing else of ours, so it starts at once.
"""

import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any


def parse_apart(kind: str, path: Path, most_bytes: int) -> Any:
    """Raises MemoryError if the parser needed more than `most_bytes` or crashed, and ValueError if it failed."""
    child = subprocess.run([sys.executable, "-P", __file__, kind, path, str(most_bytes)], capture_output=True)
    if child.returncode:
        raise MemoryError
    if isinstance(answer := pickle.loads(child.stdout), Exception):  # written by this file, not by the user
        raise answer
    return answer


def _parse(kind: str, path: str, most_bytes: int) -> Any:
    if kind == "mat":
        from scipy.io import loadmat
    else:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum
    if sys.platform == "linux":
        import resource

        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(
            resource.RLIMIT_DATA, (used + most_bytes if soft < 0 else min(soft, used + most_bytes), hard)
        )
    with Path(path).open("rb") as file:
        if kind == "mat":
            return loadmat(file)
        book = CalamineWorkbook.from_filelike(file)
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    return {name: [r for r in book.get_sheet_by_name(name).iter_rows() if r.count("") < len(r)] for name in visible}


if __name__ == "__main__":
    try:
        parsed = _parse(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except MemoryError:
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        parsed = MemoryError() if "limit exceeded" in str(error) else ValueError(str(error))
    pickle.dump(parsed, sys.stdout.buffer)
