"""Files just past each limit, and the time that their refusal takes under a cap on memory."""

import io
import json
import re
import struct
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.io import savemat

from cutaway.engine.inputs.limits import MOST_BYTES, MOST_CELLS, MOST_COLUMNS, MOST_ROWS

CAP_MB = 500  # of new memory, past which an allocation fails
_PROMPT = "Is the rye bread vegan, and when do you open? " * 3  # the rows then nearly fill the largest file
_CHILD = f"""
import json, resource, sys, time
import psutil, clevercsv, pyarrow.parquet, cutaway.engine.inputs.formats.matlab
from cutaway.engine import CutawayError
from cutaway.engine.inputs.schemas.samples import read_samples
from cutaway.engine.inputs.schemas.prompts import Prompts
reader, path = sys.argv[1:]
cap = psutil.Process().memory_info().data + {CAP_MB} * 10**6
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
began = time.process_time()
try:
    globals()[reader](path)
except CutawayError as error:
    print(json.dumps([time.process_time() - began, str(error)]))
"""


def _lines(opening: str, line: str, count: int, encoding: str = "utf-8") -> Callable[[Path], object]:
    return lambda path: path.write_text(opening + line * count, encoding)


def _hollow(path: Path) -> None:
    with path.open("wb") as file:
        file.truncate(MOST_BYTES + 1)


def _stray_cell(path: Path) -> None:
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "text", "stray"
    book.save(path)


def _packed(path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(MOST_BYTES + 1))


def _long_sheet(path: Path) -> None:
    book, rows = (
        io.BytesIO(),
        "".join(f'<row r="{n}"><c r="A{n}"><v>{n}</v></c></row>' for n in range(1, MOST_ROWS + 99)),
    )
    openpyxl.Workbook().save(book)
    with zipfile.ZipFile(book) as empty, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in empty.namelist():
            filled = re.sub(
                r"<sheetData ?/>|<sheetData></sheetData>", f"<sheetData>{rows}</sheetData>", empty.read(name).decode()
            )
            archive.writestr(name, filled)


def _repeated(path: Path) -> None:
    texts = pa.DictionaryArray.from_arrays(np.zeros(MOST_ROWS, np.int32), [_PROMPT * 100])
    pq.write_table(pa.table({"text": texts}), path, store_schema=False)


def _packed_matlab(path: Path) -> None:
    """Only the opening of a 4 GB matrix, since the rest must not be read."""
    savemat(path, {"X": np.zeros((1, 1000))})
    content = path.read_bytes().replace(struct.pack("<II", 9, 8000), struct.pack("<II", 9, 4 * 10**9))
    packed = zlib.compress(content[128:].replace(struct.pack("<ii", 1, 1000), struct.pack("<ii", 500_000, 1000)))
    path.write_bytes(content[:128] + struct.pack("<II", 15, len(packed)) + packed)


_CHAT = json.dumps({"id": 7, "messages": [{"role": "user", "content": f'Say "hi". {_PROMPT[:110]}'}]})
FILES: dict[str, Callable[[Path], object]] = {
    "bytes.csv": _hollow,
    "short-rows.csv": _lines("text\n", "a\n", MOST_BYTES // 3),
    "long-rows.csv": _lines("id,text,label\r\n", f'7,"{_PROMPT}\n{_PROMPT[:40]}",0\r\n', MOST_ROWS + 1),
    "utf-16.csv": _lines("text\tlabel\n", f"{_PROMPT[:90]}\t0\n", MOST_ROWS + 1, "utf-16"),
    "rows.txt": _lines("", f'A 9" tin? {_PROMPT}\n', MOST_ROWS + 2),
    "rows.jsonl": _lines("", _CHAT + "\n", MOST_ROWS + 1),
    "rows.json": lambda path: path.write_text('{"data": [' + (_CHAT + ",") * MOST_ROWS + _CHAT + "]}"),
    "columns.csv": _lines("", "a,", MOST_COLUMNS + 1),
    "cells.csv": _lines("", "15," * 999 + "2\n", MOST_CELLS // 998 - 1),
    "nested.json": _lines("", "[", MOST_BYTES // 2),
    "rows.parquet": lambda path: pq.write_table(pa.table({"text": pa.nulls(MOST_ROWS + 1, pa.string())}), path),
    "repeated.parquet": _repeated,
    "stray-cell.xlsx": _stray_cell,
    "rows.xlsx": _long_sheet,
    "packed.xlsx": _packed,
    "rows.npy": lambda path: np.save(path, np.zeros(MOST_ROWS + 1, np.int8)),
    "packed.mat": _packed_matlab,
}


def refusal(name: str, folder: Path) -> tuple[float, str]:
    """The CPU seconds to the refusal and its message, in a new process. Linux only."""
    path = folder / name
    FILES[name](path)
    reader = "read_samples" if path.suffix in (".npy", ".mat") else "Prompts"
    try:
        return tuple(json.loads(subprocess.check_output([sys.executable, "-c", _CHILD, reader, path], timeout=60)))
    finally:
        path.unlink()
