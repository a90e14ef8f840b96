"""Runs experiments in worker processes: one per lane, so a quick job never waits behind a long one."""

import json
import shutil
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from threading import Lock
from typing import Any, get_args

from pebble import ProcessExpired, ProcessPool

from cutaway.engine.lab import worker
from cutaway.engine.lab.catalog import find_experiment
from cutaway.engine.lab.errors import first_line
from cutaway.engine.lab.experiment import Lane
from cutaway.engine.lab.home import home_folder, new_id
from cutaway.engine.lab.references import describe
from cutaway.engine.lab.runner import find_stored, prepare

_GRACE_SECONDS = 1.2  # for a job to stop by itself and keep its warm model, before it is killed
_MOST_FINISHED = 500


@dataclass
class Job:
    experiment: str
    settings: dict[str, Any]
    lane: Lane
    owner: str
    keep: bool
    fresh: bool = False
    seconds_allowed: float | None = None
    slot: str | None = None
    id: str = field(default_factory=new_id)
    state: str = "queued"  # then running, and one of done, failed and cancelled
    run_id: str | None = None
    error: str | None = None
    cancelled_at: float | None = None
    folder: Path | None = None

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    def progress(self) -> dict[str, Any]:
        """The latest stage, share, seconds_left, curves, texts and preview, as far as any were reported."""
        with suppress(OSError):
            if self.folder:
                return json.loads((self.folder / "progress.json").read_bytes())
        return {}


class Jobs:
    """One for the whole server, so that jobs outlive the page that started them."""

    def __init__(self, work: Callable[..., tuple[str, str]] = worker.work) -> None:
        self._work = work
        self._jobs: dict[str, Job] = {}
        self._lock = Lock()
        self._queues = {lane: ThreadPoolExecutor(1, f"{lane}-lane") for lane in get_args(Lane)}
        self._pools: dict[Lane, Any] = {}

    def submit(
        self,
        experiment: str,
        values: Mapping[str, Any],
        *,
        owner: str,
        slot: str | None = None,
        keep: bool | None = None,
        fresh: bool = False,
        lane: Lane | None = None,
        seconds_allowed: float | None = None,
    ) -> Job:
        """Queue a run, or finish at once with the stored one. It cancels this owner's older job in the same `slot`."""
        declared = find_experiment(experiment)
        settings = prepare(declared, values)
        keep = not declared.probe if keep is None else keep
        job = Job(
            experiment, describe(dict(settings)), lane or declared.lane, owner, keep, fresh, seconds_allowed, slot
        )
        if not fresh and (stored := find_stored(declared, settings, keep=keep)):
            job.state, job.run_id = "done", stored.id
        with self._lock:
            older = [j for j in self._jobs.values() if slot and (j.owner, j.slot) == (owner, slot)]
            for finished in [j for j in self._jobs.values() if not j.active][:-_MOST_FINISHED]:
                del self._jobs[finished.id]
            self._jobs[job.id] = job
        for other in older:
            self.cancel(other.id)
        if job.active:
            self._queues[job.lane].submit(self._supervise, job)
        return job

    def get(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def ahead_of(self, job: Job) -> int:
        with self._lock:
            waiting = [other for other in self._jobs.values() if other.lane == job.lane and other.active]
        return waiting.index(job) if job in waiting else 0

    def cancel(self, job_id: str) -> None:
        with self._lock:
            job = self._jobs.get(job_id)
            if job and job.active and job.cancelled_at is None:
                job.cancelled_at = time.monotonic()
                if job.state == "queued":
                    job.state = "cancelled"

    def close(self) -> None:
        for job_id in list(self._jobs):
            self.cancel(job_id)
        for queue in self._queues.values():
            queue.shutdown()
        for pool in self._pools.values():
            pool.stop()
            pool.join()

    def _supervise(self, job: Job) -> None:
        with self._lock:
            if job.state != "queued":
                return
            job.state = "running"
        try:
            job.folder = home_folder("cache", "jobs", job.id)
            arguments = (job.folder, job.experiment, job.settings, job.keep, job.fresh)
            future = self._pool(job.lane).schedule(self._work, arguments, timeout=job.seconds_allowed)
            state, detail = _outcome(job, job.folder, future)
        except ProcessExpired as death:
            state, detail = (
                "failed",
                (
                    f"The worker stopped with exit code {death.exitcode}, most often for lack of memory. "
                    "Try again with a smaller model or less data."
                ),
            )
        except TimeoutError:
            state, detail = ("failed", f"The run passed its limit of {job.seconds_allowed:g} s. Try it with less data.")
        except Exception as error:
            state, detail = "failed", f"The job could not be run ({first_line(error)}). Try again."
        job.run_id, job.error = (detail if state == "done" else None), (detail if state == "failed" else None)
        job.state = state
        if job.folder:
            shutil.rmtree(job.folder, ignore_errors=True)

    def _pool(self, lane: Lane) -> Any:
        if lane not in self._pools or not self._pools[lane].active:
            context: Any = get_context("spawn")
            self._pools[lane] = ProcessPool(1, initializer=worker.start, initargs=[lane], context=context)
        return self._pools[lane]


def _outcome(job: Job, folder: Path, future: Future[tuple[str, str]]) -> tuple[str, str]:
    while not wait([future], timeout=0.05).done:
        if job.cancelled_at is not None:
            (folder / "cancel").touch()
            if time.monotonic() - job.cancelled_at > _GRACE_SECONDS and future.cancel():
                return "cancelled", ""
    return future.result()
