"""Hands work to Dask, which places it and runs it again if its worker dies. Only the caller stores runs."""

import asyncio
import logging
import pickle
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from threading import Lock
from typing import Any

from cutaway.engine.context import HOST, acting_for, current_owner, inside_run
from cutaway.engine.errors import Cancelled, CutawayError, counted, explain, first_line, listing
from cutaway.engine.lab.core.keys import build
from cutaway.engine.lab.core.references import describe, is_storable
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.core.settings import SplitSettings
from cutaway.engine.lab.store.dependencies import references_in
from cutaway.engine.lab.studies.shipping import Shipment, files_needed, pack
from cutaway.engine.lab.studies.workers import default_workers, started_workers
from cutaway.engine.paths import at_home, disk_errors, home
from cutaway.engine.progress import Progress
from cutaway.engine.references import using_copies

ANSWER_SECONDS = 10
PATIENCE_SECONDS = 120  # for a worker to appear
SHARE_ROWS = 250  # few enough that workers end together
_CONFIG = {"distributed.scheduler.allowed-failures": 2, "distributed.admin.large-graph-warning-threshold": "1 TB"}
_ONE_AT_A_TIME = Lock()  # seeds and loaded models belong to the process, however many threads its worker has


@dataclass(frozen=True)
class Task:
    """A call of `function(experiment, settings, progress, payload)` on a worker."""

    function: Callable[..., Any]
    experiment: str
    settings: Mapping[str, Any]
    payload: Any = None


def run_tasks(
    tasks: Iterable[Task], scheduler: str | None, workers: int, threads: int, progress: Progress, notes: list[str]
) -> Iterator[tuple[int, Any]]:
    """Each task's place and its value or its CutawayError, once, as they end. A cluster of no use raises one."""
    from distributed import as_completed

    progress.stage(f"Reaching {scheduler}" if scheduler else f"Starting {counted(workers, 'worker')}")
    with _connected(scheduler, workers, threads) as (client, local):
        roster, shipped = _Workers(client, local, notes), dict[str, Any]()
        waiting, running, finishing = enumerate(tasks), dict[Any, int](), as_completed(loop=client.loop)
        upcoming = next(waiting, None)
        while upcoming or running:
            progress.check()
            usable = roster.usable(progress)
            # No more than can run: Dask blames a worker's death on every task that waits there too.
            while upcoming and len(running) < len(usable):
                (place, task), upcoming = upcoming, next(waiting, None)
                try:
                    future = _submit(client, task, None if local else shipped, roster.restriction(usable))
                    running[future] = place
                    finishing.add(future)
                except (CutawayError, OSError) as error:
                    yield place, CutawayError(str(error))
            if not finishing.has_ready():  # waiting in `as_completed` would be deaf to a cancel
                time.sleep(0.05)
            for future in finishing.next_batch(block=False):
                yield running.pop(future), _value_of(future)


def split_among_workers(
    function: Callable[..., Any],
    experiment: str,
    settings: SplitSettings,
    shares: Iterable[Any],
    rows: int,
    progress: Progress,
    notes: list[str],
) -> list[Any]:
    """`function(experiment, settings, progress, share)` for each share, in order. `data` itself does not travel."""
    values = dict(settings) | {"data": find_experiment(experiment).settings.model_fields["data"].default}
    if not is_storable(values):
        raise CutawayError("An object in memory cannot be sent to a worker. Name a saved one, or leave workers out.")
    tasks, total = (Task(function, experiment, describe(values), share) for share in shares), -(-rows // SHARE_ROWS)
    answers = {}
    for place, answer in run_tasks(tasks, settings.scheduler, min(settings.workers or 1, total), 1, progress, notes):
        if isinstance(answer, CutawayError):
            raise answer
        answers[place] = answer
        progress.stage("Scanning on the workers", len(answers), total)
    return [answers[place] for place in sorted(answers)]


def lend_workers(scheduler: str, count: int | None, threads: int, started: Callable[[int], None]) -> None:
    """Work for someone's scheduler until it ends."""
    count = count or default_workers(threads)
    with _connected(scheduler, 0, 0), started_workers(scheduler, count, threads) as host:
        started(count)
        host.wait()


@contextmanager
def _connected(scheduler: str | None, workers: int, threads: int) -> Iterator[tuple[Any, Popen[bytes] | None]]:
    """A client. With no `scheduler`, one on loopback, and the process that holds its workers."""
    import dask
    from distributed import LocalCluster

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_CONFIG))
        log, local = logging.getLogger("distributed"), None  # what goes wrong is reported with the task that it cost
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        if not scheduler:
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
            cluster = LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False, "jupyter": False}, **loopback)
            scheduler = str(stack.enter_context(cluster).scheduler_address)
            local = stack.enter_context(started_workers(scheduler, workers, threads))
        client = _reach(scheduler.strip())
        stack.callback(client.close)
        yield client, local


def _reach(scheduler: str) -> Any:
    from distributed import Client, Security
    from distributed.comm import connect

    async def greet() -> None:  # Dask's client would wait for ever on a port that is open and silent
        (await connect(scheduler, ANSWER_SECONDS, **Security().get_connection_args("client"))).abort()

    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
            thread.submit(asyncio.run, asyncio.wait_for(greet(), ANSWER_SECONDS)).result()
        return Client(scheduler, timeout=ANSWER_SECONDS, set_as_default=False)
    except Exception as error:
        raise CutawayError(
            f"No Dask scheduler answers at {scheduler[:200]!r} ({first_line(error)}). Start one with `dask scheduler` "
            "and give its address as tcp://HOST:PORT, or leave scheduler out to use this machine."
        ) from error


class _Workers:
    """Which of a scheduler's workers have this build of Cutaway."""

    def __init__(self, client: Any, local: Popen[bytes] | None, notes: list[str]) -> None:
        self._client, self._local, self._notes = client, local, notes
        self._builds: dict[str, str] = {}
        self._last_usable = time.monotonic()

    def usable(self, progress: Progress) -> list[str]:
        try:
            self._refresh()
        except Exception as error:
            raise CutawayError(
                f"The scheduler stopped answering ({first_line(error)}). Start it again, and run this again."
            ) from error
        if usable := [worker for worker, found in self._builds.items() if found == build()]:
            self._last_usable = time.monotonic()
        elif self._builds:
            raise CutawayError(
                f"No worker has this Cutaway, {build()}. They have: {listing(set(self._builds.values()))}. "
                "Install the same version on every machine, and restart the workers."
            )
        elif self._local and self._local.poll() is not None:
            raise CutawayError("The workers stop as they start. Set workers to 0 to work in this process.")
        elif time.monotonic() - self._last_usable > PATIENCE_SECONDS:
            raise CutawayError(
                f"No worker joined within {PATIENCE_SECONDS} s. Start some with `cutaway worker ADDRESS`, "
                "or set workers to 0 to work in this process."
            )
        elif not self._local:
            progress.stage("Waiting for a worker to join")
        return usable

    def restriction(self, usable: list[str]) -> dict[str, Any]:
        """Options of `submit` that pass over workers of another build."""
        return {"workers": usable, "allow_other_workers": True} if len(usable) < len(self._builds) else {}

    def _refresh(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("the connection was lost")
        present = self._client.sync(self._client.scheduler.ncores, callback_timeout=6 * ANSWER_SECONDS)
        for worker in self._builds.keys() - present:
            if self._builds.pop(worker) == build():
                self._notes.append(f"Worker {worker} stopped, and its work was handed to another.")
        new = sorted(present.keys() - self._builds)
        for worker, answer in self._client.run(build, workers=new, on_error="return").items() if new else ():
            if not isinstance(answer, OSError):  # or it has just gone
                self._builds[worker] = found = answer if isinstance(answer, str) else "none that can be imported"
                if found != build():
                    self._notes.append(f"Worker {worker} was not used: its Cutaway is {found}, and this is {build()}.")


def _submit(client: Any, task: Task, shipped: dict[str, Any] | None, options: dict[str, Any]) -> Any:
    """`shipped` holds the files sent so far, and is None for local workers, which use the caller's own home."""
    files, names = [], dict[str, str]()
    if shipped is not None:
        sources, names = files_needed(references_in(task.experiment, dict(task.settings)))
        for place in sources.keys() - shipped:  # as a task, so that Dask can make it again if its worker dies
            content = pickle.dumps(Shipment(place, pack(sources[place])))
            shipped[place] = client.submit(pickle.loads, content, pure=False, **options)
        files = [shipped[place] for place in sources]
    # As bytes, or Dask would search the settings and texts for its own keys.
    call = pickle.dumps((task, names, (home(), current_owner()) if shipped is None else None))
    return client.submit(_perform, build(), call, *files, pure=False, **options)


def _value_of(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result(timeout=6 * ANSWER_SECONDS)
    except KilledWorker as error:
        deaths = error.allowed_failures + 1
        return CutawayError(f"Its worker stopped {deaths} times, most often for lack of memory. Try fewer workers.")
    except (Exception, asyncio.CancelledError) as error:
        return CutawayError(f"The cluster could not run it ({first_line(error)}).")


def _perform(wanted: str, call: bytes, *files: Shipment) -> Any:
    """Runs on a worker. A failure is returned as a message, since the caller may be unable to rebuild an exception."""
    from distributed import get_worker

    if build() != wanted:
        return CutawayError(f"Its worker's Cutaway is {build()}, and this is {wanted}. Install the same version there.")
    worker, (task, names, local) = get_worker(), pickle.loads(call)
    folder, owner = local or (Path(worker.local_directory) / "cutaway", HOST)
    copies = {name: folder / place for name, place in names.items()}
    try:
        with (
            _ONE_AT_A_TIME,
            at_home(folder),
            acting_for(owner),
            using_copies(copies),
            disk_errors(),
            inside_run(lambda: None),
        ):
            for shipment in files:
                shipment.receive()
            experiment, progress = find_experiment(task.experiment), _UntilCancelled(worker)
            return task.function(experiment, experiment.parse(task.settings), progress, task.payload)
    except Cancelled:
        return CutawayError("It was cancelled.")
    except Exception as error:
        if not isinstance(error, CutawayError):
            traceback.print_exc()
        return CutawayError(explain(error))


class _UntilCancelled(Progress):
    """Dask lets a cancelled task run on. This stops it at its next progress call."""

    def __init__(self, worker: Any) -> None:
        self._task = worker.state.tasks[worker.get_current_task()]

    def check(self) -> None:
        if self._task.state == "cancelled":
            raise Cancelled
