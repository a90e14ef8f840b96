"""The scorecard: each claim's data, its runs, and a row with its verdict."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cutaway.engine.errors import CutawayError, counted, listing
from cutaway.engine.lab.core.claims import NOT_TESTED, judge_runs, trials
from cutaway.engine.lab.core.experiment import Method
from cutaway.engine.lab.core.registry import find_experiment, find_method, methods
from cutaway.engine.lab.core.result import Output, Result
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.lab.studies.grid import require_settings
from cutaway.engine.lab.studies.points import Point, made_by, run_points
from cutaway.engine.lab.studies.settings import ScorecardSettings
from cutaway.engine.progress import Progress
from cutaway.engine.references import IN_MEMORY, locate
from cutaway.engine.stats import mean_interval

VERDICTS = ("holds", "does not hold", "unclear", NOT_TESTED, "failed")
_COLUMNS = (
    "method verdict claim published measure measured measured_low measured_high against baseline "
    "difference low high better margin scale seeds seconds problem runs"
)


def score(plan: ScorecardSettings, progress: Progress) -> Output:
    points, notes = plan_points(plan)
    everything = [point for group in points.values() for point in group]
    notes += run_points(everything, plan, progress, lambda: progress.preview(lambda: gather(points)))
    if not any(point.result for point in everything):
        raise CutawayError(f"No claim could be tested. The first: {everything[0].error}")
    output = gather(points)
    output.warnings += notes
    return output


def plan_points(plan: ScorecardSettings) -> tuple[dict[str, list[Point]], list[str]]:
    """The runs behind each chosen claim, and notes on the claims that keep their own model or data."""
    chosen = [find_method(name) for name in dict.fromkeys(plan.methods or methods())]
    for name, changes in plan.changes.items():
        require_settings(find_experiment(find_method(name).claim.experiment), list(changes))
    folder = None if plan.data is None else open_folder(plan.data)
    points, own_model, own_data = {}, [], []
    for method in chosen:
        given: dict[str, Any] = data_for(method, folder) if folder else {}
        own_data += [method.title] * (folder is not None and not given)
        given |= {"model": plan.model} if plan.model and method.claim.any_model else {}
        given |= plan.changes.get(method.name, {})
        own_model += [method.title] * (bool(plan.model) and "model" not in given)
        experiment = find_experiment(method.claim.experiment)
        points[method.name] = [Point(experiment, each) for each in trials(method.claim, given, plan.seeds)]
    kept = {"These need another kind of model or none": own_model, "The folder has no file for these": own_data}
    return points, [f"{why}, so they kept their own: {listing(names, 30)}." for why, names in kept.items() if names]


def gather(points: Mapping[str, Sequence[Point]]) -> Output:
    ended = {name: group for name, group in points.items() if all(point.status != "waiting" for point in group)}
    claims = pd.DataFrame([_row(find_method(name), group) for name, group in ended.items()], columns=_COLUMNS.split())
    results = [(name, point.result) for name, group in ended.items() for point in group if point.result]
    metrics = [(name, result.id, *metric) for name, result in results for metric in result.metrics.items()]
    output = scorecard_output(claims, pd.DataFrame(metrics, columns=["method", "run_id", "metric", "value"]))
    output.details["made"] = made_by(point for group in ended.values() for point in group)
    output.provenance = {"device": ", ".join(sorted({result.provenance.get("device", "") for _, result in results}))}
    return output


def scorecard_output(claims: pd.DataFrame, run_metrics: pd.DataFrame) -> Output:
    counts = Counter(claims["verdict"])
    return Output(
        metrics={"claims": len(claims), **{verdict.replace(" ", "_"): counts[verdict] for verdict in VERDICTS}},
        tables={"claims": claims.fillna({"scale": ""}), "run_metrics": run_metrics},
        details={"runs": " ".join(claims["runs"]).split()},
        warnings=[f"{methods()[row.method].title}: {row.problem}" for row in claims.itertuples() if row.problem],
    )


def _row(method: Method, points: Sequence[Point]) -> dict[str, Any]:
    claim, results = method.claim, [point.result for point in points if point.result]
    errors = [point.error for point in points if point.error]
    row: dict[str, Any] = {
        "method": method.name,
        "verdict": "failed",
        "claim": claim.sentence,
        "published": claim.published,
        "measure": claim.measure,
        "against": claim.against,
        "better": claim.better,
        "margin": claim.margin,
        "seeds": len(results),
        "problem": f"{len(errors)} of {counted(len(points), 'run')} failed. {errors[0]}" if errors else "",
        "runs": " ".join(result.id for result in results),
    }
    if not results:
        return row
    row |= {"scale": _scale(results[0]), "seconds": sum(r.provenance.get("seconds") or 0 for r in results)}
    try:
        judged = judge_runs(claim, results)
    except CutawayError as error:
        return row | {"problem": str(error)}
    row |= mean_interval(result.metrics[claim.metric] for result in results).as_metrics("measured")
    row |= dict(zip(("difference", "low", "high"), judged.difference, strict=True))
    return row | {"verdict": judged.verdict, "baseline": judged.baseline}


def _scale(result: Result) -> str:
    """The model and the data, by their short names."""
    model = result.provenance.get("model") or ""
    is_tiny = model.startswith((IN_MEMORY, "run:"))
    parts = ["a tiny model" if is_tiny else ", ".join(Path(name).name for name in model.split(", "))]
    references = find_experiment(result.experiment).references()
    sources = [result.settings[name] for name, each in references.items() if each.kind == "data"]
    files = [item for source in sources if source for item in (source if isinstance(source, list) else [source])]
    parts.append(listing(map(_file_name, files), 3) or "built-in data")
    return " · ".join(filter(None, parts))


def _file_name(source: str) -> str:
    return locate(source).name if source.startswith("input:") else Path(source).name


def open_folder(name: str) -> Path:
    folder = Path(name).expanduser()
    if not name.strip() or not folder.is_dir():
        raise CutawayError(
            f"There is no folder {name[:200]!r}. The scorecard's data is a folder of files named after the methods."
        )
    if not any(_has_public(method, folder) or _named(method, folder) for method in methods().values()):
        raise CutawayError(
            f"{folder} holds nothing for any claim. Name each file after its method, such as graphshield.csv, "
            "or after its method and setting, such as minpv.numerator.csv."
        )
    return folder


def data_for(method: Method, folder: Path) -> dict[str, str]:
    """The settings that this folder fills: from files named after the method, or else from the public sets."""
    if named := _named(method, folder):
        if several := [paths for paths in named.values() if len(paths) > 1]:
            raise CutawayError(f"Several files could be meant: {listing(p.name for p in several[0])}. Keep one.")
        return {setting: str(paths[0]) for setting, paths in named.items()}
    if not _has_public(method, folder):
        return {}
    return {
        setting: str(folder / files) if isinstance(files, str) else _joined([folder / name for name in files])
        for setting, files in method.claim.public.items()
    }


def _named(method: Method, folder: Path) -> dict[str, list[Path]]:
    references = find_experiment(method.claim.experiment).references()
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        first, _, rest = (path.name if path.is_dir() else path.stem).casefold().partition(".")
        if first == method.name and (setting := rest or "data") in references:
            found.setdefault(setting, []).append(path)
    return found


def _has_public(method: Method, folder: Path) -> bool:
    names = [name for files in method.claim.public.values() for name in ([files] if isinstance(files, str) else files)]
    return bool(names) and all((folder / name).exists() for name in names)


def _joined(files: list[Path]) -> str:
    import pandas as pd

    content = io.BytesIO()
    try:
        parts = [pd.read_csv(file, dtype=str, keep_default_na=False) for file in files]
    except ValueError as error:
        raise CutawayError(f"{listing(files)} are not as published ({error}). Download them again.") from error
    pd.concat(parts).to_parquet(content, index=False)
    return save_input(f"{files[0].parent.name}.parquet", content.getvalue())
