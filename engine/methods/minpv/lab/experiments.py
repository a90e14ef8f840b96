"""`minpv.ratio`, `minpv.information` and `minpv.compare`, each beside a classifier and two fitted Gaussians."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import listing
from cutaway.engine.lab import Output
from cutaway.engine.methods.minpv import MinPV, Paths
from cutaway.engine.methods.minpv.lab.data import Task, information_task, ratio_task
from cutaway.engine.methods.minpv.lab.intervals import divergence_interval
from cutaway.engine.methods.minpv.lab.settings import (
    CompareSettings,
    DataSettings,
    InformationSettings,
    RatioSettings,
    TrainingSettings,
)
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_MOST_CHECKED_ROWS = 5000  # of the denominator, in each fold
_MOST_COMPARED_ROWS = 300
_LEAST_OVERLAP = 0.005
_MOST_SCORED_ROWS = 2000
_POINTS = 1200
_FIT_FRAMES = 16


def ratio(settings: RatioSettings, progress: Progress) -> Output:
    progress.stage("Reading the samples")
    return _estimate(ratio_task(settings), settings, "kl", progress)


def information(settings: InformationSettings, progress: Progress) -> Output:
    progress.stage("Reading the samples")
    task = information_task(settings)
    output = _estimate(task, settings, "mi", progress)
    if task.problem.x1.shape[1] == 2:
        from sklearn.feature_selection import mutual_info_regression

        x, y = np.random.default_rng(settings.seed).permutation(task.problem.x1)[:100_000].T
        output.metrics["mi_neighbours"] = mutual_info_regression(x[:, None], y, random_state=settings.seed)[0]
    return output


def _estimate(task: Task, settings: DataSettings, total: str, progress: Progress) -> Output:
    """`total` names the mean log-ratio: kl, or mi."""
    progress.stage("Learning the path")
    problem, estimator = task.problem, _estimator(settings).fit_problem(task.problem, progress)

    on_x1 = {"minpv": estimator.log_ratios_} | {name: np.empty(len(problem.x1)) for name in ("classifier", "gaussians")}
    on_x0: dict[str, list[np.ndarray]] = {name: [] for name in on_x1}
    for number in range(settings.folds):
        fold = problem.fold(number, settings.folds, settings.seed)
        x0, x1 = fold.test[0][:_MOST_CHECKED_ROWS], fold.test[1]
        on_x0["minpv"].append(estimator.time_scores_[number](x0, progress))
        stage = f"Training the classifier, fold {number + 1} of {settings.folds}"
        classifier = estimator.fold_classifier(fold, progress, stage)
        for name, log_ratio in (("classifier", classifier), ("gaussians", _fit_gaussians(*fold.train))):
            on_x1[name][fold.held] = log_ratio(x1)
            on_x0[name].append(log_ratio(x0))

    compared = x1[:_MOST_COMPARED_ROWS]  # the last fold's rows, to see how far the folds' networks differ
    by_fold, scored = {"minpv": [score(compared, progress) for score in estimator.time_scores_]}, {}
    for name in on_x1:
        held_out = on_x1[name], np.concatenate(on_x0[name])
        interval = divergence_interval(*held_out, problem.groups1, by_fold.get(name, ()))
        scored[name] = interval.as_metrics("kl") | _scores(*held_out, task.truth)
    table = pd.DataFrame(scored).T.rename(columns=lambda name: name.replace("kl", total))
    output = _paths_output(task, estimator.paths_, settings.seed)
    metrics = table.loc["minpv"].to_dict()
    for name in table.index[1:]:
        metrics |= {
            f"{score}_{name}": table.loc[name, score] for score in (total, "log_loss", "rmse") if score in table
        }
    if task.truth is not None:
        metrics[f"{total}_true"] = task.truth.mean()
    output.metrics = metrics | output.metrics
    comparison = table.rename_axis("method").reset_index()
    output.tables = {"ratios": _per_row(task, on_x1), "comparison": comparison, **output.tables}
    output.files, output.artifact = {"minpv.safetensors": estimator.save}, "minpv"
    output.details["total"] = total
    output.warnings += _warnings(table, total)
    output.provenance = {"device": str(choose_device(settings.device))}
    return output


def _estimator(settings: TrainingSettings) -> MinPV:
    return MinPV(**{name: getattr(settings, name) for name in TrainingSettings.model_fields})


def _per_row(task: Task, estimates: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row that was left out keeps its place, with no value."""
    columns = {"log_ratio" if name == "minpv" else name: values for name, values in estimates.items()}
    table = pd.DataFrame(columns | ({} if task.truth is None else {"truth": task.truth}))
    table = table.set_axis(np.flatnonzero(task.complete)).reindex(range(len(task.complete)))
    return task.table.carry(table, same=(), reserved=["truth"]) if task.table.source else table


def _warnings(table: pd.DataFrame, total: str) -> list[str]:
    loss, warnings = table["log_loss"], []
    if loss["minpv"] > np.log(2):
        warnings.append(
            "On held-out rows these ratios do no better than a ratio of 1. "
            "The sets may be the same, or too small for this many columns."
        )
    elif loss["minpv"] > 1.1 * loss["classifier"] + 0.005:
        warnings.append("The classifier's ratios have the lower log loss here, so prefer them, or train for longer.")
    if loss.min() < _LEAST_OVERLAP:
        warnings.append(f"The sets barely overlap, so {total.upper()} rests on extrapolation. Take it as rough.")
    return warnings


def compare(settings: CompareSettings, progress: Progress) -> Output:
    """Each seed draws its own example, or its own split of the user's rows, and scores one held-out fold."""
    rows, output = [], None
    for repeat in range(settings.repeats):
        own = settings.model_copy(update={"seed": (settings.seed + repeat) % 2**32})
        progress.stage("Learning the path")
        task, estimator = ratio_task(own), _estimator(own)
        paths, fold = estimator.learn_paths(task.problem), task.problem.fold(0, own.folds, own.seed)
        output = output or _paths_output(task, paths, own.seed)
        test = [x[:_MOST_SCORED_ROWS] for x in reversed(fold.test)]
        truth = None if task.truth is None else task.truth[fold.held[:_MOST_SCORED_ROWS]]
        estimates, stage = {}, f"Seed {repeat + 1} of {settings.repeats}"
        for name in paths.by_name():
            score = estimator.fold_score(fold, paths, name, progress, f"{stage}: the {name} path")
            estimates[name] = [score(x, progress) for x in test]
        classifier = estimator.fold_classifier(fold, progress, f"{stage}: the classifier")
        estimates |= {
            "classifier": list(map(classifier, test)),
            "gaussians": list(map(_fit_gaussians(*fold.train), test)),
        }
        variances, known = paths.variances(), {} if truth is None else {"kl_true": truth.mean()}
        rows += [
            {"method": name, "seed": own.seed, "variance": variances.get(name), **_scores(on_x1, on_x0, truth), **known}
            for name, (on_x1, on_x0) in estimates.items()
        ]
    assert output is not None
    table = pd.DataFrame(rows)
    output.tables = {"comparison": table, **output.tables}
    output.metrics = _metrics(table) | output.metrics
    if "rmse" not in table:
        output.warnings.append("The true ratio is unknown, so the RMSE is left out and paths are judged by log loss.")
    output.provenance = {"device": str(choose_device(settings.device))}
    return output


def _metrics(table: pd.DataFrame) -> dict[str, float]:
    """Means over the seeds: the learned path's under plain names, and the others' with their name after."""
    if "kl_true" in table:  # the paper's measure
        table = table.assign(kl_error=(table["kl"] - table["kl_true"]) ** 2)
    scores = [name for name in ("kl", "rmse", "kl_error", "log_loss") if name in table]
    means = table.groupby("method", sort=False)[scores].mean()
    metrics = means.loc["learned"].to_dict()
    metrics |= {f"{score}_{name}": means.loc[name, score] for score in means for name in means.index[1:]}
    if "rmse" in table:
        metrics["kl_true"] = table["kl_true"].mean()
        for score, name in {"rmse": "learned_over_trigonometric", "kl_error": "kl_error_change"}.items():
            errors = table.pivot(index="seed", columns="method", values=score)
            if len(errors) > 1:
                metrics |= mean_interval(errors["learned"] - errors["trigonometric"]).as_metrics(name)
    return metrics


def _fit_gaussians(x0: np.ndarray, x1: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The ratio of two fitted Gaussians, which nothing beats when the sets are Gaussian."""

    def log_density(sample: np.ndarray, x: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
        values = values.clip(1e-4)
        return -(np.square((x - sample.mean(0)) @ vectors) @ (1 / values) + np.log(values).sum()) / 2

    return lambda x: log_density(x1, x) - log_density(x0, x)


def _scores(on_numerator: np.ndarray, on_denominator: np.ndarray, truth: np.ndarray | None) -> dict[str, float]:
    """From held-out rows. `log_loss` needs no truth: the true ratio has the least, and a ratio of 1 has log 2."""
    loss = (np.logaddexp(0, -on_numerator).mean() + np.logaddexp(0, on_denominator).mean()) / 2
    found = {"kl": float(on_numerator.mean()), "log_loss": float(loss)}
    return found if truth is None else found | {"rmse": float(np.sqrt(np.square(on_numerator - truth).mean()))}


def _paths_output(task: Task, paths: Paths, seed: int) -> Output:
    """What a run keeps so that its page can draw the paths and the bridge with no network."""
    variances, random = paths.variances(), np.random.default_rng([seed, 5])
    x0, x1 = task.problem.scaling(task.problem.x0), task.problem.scaling(task.problem.x1)
    axes = _most_different(x0, x1)
    kept = [name for name, row in zip(task.columns, task.problem.scaling.matrix, strict=True) if row.any()]
    repeated = [name for name in task.columns if name not in kept]
    ends = [np.pad(x[random.integers(len(x), size=_POINTS)][:, axes], ((0, 0), (0, 2 - len(axes)))) for x in (x0, x1)]
    steps = np.unique(np.geomspace(1, len(paths.history), _FIT_FRAMES).round().astype(int) - 1)
    details: dict[str, Any] = {"bridge": asdict(paths.bridge), "constraint": paths.history[-1].constraint}
    return Output(
        metrics={f"variance_{name}": value for name, value in variances.items()},
        tables={"paths": pd.DataFrame(variances.items(), columns=["path", "variance"])},
        arrays={
            "bridge_draws": np.stack([*ends, random.normal(size=(_POINTS, 2))]).astype(np.float32),
            "fit_steps": steps,
            "fit_parameters": np.stack([paths.history[step].parameters for step in steps]),
        },
        details=details | {"columns": task.columns, "axes": [kept[axis] for axis in axes]},
        warnings=[
            *task.notes,
            *[f"Left out, since other columns determine them: {listing(repeated)}."] * bool(repeated),
        ],
    )


def _most_different(x0: np.ndarray, x1: np.ndarray) -> list[int]:
    """The two columns in which the sets' means and covariances differ most."""
    if x0.shape[1] <= 2:
        return list(range(x0.shape[1]))
    gaps = np.square(np.cov(x1.T) - np.cov(x0.T))
    alone = np.square(x1.mean(0) - x0.mean(0)) + gaps.diagonal() / 2
    together = np.triu(alone + alone[:, None] + gaps, 1)
    return [int(axis) for axis in np.unravel_index(together.argmax(), together.shape)]
