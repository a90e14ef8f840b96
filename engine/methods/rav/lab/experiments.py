"""`rav.cluster` and `rav.map`."""

from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.lab import Output, load
from cutaway.engine.methods.rav.lab.estimator import RAV, numeric_views
from cutaway.engine.methods.rav.lab.groundwork import Groundwork, lay_groundwork
from cutaway.engine.methods.rav.lab.pictures import Film
from cutaway.engine.methods.rav.lab.scoring import compare, scores
from cutaway.engine.methods.rav.lab.settings import READING_SETTINGS, ClusterSettings, MapSettings, TrainingSettings
from cutaway.engine.methods.rav.preparation import MOST_COLUMNS
from cutaway.engine.methods.rav.reading import read_views
from cutaway.engine.methods.rav.recipes import RECIPES
from cutaway.engine.methods.rav.views import Views
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.projection import umap
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval


def cluster(settings: ClusterSettings, progress: Progress) -> Output:
    progress.stage("Reading the views")
    read = read_views(settings.data, **{name: getattr(settings, name) for name in READING_SETTINGS})
    views = _corrupted(numeric_views(read.views, settings.model, settings.device, progress), settings)
    ground = lay_groundwork(views, settings, progress)
    estimator = _estimator(settings)
    film = Film(estimator, ground)
    estimator._train(ground, progress, "Training", film)

    tables = [_compare_all(estimator, ground, read, settings, progress)]
    for number in range(1, settings.repeats):
        again = settings.model_copy(update={"seed": (settings.seed + number) % 2**32, "clusters": ground.clusters})
        other = lay_groundwork(views, again, progress)
        fitted = _estimator(again)._train(other, progress, f"Training with seed {again.seed}")
        tables.append(_compare_all(fitted, other, read, again, progress))
    by_seed = pd.concat(tables, ignore_index=True)

    assignments = _assignments(estimator, ground, read)
    output = Output(
        metrics=_metrics(by_seed) | {"rows": read.rows, "views": len(views), "clusters": ground.clusters},
        tables={"assignments": assignments, "comparison": by_seed, **film.weight_tables()},
        arrays=film.arrays() | {"losses": estimator.losses_},
        files={"rav.safetensors": estimator.save},
        artifact="rav",
        details={"views": ground.names},
        warnings=read.notes + _cautions(read, ground, assignments, settings),
        provenance={"device": str(choose_device(settings.device))},
    )
    output.metrics["disagreement"] = (assignments["dissenting_views"] > 0).mean()
    if "acc" in output.metrics and read.labels is not None and settings.repeats == 1:
        known = read.labels != ""  # the plain metrics describe the table that the user gets, not the sample
        output.metrics |= scores(read.labels[known], estimator.labels_[known])
    if ground.modularities:
        output.tables["cluster_counts"] = pd.DataFrame(ground.modularities.items(), columns=["clusters", "modularity"])
    return output


def umap_layout(settings: MapSettings, progress: Progress) -> Output:
    source = load(settings.run or "", "rav.cluster")
    codes, maps = source.arrays["codes"], []
    for done, panel in enumerate(codes):
        progress.stage("Laying out with UMAP (its first use compiles for a minute or two)", done, len(codes))
        maps.append(umap(panel, settings.seed))
    arrays = {"sample": source.arrays["sample"], "clusters": source.arrays["map_clusters"][-1]}
    return Output({"rows": codes.shape[1]}, arrays=arrays | {"maps": np.stack(maps)}, details=source.details)


def _estimator(settings: TrainingSettings, **changes: Any) -> RAV:
    return RAV(**{name: getattr(settings, name) for name in TrainingSettings.model_fields} | changes)


def _corrupted(views: dict[str, Any], settings: ClusterSettings) -> dict[str, Any]:
    if settings.corrupt is None:
        return views
    if settings.corrupt not in views:
        raise CutawayError(f"There is no view {settings.corrupt!r} to corrupt. {suggest(settings.corrupt, views)}")
    view, random = views[settings.corrupt], np.random.default_rng(settings.seed)
    order = np.arange(view.shape[0])
    chosen = random.permutation(order)[: round(settings.corruption * len(order))]
    order[np.sort(chosen)] = chosen
    return views | {settings.corrupt: view[order]}


def _compare_all(
    estimator: RAV, ground: Groundwork, read: Views, settings: ClusterSettings, progress: Progress
) -> pd.DataFrame:
    unaided = estimator
    if (settings.start or RECIPES[settings.preset].start) != "random":
        unaided = _estimator(settings, start="random")._train(ground, progress, "Training from a random start")
    progress.stage("Running the baselines")
    own = {
        "rav": estimator.labels_[ground.sample],
        "start": ground.start,
        "random_start": unaided.labels_[ground.sample],
    }
    labels = None if read.labels is None else read.labels[ground.sample]
    return compare(ground, own, labels, settings.seed).assign(seed=settings.seed)


def _metrics(by_seed: pd.DataFrame) -> dict[str, float]:
    """Means over the seeds: RAV's under plain names, and the others' with the method's name after."""
    means = by_seed.drop(columns="seed").groupby("method", sort=False).mean()
    metrics = means.loc["rav"].to_dict()
    metrics |= {
        f"{score}_{method}": means.loc[method, score]
        for score in ("acc", "nmi", "modularity")
        if score in means
        for method in means.index[1:]
    }
    if "acc" in by_seed and by_seed["seed"].nunique() > 1:
        accuracy = by_seed.pivot(index="seed", columns="method", values="acc")
        metrics |= mean_interval(accuracy["random_start"] - accuracy["kmeans"]).as_metrics("random_start_over_kmeans")
        metrics |= {
            f"{score}_sd": by_seed[score][by_seed["method"] == "rav"].std() for score in ("acc", "nmi", "ari", "purity")
        }
    return metrics


def _assignments(estimator: RAV, ground: Groundwork, read: Views) -> pd.DataFrame:
    _, q, vote = estimator._describe(ground.inputs)
    opinions = pd.DataFrame(q.argmax(2).T, columns=[f"cluster in {name}" for name in ground.names], dtype="Int16")
    opinions = opinions.where(np.stack([view.any(1) for view in ground.inputs], 1))
    table = pd.DataFrame({"cluster": estimator.labels_, "confidence": vote.max(1)})
    table["dissenting_views"] = opinions.ne(table["cluster"], axis=0).sum(axis=1).astype(int)
    if read.labels is not None:
        table["label"] = pd.array(read.labels, "str")
    if read.ids is not None:
        table.insert(0, "id" if read.ids.name in table else read.ids.name, read.ids.reset_index(drop=True))
    return table.join(opinions)


def _cautions(read: Views, ground: Groundwork, assignments: pd.DataFrame, settings: ClusterSettings) -> list[str]:
    cautions = []
    for view in read.summary().itertuples():
        if view.missing:
            cautions.append(f"View {view.view}: {counted(view.missing, 'missing value')} took the column's mean.")
        if view.constant:
            cautions.append(f"View {view.view}: {counted(view.constant, 'constant column')} left out.")
        if view.columns - view.constant > MOST_COLUMNS:
            cautions.append(f"View {view.view}: only its {MOST_COLUMNS:,} fullest columns were used.")
    if ground.modularities:
        cautions.append(f"{ground.clusters} clusters were suggested: the fewest within 1% of the highest modularity.")
    if len(ground.sample) < read.rows:
        cautions.append(
            f"The start, the comparison and the pictures use a random {len(ground.sample):,} of the {read.rows:,} rows."
        )
    if blind := int(assignments.filter(like="cluster in ").isna().all(axis=1).sum()):
        cautions.append(f"Missing from every view, and so placed arbitrarily: {counted(blind, 'row')}.")
    if (used := assignments["cluster"].nunique()) < ground.clusters:
        cautions.append(f"Only {used} of the {ground.clusters} clusters hold any rows. Try fewer.")
    if settings.corrupt:
        cautions.append(f"As a test, {settings.corruption:.0%} of the rows of view {settings.corrupt} were shuffled.")
    if read.labels is None or not (read.labels != "").any():
        cautions.append("There are no labels, so ACC, NMI, ARI and purity are left out.")
    return cautions
