"""Gets each of a study's runs: from the store where it can, and else on a cluster or in this process."""

import json
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cutaway.engine.context import visitor_limits
from cutaway.engine.errors import CutawayError, explain
from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.keys import key_by_name
from cutaway.engine.lab.core.references import describe, is_storable
from cutaway.engine.lab.core.result import Result
from cutaway.engine.lab.core.runner import compute, find_stored, prepare
from cutaway.engine.lab.core.settings import Settings
from cutaway.engine.lab.store import runs as store
from cutaway.engine.lab.store.usage import require_room
from cutaway.engine.lab.studies.cluster import Task, run_tasks
from cutaway.engine.lab.studies.settings import StudySettings
from cutaway.engine.lab.studies.shipping import Packed, pack, unpack
from cutaway.engine.lab.studies.workers import default_workers
from cutaway.engine.paths import new_id
from cutaway.engine.progress import Progress


@dataclass(eq=False)
class Point:
    """One run to be had. It ends with a `result` or an `error`."""

    experiment: Experiment
    values: Mapping[str, Any]
    settings: Settings = field(init=False)
    result: Result | None = None
    error: str | None = None
    was_stored: bool = False

    @property
    def status(self) -> str:
        return "failed" if self.error else "waiting" if not self.result else "reused" if self.was_stored else "done"


def run_points(points: Sequence[Point], plan: StudySettings, progress: Progress, show: Callable[[], None]) -> list[str]:
    """Give every point its result or its error, calling `show` after each. Returns notes on the cluster."""
    same_settings: dict[str, list[Point]] = {}
    for point in points:
        progress.stage("Looking for finished runs")
        look_up(point, again=plan.again)
        if point.status == "waiting":
            values = dict(point.settings)
            name = json.dumps([point.experiment.name, describe(values)]) if is_storable(values) else new_id()
            same_settings.setdefault(name, []).append(point)
    waiting, notes = [group[0] for group in same_settings.values()], list[str]()

    def report() -> None:
        for first, *rest in same_settings.values():
            for duplicate in rest:
                duplicate.result, duplicate.error = first.result, first.error
        progress.stage("Running", sum(point.status != "waiting" for point in waiting), len(waiting))
        show()

    if size := _cluster_size(waiting, plan, notes):
        _on_cluster(waiting, plan, size, progress, report, notes)
    else:
        for point in waiting:
            report()
            _run_here(point, _Within(progress), again=plan.again)
    report()
    return notes


def made_by(points: Iterable[Point]) -> list[str]:
    """The runs that the study made, and did not find stored."""
    return list(dict.fromkeys(point.result.id for point in points if point.result and not point.was_stored))


def make_run(experiment: Experiment, settings: Settings, progress: Progress, again: bool) -> Packed:
    """A worker's task: the run's folder, which it does not keep."""
    output, key = compute(experiment, settings, progress, fresh=again)
    with store.staging() as draft:
        store.write_run(draft, output, new_id(), experiment.name, describe(dict(settings)), key=key)
        return pack(draft)


def look_up(point: Point, *, again: bool) -> None:
    try:
        point.settings = prepare(point.experiment, point.values)
        key = key_by_name(point.experiment, point.settings)
        if key and not again:
            point.result = find_stored(point.experiment, point.settings, keep=True)
            point.result = point.result or store.find_by_key(key, kept_only=True)
            point.was_stored = point.result is not None
    except CutawayError as error:
        point.error = str(error)


def _cluster_size(waiting: list[Point], plan: StudySettings, notes: list[str]) -> int:
    """0 to work in this process. A demo's limits hold only there."""
    if not waiting or visitor_limits() or (plan.workers == 0 and not plan.scheduler):
        return 0
    if not all(is_storable(dict(point.settings)) for point in waiting):
        notes.append("An object in memory cannot be sent to a worker, so everything ran in this process.")
        return 0
    if plan.scheduler or plan.workers:
        return min(plan.workers or 1, len(waiting))
    size = min(default_workers(plan.threads), len(waiting))
    return size if size > 1 else 0


def _run_here(point: Point, progress: Progress, *, again: bool) -> None:
    try:
        require_room()
        output, key = compute(point.experiment, point.settings, progress, fresh=again)
        point.result = store.save(output, point.experiment.name, describe(dict(point.settings)), key=key)
    except Exception as error:
        if not isinstance(error, CutawayError):
            traceback.print_exc()
        point.error = explain(error)


def _on_cluster(
    waiting: list[Point],
    plan: StudySettings,
    size: int,
    progress: Progress,
    report: Callable[[], None],
    notes: list[str],
) -> None:
    tasks = (Task(make_run, point.experiment.name, describe(dict(point.settings)), plan.again) for point in waiting)
    try:
        for place, outcome in run_tasks(tasks, plan.scheduler, size, plan.threads, progress, notes):
            if isinstance(outcome, CutawayError):
                waiting[place].error = str(outcome)
            else:
                waiting[place].result = _store(waiting[place], outcome)
            report()
    except CutawayError as error:
        if all(point.status == "waiting" for point in waiting):
            raise
        for point in waiting:
            if point.status == "waiting":
                point.error = str(error)


def _store(point: Point, packed: Packed) -> Result:
    with store.staging() as draft:
        unpack(packed, draft)
        result = store.commit(draft)
    if key := key_by_name(point.experiment, point.settings):
        store.remember_key(key, result.id)
    return result


class _Within(Progress):
    """A point's own stages would overwrite the study's, so only a cancel gets through."""

    def __init__(self, outer: Progress) -> None:
        self._outer = outer

    def check(self) -> None:
        self._outer.check()
