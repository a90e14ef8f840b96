"""What runs in a worker process. It speaks through files in the job's folder, which survive a kill."""

import json
import math
import os
import shutil
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import parent_process
from pathlib import Path
from threading import Thread
from typing import Any

from cutaway.engine.context import Loaded, acting_for, enforce_limits, memory_request, model_listeners, set_within
from cutaway.engine.errors import Cancelled, CutawayError, explain
from cutaway.engine.lab.access.limits import Limits
from cutaway.engine.lab.core.experiment import Lane
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.core.result import Output
from cutaway.engine.lab.core.runner import compute, prepare, run
from cutaway.engine.lab.store.runs import remember_key, write_run
from cutaway.engine.paths import disk_errors, new_id, write_atomically
from cutaway.engine.progress import SILENT, Progress

_REPORT_SECONDS = 0.2
_PREVIEW_SECONDS = 1.0
_MOST_CURVE_POINTS = 400


def start(lane: Lane, report: Path, limits: Limits | None) -> None:
    enforce_limits(limits)
    model_listeners.append(partial(_report_models, report))
    _report_models(report, [])
    # Two workers share the cores: threads that spin while they wait would starve the other's.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if lane == "long" and hasattr(os, "nice"):
        os.nice(5)
    Thread(target=_exit_with_parent, daemon=True).start()


def work(
    folder: Path, owner: str, experiment: str, settings: dict[str, Any], keep: bool, fresh: bool
) -> tuple[str, str]:
    """The last state, and the run id or error. No exception leaves: one that cannot be unpickled breaks the pool."""
    try:
        progress = FileProgress(folder, experiment, settings)
        with acting_for(owner), disk_errors(), set_within(memory_request, progress.ask_for_memory):
            progress.stage("Starting")
            run_id = run(experiment, progress=progress, keep=keep, fresh=fresh, **settings).id
            remember_key(folder.name, run_id)  # the job's id, for a page that asks after a restart
            return "done", run_id
    except Cancelled:
        return "cancelled", ""
    except CutawayError as error:
        return "failed", str(error)
    except Exception as error:
        traceback.print_exc()
        return "failed", f"{explain(error)} The terminal that started the lab has the details."


def warm_up(folder: Path, experiment: str) -> tuple[str, str]:
    """Runs an experiment's example and keeps nothing but its model. Nobody asked for it, so nothing is downloaded."""
    from huggingface_hub import constants

    was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    with suppress(Exception):  # a real job will meet the same trouble, and say so
        declared = find_experiment(experiment)
        compute(declared, prepare(declared, {}), SILENT, fresh=True)
    constants.HF_HUB_OFFLINE = was_offline
    return "done", ""


class FileProgress(Progress):
    """Keeps progress.json up to date, and stops when a file named `cancel` appears."""

    def __init__(self, folder: Path, experiment: str, settings: dict[str, Any]) -> None:
        self._folder, self._experiment, self._settings = folder, experiment, settings
        self._state: dict[str, Any] = {"stage": "", "curves": {}, "texts": {}}
        self._reported = self._previewed = self._stage_began = 0.0
        self._previews: list[str] = []

    def check(self) -> None:
        if (self._folder / "cancel").exists():
            raise Cancelled

    def stage(self, name: str, done: float | None = None, total: float | None = None) -> None:
        is_new = name != self._state["stage"]
        if is_new:
            self._stage_began = time.monotonic()
        share = done / total if done is not None and total else None
        spent = time.monotonic() - self._stage_began
        left = spent * (1 - share) / share if share and spent > 2 else None
        self._state |= {"stage": name, "share": share, "seconds_left": left}
        self._report(now=is_new)

    def curve(self, name: str, x: float, y: float) -> None:
        points = self._state["curves"].setdefault(name, [])
        if math.isfinite(y):
            points.append([float(x), float(y)])
        if len(points) > _MOST_CURVE_POINTS:
            del points[1:-1:2]
        self._report()

    def text(self, name: str, text: str) -> None:
        self._state["texts"][name] = text
        self._report()

    def preview(self, build: Callable[[], Output]) -> None:
        self.check()
        if time.monotonic() - self._previewed < _PREVIEW_SECONDS:
            return
        name = new_id()
        (self._folder / name).mkdir()
        write_run(self._folder / name, build(), name, self._experiment, self._settings)
        self._previews.append(name)
        if len(self._previews) > 3:  # a page may still be reading the latest few
            shutil.rmtree(self._folder / self._previews.pop(0), ignore_errors=True)
        self._state["preview"], self._previewed = name, time.monotonic()
        self._report(now=True)

    def ask_for_memory(self, size: int) -> None:
        """Wait until the other lane has given up its models. The file goes at once if that would not free `size`."""
        request, stage = self._folder / "memory", self._state["stage"]
        write_atomically(request, str(size).encode())
        while request.exists():
            self.stage("Waiting for the other lane's job to end and free its memory")
            time.sleep(0.05)
        self.stage(stage)

    def _report(self, *, now: bool = False) -> None:
        self.check()
        if now or time.monotonic() - self._reported > _REPORT_SECONDS:
            with suppress(PermissionError):  # a reader on Windows held it throughout, and the next report will do
                write_atomically(self._folder / "progress.json", json.dumps(self._state).encode())
            self._reported = time.monotonic()


def _report_models(path: Path, models: Sequence[Loaded]) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps({"process": os.getpid(), "models": models}).encode())


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
