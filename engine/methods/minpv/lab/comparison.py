"""`minpv.compare`: the same network and the same rows, along every path."""

import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.minpv.lab.baselines import fit_classifier, fit_gaussians
from cutaway.engine.methods.minpv.lab.pictures import paths_output
from cutaway.engine.methods.minpv.lab.reading import ratio_task
from cutaway.engine.methods.minpv.lab.routes import Routes
from cutaway.engine.methods.minpv.lab.settings import CompareSettings
from cutaway.engine.methods.minpv.lab.time_score import fit_time_score, integrate, quadrature
from cutaway.engine.methods.minpv.scoring import scores
from cutaway.engine.models.devices import choose_device
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_MOST_SCORED_ROWS = 2000


def compare(settings: CompareSettings, progress: Progress) -> Output:
    """Each seed draws its own example, or its own split of the user's rows, and scores one held-out fold."""
    device, rows, output = choose_device(settings.device), [], None
    for repeat in range(settings.repeats):
        own = settings.model_copy(update={"seed": (settings.seed + repeat) % 2**32})
        progress.stage("Learning the path")
        task = ratio_task(own)
        routes, fold = Routes.plan(task.problem, own), task.problem.fold(0, own.folds, own.seed)
        output = output or paths_output(task, routes, own.seed)
        test = [x[:_MOST_SCORED_ROWS] for x in reversed(fold.test)]
        truth = None if task.truth is None else task.truth[fold.held[:_MOST_SCORED_ROWS]]
        estimates, stage = {}, f"Seed {repeat + 1} of {settings.repeats}"
        for name, path in routes.paths.items():
            network = fit_time_score(fold, routes.bridge, path, own, device, progress, f"{stage}: the {name} path")
            estimates[name] = [integrate(network, quadrature(routes.bridge, path), x, progress) for x in test]
        classifier = fit_classifier(fold, own, device, progress, f"{stage}: the classifier")
        estimates |= {"classifier": list(map(classifier, test)), "gaussians": list(map(fit_gaussians(fold), test))}
        variances, known = routes.variances(), {} if truth is None else {"kl_true": truth.mean()}
        rows += [
            {"method": name, "seed": own.seed, "variance": variances.get(name), **scores(on_x1, on_x0, truth), **known}
            for name, (on_x1, on_x0) in estimates.items()
        ]
    assert output is not None
    table = pd.DataFrame(rows).drop(columns=["kl_low", "kl_high"])
    output.tables = {"comparison": table, **output.tables}
    output.metrics = _metrics(table) | output.metrics
    if "rmse" not in table:
        output.warnings.append("The true ratio is unknown, so the RMSE is left out and paths are judged by log loss.")
    output.provenance = {"device": str(device)}
    return output


def _metrics(table: pd.DataFrame) -> dict[str, float]:
    """Means over the seeds: the learned path's under plain names, and the others' with their name after."""
    means = table.groupby("method", sort=False)[[name for name in ("kl", "rmse", "log_loss") if name in table]].mean()
    metrics = means.loc["learned"].to_dict()
    metrics |= {f"{score}_{name}": means.loc[name, score] for score in means for name in means.index[1:]}
    if "rmse" in table:
        errors = table.pivot(index="seed", columns="method", values="rmse")
        metrics["kl_true"] = table["kl_true"].mean()
        if len(errors) > 1:
            gaps = errors["learned"] - errors["trigonometric"]
            metrics |= mean_interval(gaps).as_metrics("learned_over_trigonometric")
    return metrics
