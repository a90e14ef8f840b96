"""Hands errands to workers, one each at a time, and hands an errand on if its worker dies.

An errand is pinned to its worker. So the caller knows who has which files, and passes over a worker of another version.
"""

import pickle
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import KilledWorker

from cutaway.engine.context import current_owner
from cutaway.engine.errors import CutawayError, counted, first_line, listing
from cutaway.engine.lab.access.sharing import references_in
from cutaway.engine.lab.cluster.connection import ANSWER_SECONDS, connected
from cutaway.engine.lab.cluster.crew import Crew
from cutaway.engine.lab.cluster.errands import Delivery, Errand, Outcome, perform
from cutaway.engine.lab.cluster.parcels import luggage_for, pack
from cutaway.engine.lab.core.keys import build
from cutaway.engine.paths import home
from cutaway.engine.progress import Progress

PATIENCE_SECONDS = 120  # for a worker to appear
_MOST_DEATHS = 3


def dispatch(
    errands: Iterable[Errand], scheduler: str | None, workers: int, threads: int, progress: Progress, notes: list[str]
) -> Iterator[tuple[int, Outcome]]:
    """Each errand's place and outcome, once, as they end. Errands are drawn only as workers come free.

    Raises CutawayError if the cluster itself is of no use.
    """
    progress.stage(f"Reaching {scheduler}" if scheduler else f"Starting {counted(workers, 'worker')}")
    with ThreadPoolExecutor(256) as watchers, connected(scheduler, workers, threads) as (client, crew):
        yield from _Dispatcher(client, crew, watchers, notes).run(enumerate(errands), progress)


@dataclass(frozen=True)
class _Trip:
    place: int
    errand: Errand
    task: Any
    ending: Future[Outcome]


class _Dispatcher:
    def __init__(self, client: Any, crew: Crew | None, watchers: ThreadPoolExecutor, notes: list[str]) -> None:
        self._client, self._crew, self._watchers, self._notes = client, crew, watchers, notes
        self._builds: dict[str, str] = {}
        self._holdings: dict[str, set[str]] = defaultdict(set)
        self._trips: dict[str, _Trip] = {}
        self._again: deque[tuple[int, Errand]] = deque()
        self._deaths: Counter[int] = Counter()
        self._last_manned = time.monotonic()

    def run(self, errands: Iterator[tuple[int, Errand]], progress: Progress) -> Iterator[tuple[int, Outcome]]:
        upcoming = next(errands, None)
        while upcoming or self._again or self._trips:
            progress.check()
            workers = self._usable_workers()
            for worker in [each for each, trip in self._trips.items() if trip.ending.done() or each not in workers]:
                yield from self._end_trip(worker)
            for worker in workers - self._trips.keys():
                if self._again:
                    yield from self._send(worker, *self._again.popleft())
                elif upcoming:
                    yield from self._send(worker, *upcoming)
                    upcoming = next(errands, None)
            if self._trips:
                wait([trip.ending for trip in self._trips.values()], 0.25, FIRST_COMPLETED)
            elif not workers:
                self._await_a_worker(progress)

    def _usable_workers(self) -> set[str]:
        if self._crew:
            self._crew.replace_the_dead()
        try:
            if self._client.status != "running":
                raise ConnectionError("the connection was lost")
            present = set(self._client.sync(self._client.scheduler.ncores, callback_timeout=6 * ANSWER_SECONDS))
            if new := sorted(present - self._builds.keys()):
                self._meet(new)
        except Exception as error:
            raise CutawayError(
                f"The scheduler stopped answering ({first_line(error)}). Start it again, and run this again."
            ) from error
        usable = {worker for worker in present if self._builds.get(worker) == build()}
        if usable:
            self._last_manned = time.monotonic()
        elif present and present <= self._builds.keys() and build() not in self._builds.values():
            raise CutawayError(
                f"No worker has this Cutaway, {build()}. They have: {listing({self._builds[w] for w in present})}. "
                "Install the same version on every machine, and restart the workers."
            )
        return usable

    def _meet(self, workers: list[str]) -> None:
        for worker, answer in self._client.run(build, workers=workers, on_error="return").items():
            if isinstance(answer, OSError):
                continue  # it has just gone
            self._builds[worker] = answer if isinstance(answer, str) else "none that can be imported"
            if answer != build():
                self._notes.append(
                    f"Worker {worker} was not used: its Cutaway is {self._builds[worker]}, and this is {build()}."
                )

    def _await_a_worker(self, progress: Progress) -> None:
        if self._crew and not self._builds and self._crew.restarts_each >= _MOST_DEATHS:
            raise CutawayError("The workers stop as they start. Set workers to 0 to work in this process.")
        if time.monotonic() - self._last_manned > PATIENCE_SECONDS:
            raise CutawayError(
                f"No worker joined within {PATIENCE_SECONDS} s. Start some with `cutaway worker ADDRESS`, "
                "or set workers to 0 to work in this process."
            )
        if not self._crew:
            progress.stage("Waiting for a worker to join")
        time.sleep(0.05)

    def _send(self, worker: str, place: int, errand: Errand) -> Iterator[tuple[int, Outcome]]:
        try:
            delivery = Delivery(errand, home(), current_owner()) if self._crew else self._with_luggage(worker, errand)
        except (CutawayError, OSError) as error:
            yield place, Outcome(error=str(error))
            return
        # As bytes, or Dask would search the settings and texts for its own keys.
        task = self._client.submit(perform, pickle.dumps(delivery), workers=[worker], pure=False)
        self._trips[worker] = _Trip(place, errand, task, self._watchers.submit(task.result))

    def _with_luggage(self, worker: str, errand: Errand) -> Delivery:
        luggage, held = luggage_for(references_in(errand.experiment, dict(errand.settings))), self._holdings[worker]
        parcels = {place: pack(source) for place, source in luggage.sources.items() if place not in held}
        held.update(parcels)
        return Delivery(errand, places=tuple(luggage.sources), names=luggage.names, parcels=parcels)

    def _end_trip(self, worker: str) -> Iterator[tuple[int, Outcome]]:
        trip, outcome = self._trips.pop(worker), None
        try:
            outcome = trip.ending.result(timeout=0)
        except (TimeoutError, KilledWorker):
            with suppress(OSError):
                trip.task.cancel()
        except Exception as error:
            outcome = Outcome(error=f"The cluster could not run it ({first_line(error)}).")
        if outcome and not outcome.lacks_luggage:
            yield trip.place, outcome
            return
        self._holdings.pop(worker, None)
        self._deaths[trip.place] += 1
        if self._deaths[trip.place] < _MOST_DEATHS:
            self._notes.append(f"Worker {worker} stopped, and its work was handed to another.")
            self._again.append((trip.place, trip.errand))
        else:
            reason = f"Its worker stopped {_MOST_DEATHS} times, most often for lack of memory. Try fewer workers."
            yield trip.place, Outcome(error=reason)
