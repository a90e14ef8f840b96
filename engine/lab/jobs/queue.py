"""The queue. Owners take turns in each lane, so nobody waits behind more than one job of anyone else's."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, get_args

from cutaway.engine.context import HOST, acting_for, current_owner, visitor_limits
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab.access.limits import Limits
from cutaway.engine.lab.core.experiment import Lane
from cutaway.engine.lab.core.references import describe
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.runner import find_stored, prepare
from cutaway.engine.lab.jobs import worker
from cutaway.engine.lab.jobs.pool import LaneWorker, Work
from cutaway.engine.lab.store.dependencies import direct_uses
from cutaway.engine.lab.store.leases import take_lease
from cutaway.engine.lab.store.records import RUN_ID
from cutaway.engine.lab.store.runs import find_by_key
from cutaway.engine.lab.store.usage import require_room
from cutaway.engine.paths import disk_errors, home, new_id

_MOST_FINISHED = 500
_DRAWING_SECONDS = 1.0  # the browser needs the cores first


@dataclass(eq=False)
class Job:
    experiment: str
    settings: dict[str, Any]
    lane: Lane
    owner: str
    keep: bool
    fresh: bool = False
    limits: Limits | None = None
    slot: str | None = None
    id: str = field(default_factory=new_id)
    state: str = "queued"  # then running, and one of done, failed and cancelled
    run_id: str | None = None
    error: str | None = None
    submitted_at: float = field(default_factory=time.time)
    started_at: float | None = None
    ended_at: float | None = None
    cancelled_at: float | None = None
    lease: Path | None = None
    _progress: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def title(self) -> str:
        return f"sweep of {self.settings['experiment']}" if self.experiment == "sweep" else self.experiment

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def folder(self) -> Path:
        return home() / "cache" / "jobs" / self.id

    def progress(self) -> dict[str, Any]:
        """The latest stage, share, seconds_left, curves, texts and preview, as far as any were reported."""
        with suppress(OSError):
            with suppress(PermissionError):  # Windows, while the file is being replaced
                self._progress = json.loads((self.folder / "progress.json").read_bytes())
            return self._progress
        return {}


class Jobs:
    """One for the whole server, so that jobs outlive the page that started them."""

    def __init__(self, work: Work = worker.work) -> None:
        self.workers = {lane: LaneWorker(lane, work) for lane in get_args(Lane)}
        quick, long = self.workers.values()
        quick.rival, long.rival = long, quick
        self._jobs: dict[str, Job] = {}
        self._lock, self._warmed, self._is_closed = Lock(), set[str](), False
        self._threads = {lane: ThreadPoolExecutor(1, f"{lane}-lane") for lane in self.workers}

    def submit(
        self,
        experiment: str,
        values: Mapping[str, Any],
        *,
        slot: str | None = None,
        keep: bool | None = None,
        fresh: bool = False,
        lane: Lane | None = None,
    ) -> Job:
        """Queue a run, or finish at once with the stored one. It cancels the caller's older job in the same `slot`."""
        declared, owner, limits = find_experiment(experiment), current_owner(), visitor_limits()
        keep = not declared.temporary if keep is None else keep
        with disk_errors():
            settings = prepare(declared, values)
            stored = None if fresh else find_stored(declared, settings, keep=keep)
        job = Job(experiment, describe(dict(settings)), lane or declared.lane, owner, keep, fresh, limits, slot)
        if stored:
            job.state, job.run_id = "done", stored.id
        else:
            require_room()
        with self._lock:
            older = [j for j in self._jobs.values() if slot and (j.owner, j.slot) == (owner, slot)]
            if limits and job.active:
                _require_place([j for j in self._jobs.values() if j.active and j not in older], owner, limits)
            for finished in [j for j in self._jobs.values() if not j.active][:-_MOST_FINISHED]:
                del self._jobs[finished.id]
            if job.active:
                with disk_errors():
                    job.lease = take_lease(direct_uses(experiment, job.settings, {}))
            self._jobs[job.id] = job
            for other in older:
                _cancel(other)
        if job.active:
            self._threads[job.lane].submit(self._run_next, job.lane)
        return job

    def warm_up(self, experiment: str) -> None:
        """Load an experiment's model while a visitor reads: once, if it is on the disk and the lane is idle."""
        lane, limits = find_experiment(experiment).lane, visitor_limits()
        with self._lock:
            if experiment in self._warmed or self._in_turn(lane):
                return
            self._warmed.add(experiment)

        def load() -> None:
            time.sleep(_DRAWING_SECONDS)
            if not self._is_closed and not self.queue(lane):
                folder = home() / "cache" / "jobs" / new_id()
                self.workers[lane].run(folder, (experiment,), limits, lambda: self._is_closed, worker.warm_up)

        self._threads[lane].submit(load)

    def get(self, job_id: str) -> Job | None:
        """The caller's job. Another's is as good as unknown."""
        job = self._jobs.get(job_id)
        return job if job and current_owner() in (HOST, job.owner) else None

    def under_way(self, experiment: str, slot_ending: str) -> Job | None:
        """The caller's latest unfinished job of this kind, whichever tab started it."""
        with self._lock:
            own = [j for j in self._jobs.values() if (j.owner, j.experiment) == (current_owner(), experiment)]
        return next((j for j in reversed(own) if j.active and j.keep and (j.slot or "").endswith(slot_ending)), None)

    def finished(self) -> list[Job]:
        """The caller's, latest first, without those that a stored run answered."""
        with self._lock:
            ended = [job for job in self._jobs.values() if job.ended_at and self.get(job.id)]
        return sorted(ended, key=lambda job: job.ended_at or 0, reverse=True)

    def queue(self, lane: Lane) -> list[Job]:
        """Everyone's jobs in this lane, in the order that they will run."""
        with self._lock:
            return self._in_turn(lane)

    def ahead_of(self, job: Job) -> int:
        waiting = self.queue(job.lane)
        return waiting.index(job) if job in waiting else 0

    def cancel(self, job_id: str) -> None:
        if job := self.get(job_id):
            with self._lock:
                _cancel(job)

    def unload(self, lane: Lane) -> None:
        """Free a lane's memory, once its running job has ended."""
        if current_owner() == HOST:
            self._threads[lane].submit(self.workers[lane].stop)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for job in self._jobs.values():
                _cancel(job)
        for lane, thread in self._threads.items():
            thread.shutdown()
            self.workers[lane].stop()

    def _in_turn(self, lane: Lane) -> list[Job]:
        jobs = [job for job in self._jobs.values() if job.lane == lane]
        # An owner's place dates from their last turn's end, or from when they came: newcomers cannot starve them.
        served: dict[str, float] = {}
        for job in jobs:
            if job.started_at:
                served[job.owner] = max(served.get(job.owner, 0), job.ended_at or float("inf"))
        rounds: Counter[str] = Counter()
        places = {}
        for job in jobs:
            if job.state == "queued":
                places[job] = (rounds[job.owner], max(served.get(job.owner, 0), job.submitted_at))
                rounds[job.owner] += 1
        return [job for job in jobs if job.state == "running"] + sorted(places, key=places.__getitem__)

    def _run_next(self, lane: Lane) -> None:
        with self._lock:
            job = next(iter(self._in_turn(lane)), None)
            if job is None:
                return
            job.state, job.started_at = "running", time.time()
        arguments = (job.owner, job.experiment, job.settings, job.keep, job.fresh)
        state, detail = self.workers[lane].run(job.folder, arguments, job.limits, lambda: job.cancelled_at is not None)
        if job.owner != HOST:
            detail = detail.replace(str(home()), "…").replace(str(Path.home()) + "/", "…/")
        job.run_id, job.error = (detail if state == "done" else None), (detail if state == "failed" else None)
        if job.experiment == "sweep" and state != "done":
            job.run_id = _finished_part(job)
        _end(job, state)


def run_of_job(job_id: str) -> Result | None:
    """What a job made, even if the lab has been restarted since."""
    return find_by_key(job_id, kept_only=False) if RUN_ID.fullmatch(job_id) else None


def _finished_part(job: Job) -> str | None:
    from cutaway.engine.lab.studies.sweep import keep_finished_part

    with suppress(CutawayError, OSError), acting_for(job.owner):
        return keep_finished_part(job.settings, job.started_at or 0)
    return None


def _end(job: Job, state: str) -> None:
    if job.lease:
        job.lease.unlink(missing_ok=True)
    job.ended_at, job.state = time.time(), state


def _cancel(job: Job) -> None:
    if job.active and job.cancelled_at is None:
        job.cancelled_at = time.time()
        if job.state == "queued":
            _end(job, "cancelled")


def _require_place(active: list[Job], owner: str, limits: Limits) -> None:
    if sum(job.owner == owner for job in active) >= limits.jobs_per_visitor:
        raise CutawayError(
            f"This demo runs {counted(limits.jobs_per_visitor, 'job')} at a time for each visitor. "
            "Wait for one to end, or cancel one on the Jobs page."
        )
    if len(active) >= limits.queue:
        raise CutawayError("This demo's queue is full. Try again in a few minutes; stored runs still open.")
