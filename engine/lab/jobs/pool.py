"""A lane's worker process: started on demand, watched while it works, and replaced if it dies."""

import json
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from threading import RLock
from typing import Any

from pebble import ProcessExpired, ProcessPool

from cutaway.engine.context import Loaded
from cutaway.engine.errors import first_line
from cutaway.engine.lab.access.limits import Limits
from cutaway.engine.lab.core.experiment import Lane
from cutaway.engine.lab.jobs import worker
from cutaway.engine.paths import home, new_id

Outcome = tuple[str, str]  # the last state, and the run's id or the error
Work = Callable[..., Outcome]
_GRACE_SECONDS = 1.2  # for a job to stop by itself and keep its warm model, before it is killed


class LaneWorker:
    def __init__(self, lane: Lane, work: Work) -> None:
        self._lane, self._work, self._name = lane, work, f"worker-{new_id()}.json"
        self._pool: Any = None
        self._limits: Limits | None = None
        self.rival: LaneWorker | None = None  # the other lane, whose models take the same memory
        self._in_use = RLock()
        self._waits_for_memory = False

    def memory(self) -> tuple[int, list[Loaded]] | None:
        """The process's resident bytes and the models that it holds, if it is running."""
        return read_report(self._report)

    def run(
        self,
        folder: Path,
        arguments: tuple[Any, ...],
        limits: Limits | None,
        is_cancelled: Callable[[], bool],
        work: Work | None = None,
    ) -> Outcome:
        try:
            folder.mkdir(parents=True)
            with self._in_use:
                if self.rival and self.rival._waits_for_memory:  # or a long queue would keep it waiting
                    self.stop()
                future = self._started(limits).schedule(work or self._work, (folder, *arguments))
                return self._watch(future, folder, limits, is_cancelled)
        except ProcessExpired as death:
            return "failed", (
                f"The worker stopped with exit code {death.exitcode}, most often for lack of memory. "
                "Try again with a smaller model or less data."
            )
        except Exception as error:
            return "failed", f"The job could not be run ({first_line(error)}). Nothing stored was lost. Try again."
        finally:
            self._waits_for_memory = False
            shutil.rmtree(folder, ignore_errors=True)

    def stop(self) -> None:
        with self._in_use:
            if self._pool:
                self._pool.stop()
                self._pool.join()
                self._pool = None
                self._report.unlink(missing_ok=True)

    @property
    def _report(self) -> Path:
        return home() / "cache" / "jobs" / self._name

    def _started(self, limits: Limits | None) -> Any:
        if not (self._pool and self._pool.active and limits == self._limits):
            self.stop()
            context: Any = get_context("spawn")
            options = [self._lane, self._report, limits]
            self._pool = ProcessPool(1, initializer=worker.start, initargs=options, context=context)
            self._limits = limits
        return self._pool

    def _watch(
        self, future: Future[Outcome], folder: Path, limits: Limits | None, is_cancelled: Callable[[], bool]
    ) -> Outcome:
        began = time.monotonic()
        ending: Outcome | None = None
        deadline = 0.0
        while not wait([future], timeout=0.05).done:
            self._make_room(folder / "memory")
            now = time.monotonic()
            if limits and (self.memory() or (0,))[0] > limits.job_memory_gb * 1e9:
                ending, deadline = _too_large(f"{limits.job_memory_gb:g} GB of memory"), now
            elif ending is None and is_cancelled():
                ending, deadline = ("cancelled", ""), now + _GRACE_SECONDS
            elif ending is None and limits and now - began > limits.job_seconds:
                ending, deadline = _too_large(f"{limits.job_seconds:g} s"), now + _GRACE_SECONDS
            if ending:
                with suppress(OSError):  # on a full disk, the kill still stops it
                    (folder / "cancel").touch()
                if now >= deadline and future.cancel():
                    return ending
        outcome = future.result()
        return ending if ending and outcome[0] == "cancelled" else outcome

    def _make_room(self, request: Path) -> None:
        """Answer a job whose model does not fit: end the other lane's worker once it is idle, and delete the request.

        A worker is ended, and not asked to drop its models, since that also frees what it has cached on a GPU.
        """
        try:
            size = int(request.read_bytes())
        except OSError:
            return
        rival = self.rival
        held = sum(model.size for model in ((rival and rival.memory()) or (0, []))[1])
        if rival and held >= size and not rival._waits_for_memory:  # two that waited for each other would never end
            self._waits_for_memory = True
            if not rival._in_use.acquire(blocking=False):
                return
            try:
                rival.stop()
            finally:
                rival._in_use.release()
        self._waits_for_memory = False
        with suppress(PermissionError):  # Windows, while the job looks at it
            request.unlink()


def _too_large(limit: str) -> Outcome:
    return "failed", f"The run passed this demo's limit of {limit}. Try it with less data or smaller settings."


def read_report(path: Path) -> tuple[int, list[Loaded]] | None:
    """The worker's resident bytes and its models, if it is alive."""
    import psutil

    try:
        content = json.loads(path.read_bytes())
        return psutil.Process(content["process"]).memory_info().rss, [Loaded(*each) for each in content["models"]]
    except (OSError, psutil.Error):
        return None
