"""`minpv.ratio` and `minpv.information`."""

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.minpv.lab.baselines import fit_classifier, fit_gaussians
from cutaway.engine.methods.minpv.lab.estimator import MinPV
from cutaway.engine.methods.minpv.lab.pictures import paths_output
from cutaway.engine.methods.minpv.lab.reading import Task, information_task, ratio_task
from cutaway.engine.methods.minpv.lab.routes import Routes
from cutaway.engine.methods.minpv.lab.settings import DataSettings, InformationSettings, RatioSettings, TrainingSettings
from cutaway.engine.methods.minpv.scoring import scores
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import Progress

_MOST_CHECKED_ROWS = 5000  # of the denominator, in each fold
_LEAST_OVERLAP = 0.005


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
    problem, routes, device = task.problem, Routes.plan(task.problem, settings), choose_device(settings.device)
    estimator = MinPV(**{name: getattr(settings, name) for name in TrainingSettings.model_fields})
    estimator._fit(problem, routes, progress)

    on_x1 = {"minpv": estimator.log_ratios_} | {name: np.empty(len(problem.x1)) for name in ("classifier", "gaussians")}
    on_x0: dict[str, list[np.ndarray]] = {name: [] for name in on_x1}
    for number in range(settings.folds):
        fold = problem.fold(number, settings.folds, settings.seed)
        x0, x1 = fold.test[0][:_MOST_CHECKED_ROWS], fold.test[1]
        on_x0["minpv"].append(estimator._in_fold(number, x0, progress))
        stage = f"Training the classifier, fold {number + 1} of {settings.folds}"
        classifier = fit_classifier(fold, settings, device, progress, stage)
        for name, log_ratio in (("classifier", classifier), ("gaussians", fit_gaussians(fold))):
            on_x1[name][fold.held] = log_ratio(x1)
            on_x0[name].append(log_ratio(x0))

    scored = {name: scores(on_x1[name], np.concatenate(on_x0[name]), task.truth) for name in on_x1}
    table = pd.DataFrame(scored).T.rename(columns=lambda name: name.replace("kl", total))
    output = paths_output(task, routes, settings.seed)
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
    output.warnings += _cautions(table, total)
    output.provenance = {"device": str(device)}
    return output


def _per_row(task: Task, estimates: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row that was left out keeps its place, with no value."""
    columns = {"log_ratio" if name == "minpv" else name: values for name, values in estimates.items()}
    table = pd.DataFrame(columns | ({} if task.truth is None else {"truth": task.truth}))
    table = table.set_axis(np.flatnonzero(task.complete)).reindex(range(len(task.complete)))
    if task.ids is not None:
        table.insert(0, "id" if task.ids.name in table else task.ids.name, task.ids)
    return table


def _cautions(table: pd.DataFrame, total: str) -> list[str]:
    loss, cautions = table["log_loss"], []
    if loss["minpv"] > np.log(2):
        cautions.append(
            "On held-out rows these ratios do no better than a ratio of 1. "
            "The sets may be the same, or too small for this many columns."
        )
    elif loss["minpv"] > 1.1 * loss["classifier"] + 0.005:
        cautions.append("The classifier's ratios have the lower log loss here, so prefer them, or train for longer.")
    if loss.min() < _LEAST_OVERLAP:
        cautions.append(f"The sets barely overlap, so {total.upper()} rests on extrapolation. Take it as rough.")
    return cautions
