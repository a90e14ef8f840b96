"""What a worker holds in memory, told to the server through a file."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cutaway.engine.lab.home import write_atomically
from cutaway.engine.lab.owners import current_owner

_report: Path | None = None


class Loaded(NamedTuple):
    name: str
    size: int
    device: str
    owner: str


def report_to(path: Path) -> None:
    global _report
    _report = path
    report([])


def loaded(name: str, size: int, device: object) -> Loaded:
    return Loaded(name, size, str(device), current_owner())


def report(models: Sequence[Loaded]) -> None:
    if _report:
        with suppress(OSError):
            _report.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(_report, json.dumps({"process": os.getpid(), "models": models}).encode())


def read_report(path: Path) -> tuple[int, list[Loaded]] | None:
    """The worker's resident bytes and its models, if it is alive."""
    import psutil

    try:
        content = json.loads(path.read_bytes())
        return psutil.Process(content["process"]).memory_info().rss, [Loaded(*each) for each in content["models"]]
    except (OSError, psutil.Error):
        return None
