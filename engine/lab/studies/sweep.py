"""A sweep: one run for each point of a grid, and each metric's spread over the seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import product
from typing import Any

import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab.core.experiment import Experiment
from cutaway.engine.lab.core.registry import method_of
from cutaway.engine.lab.core.result import Output
from cutaway.engine.lab.store.runs import save
from cutaway.engine.lab.studies.grid import as_taken, check_values, count_points, find_sweepable
from cutaway.engine.lab.studies.points import Point, look_up, made_by, run_points
from cutaway.engine.lab.studies.settings import SweepSettings
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval
from cutaway.engine.text import as_text

_MOST_REASONS = 5


def sweep(plan: SweepSettings, progress: Progress) -> Output:
    experiment, axes, points = _plan_points(plan)

    def show() -> None:
        if any(point.result for point in points):
            progress.preview(lambda: _gather(experiment, axes, points))

    notes = run_points(points, plan, progress, show)
    if not any(point.result for point in points):
        raise CutawayError(f"Every point of the sweep failed. The first: {points[0].error}")
    output = _gather(experiment, axes, points)
    output.warnings += notes
    return output


def keep_finished_part(settings: Mapping[str, Any], began: float) -> str | None:
    """Store a stopped sweep with the points that it has, and return its id. None if it made none."""
    experiment, axes, points = _plan_points(plan := SweepSettings(**settings))
    for point in points:
        look_up(point, again=False)
        point.was_stored = bool(point.result and datetime.fromisoformat(point.result.created).timestamp() < began)
        point.result = None if plan.again and point.was_stored else point.result
    if not any(point.status == "done" for point in points):
        return None
    output, count = _gather(experiment, axes, points), sum(bool(point.result) for point in points)
    output.warnings.append(f"It was stopped with {count:,} of {len(points):,} points kept. Run it again to go on.")
    return save(output, "sweep", settings).id


def _plan_points(plan: SweepSettings) -> tuple[Experiment, list[str], list[Point]]:
    experiment, axes = find_sweepable(plan.experiment), list(plan.grid)
    count_points(experiment, plan.grid, plan.fixed)
    check_values(experiment, plan.grid, plan.fixed)
    places = product(*plan.grid.values())
    return experiment, axes, [Point(experiment, plan.fixed | dict(zip(axes, at, strict=True))) for at in places]


def _gather(experiment: Experiment, axes: list[str], points: Sequence[Point]) -> Output:
    results = [point.result for point in points]
    table = pd.DataFrame({axis: _column([_value(point, axis) for point in points]) for axis in axes})
    about = {
        "run_id": [result.id if result else "" for result in results],
        "status": [point.status for point in points],
        "problem": [point.error or "" for point in points],
    }
    metrics = pd.DataFrame([result.metrics if result else {} for result in results], dtype=float)
    metrics = metrics.rename(columns=lambda name: f"metric_{name}" if name in axes or name in about else name)
    table, counts = table.assign(**about).join(metrics), Counter(about["status"])
    finished = [result for result in results if result]
    headline = _headline(experiment, metrics)
    models = {result.provenance.get("model") for result in finished}
    return Output(
        metrics={"points": len(points), **{status: counts[status] for status in ("done", "reused", "failed")}},
        tables={"summary": _summary(table, axes, list(dict.fromkeys([*headline, *metrics]))), "points": table},
        details={
            "axes": axes,
            "metrics": list(metrics),
            "headline": headline,
            "runs": list(dict.fromkeys(result.id for result in finished)),
            "made": made_by(points),
        },
        warnings=_failures(points, axes),
        provenance={
            "model": models.pop() if len(models) == 1 else None,
            "device": ", ".join(sorted({result.provenance.get("device", "") for result in finished})),
        },
    )


def _value(point: Point, axis: str) -> Any:
    return as_taken(point.experiment, axis, point.values[axis])


def _column(values: list[Any]) -> list[Any]:
    is_numeric = all(type(value) in (int, float) and abs(value) < 2**63 for value in values)
    return values if is_numeric else ["none" if value is None else as_text(value) for value in values]


def _summary(table: pd.DataFrame, axes: list[str], metrics: list[str]) -> pd.DataFrame:
    """A row for each metric at each combination of settings. The interval is over seeds."""
    settings = [axis for axis in axes if axis != "seed"]
    finished = table[table["run_id"] != ""].drop_duplicates([*settings, "run_id"])
    groups: list[Any] = list(finished.groupby(settings, sort=False)) if settings else [((), finished)]
    rows = [
        (*at, metric, *mean_interval(values), len(values))
        for metric in metrics
        for at, group in groups
        if len(values := group[metric].dropna())
    ]
    own = ["metric", "mean", "low", "high", "runs"]
    return pd.DataFrame(rows, columns=[*(f"setting_{name}" if name in own else name for name in settings), *own])


def _headline(experiment: Experiment, metrics: pd.DataFrame) -> list[str]:
    """The experiment's own choice, or the claim's metric and its baseline, or the first metric that varies."""
    if chosen := [name for name in experiment.headline if name in metrics]:
        return chosen
    claim = method_of(experiment).claim
    if claim.metric in metrics:
        return [name for name in (claim.metric, claim.baseline) if name in metrics]
    varied = [name for name in metrics if metrics[name].nunique() > 1 and "seconds" not in name]
    measured = [name for name in varied if (metrics[name].dropna() % 1).any()]  # not a count
    return (measured or varied or list(metrics))[:1]


def _failures(points: Sequence[Point], axes: list[str]) -> list[str]:
    failed: dict[str, list[Point]] = {}
    for point in points:
        if point.error:
            failed.setdefault(point.error, []).append(point)
    lines = [
        ", ".join(f"{axis}={as_text(_value(first, axis))[:40]}" for axis in axes)
        + f" and {len(rest):,} more" * bool(rest)
        + f" failed: {error}"
        for error, (first, *rest) in failed.items()
    ]
    more = ["Others failed for other reasons. The table `points` has them all."] * (len(lines) > _MOST_REASONS)
    return lines[:_MOST_REASONS] + more
