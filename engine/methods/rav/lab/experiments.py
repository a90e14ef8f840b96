"""`rav.cluster` and `rav.map`. Labels only score a result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from cutaway.engine.errors import CutawayError, counted, suggest
from cutaway.engine.lab import Output, load
from cutaway.engine.methods.rav import RAV, PreparedViews, Views, describe_clusters, read_views
from cutaway.engine.methods.rav.lab.settings import READING_SETTINGS, ClusterSettings, MapSettings, TrainingSettings
from cutaway.engine.models.devices import choose_device
from cutaway.engine.models.projection import pca, umap
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval

_FRAMES = 6
_CODE_COMPONENTS = 10
_RELATION_ROWS = 80
_WEIGHT_ROWS = 1000
_TYPICAL = 6
_ABLATIONS: dict[str, dict[str, Any]] = {"weights": {"weighting": "even"}, "alignment": {"alignment": False}}


def cluster(settings: ClusterSettings, progress: Progress) -> Output:
    progress.stage("Reading the views")
    read = read_views(settings.data, **{name: getattr(settings, name) for name in READING_SETTINGS})
    estimator = _estimator(settings)
    views = _corrupted(estimator.matrices(read, progress), settings)
    prepared = replace(estimator.prepare(views, progress), layout=read.layout)
    snapshots = _Snapshots(estimator, prepared)
    estimator.fit_prepared(prepared, progress, "Training", snapshots)

    tables = [_compare_all(estimator, prepared, read, settings, progress)]
    for number in range(1, settings.repeats):
        again = settings.model_copy(update={"seed": (settings.seed + number) % 2**32, "clusters": prepared.clusters})
        other = _estimator(again).prepare(views, progress)
        fitted = _estimator(again).fit_prepared(other, progress, f"Training with seed {again.seed}")
        tables.append(_compare_all(fitted, other, read, again, progress))
    by_seed = pd.concat(tables, ignore_index=True)

    assignments = _assignments(estimator, prepared, read)
    output = Output(
        metrics=_metrics(by_seed) | {"rows": read.rows, "views": len(views), "clusters": prepared.clusters},
        tables={"assignments": _carried(assignments, read), "comparison": by_seed, **snapshots.weight_tables()},
        arrays=snapshots.arrays() | {"losses": estimator.losses_},
        files={"rav.safetensors": estimator.save},
        artifact="rav",
        details={"views": prepared.names, "no_structure": prepared.structure_p >= prepared.LEVEL},
        warnings=read.notes + _warnings(read, prepared, assignments, settings),
        provenance={"device": str(choose_device(settings.device))},
        reusable=not read.names_files,
    )
    output.tables["clusters"], pictures = _clusters(assignments, prepared, read, progress)
    output.arrays |= pictures
    if settings.search_weights:
        output.tables["weight_search"] = estimator.weight_search_
    output.tables["descriptions"] = describe_clusters(read, estimator.labels_)
    output.metrics["structure_p"] = prepared.structure_p
    output.metrics["disagreement"] = (assignments["dissenting_views"] > 0).mean()
    if "acc" in output.metrics and read.labels is not None and settings.repeats == 1:
        known = read.labels != ""  # the plain metrics describe the table that the user gets, not the sample
        output.metrics |= scores(read.labels[known], estimator.labels_[known])
    if prepared.modularities:
        output.tables["cluster_counts"] = pd.DataFrame(
            prepared.modularities.items(), columns=["clusters", "modularity"]
        )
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
    estimator: RAV, prepared: PreparedViews, read: Views, settings: ClusterSettings, progress: Progress
) -> pd.DataFrame:
    from_random = estimator
    if estimator.recipe_.start != "random":
        from_random = _estimator(settings, start="random").fit_prepared(
            prepared, progress, "Training from a random start"
        )
    ablated = {}
    if settings.ablation:
        plain = _estimator(settings, **_ABLATIONS[settings.ablation])
        ablated["ablated"] = plain.fit_prepared(prepared, progress, "Training the ablation").labels_[prepared.sample]
    progress.stage("Running the baselines")
    own = {
        "rav": estimator.labels_[prepared.sample],
        "start": prepared.start,
        "random_start": from_random.labels_[prepared.sample],
    }
    labels = None if read.labels is None else read.labels[prepared.sample]
    return _compare(prepared, own | ablated, labels).assign(seed=settings.seed)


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
        for rival in accuracy.columns.intersection(["start", "ablated"]):
            metrics |= mean_interval(accuracy["rav"] - accuracy[rival]).as_metrics(f"over_{rival}")
        metrics |= {
            f"{score}_sd": by_seed[score][by_seed["method"] == "rav"].std() for score in ("acc", "nmi", "ari", "purity")
        }
    return metrics


def _assignments(estimator: RAV, prepared: PreparedViews, read: Views) -> pd.DataFrame:
    _, q, vote = estimator.encode(prepared.inputs)
    by_view = pd.DataFrame(q.argmax(2).T, columns=[f"cluster in {name}" for name in prepared.names], dtype="Int16")
    by_view = by_view.where(np.stack([view.any(1) for view in prepared.inputs], 1))
    table = pd.DataFrame({"cluster": estimator.labels_, "confidence": vote.max(1)})
    table["typicality"] = prepared.typicality(estimator.labels_).astype(np.float32)
    table["dissenting_views"] = by_view.ne(table["cluster"], axis=0).sum(axis=1).astype(int)
    if read.labels is not None:
        table["label"] = pd.array(read.labels, "str")
    return table.join(by_view)


def _clusters(
    assignments: pd.DataFrame, prepared: PreparedViews, read: Views, progress: Progress
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """A row for each cluster that holds any, and the pictures of their most typical rows, one cluster after another."""
    progress.stage("Clustering again with rows left out")
    stability = prepared.stability(assignments["cluster"].to_numpy()[prepared.sample])
    typical = assignments.sort_values("typicality", ascending=False).groupby("cluster").head(_TYPICAL)
    typical = typical.sort_values("cluster", kind="stable")
    table = assignments.groupby("cluster").size().rename("rows").reset_index()
    table["stability"] = stability[table["cluster"]]
    rows = typical.index.to_numpy(np.int32)
    pictures = read.thumbnails(rows)
    return table, {"typical_rows": rows} | ({} if pictures is None else {"typical_images": pictures})


def _carried(assignments: pd.DataFrame, read: Views) -> pd.DataFrame:
    same = ["label"] * (read.label_column == "label")
    return read.table.carry(assignments, same=same, reserved=["label"]) if read.table else assignments


def _warnings(read: Views, prepared: PreparedViews, assignments: pd.DataFrame, settings: ClusterSettings) -> list[str]:
    warnings = []
    for view in read.summary().itertuples():
        if view.missing and view.kind != "images":
            warnings.append(f"View {view.view}: {counted(view.missing, 'missing value')} took the column's mean.")
        if view.constant:
            warnings.append(f"View {view.view}: {counted(view.constant, 'constant column')} left out.")
        if view.columns - view.constant > prepared.MOST_COLUMNS:
            warnings.append(f"View {view.view}: only its {prepared.MOST_COLUMNS:,} fullest columns were used.")
    if prepared.structure_p >= prepared.LEVEL:
        warnings.append(
            f"The views agree no more than shuffled rows would (p = {prepared.structure_p:.2f}), so they share no "
            f"groups to find. The split into {prepared.clusters} is arbitrary, or rests on one view alone."
        )
    if prepared.modularities:
        warnings.append(f"{prepared.clusters} clusters were suggested: the fewest within 1% of the highest modularity.")
    if len(prepared.sample) < read.rows:
        warnings.append(
            "The start, the comparison and the pictures use a random "
            f"{len(prepared.sample):,} of the {read.rows:,} rows."
        )
    if blind := int(assignments.filter(like="cluster in ").isna().all(axis=1).sum()):
        warnings.append(f"Missing from every view, and so placed arbitrarily: {counted(blind, 'row')}.")
    if (used := assignments["cluster"].nunique()) < prepared.clusters:
        warnings.append(f"Only {used} of the {prepared.clusters} clusters hold any rows. Try fewer.")
    if settings.corrupt:
        warnings.append(f"As a test, {settings.corruption:.0%} of the rows of view {settings.corrupt} were shuffled.")
    if read.labels is None or not (read.labels != "").any():
        warnings.append("There are no labels, so ACC, NMI, ARI and purity are left out.")
    return warnings


def scores(labels: np.ndarray, clusters: np.ndarray) -> dict[str, float]:
    """ACC after the best one-to-one matching, NMI (arithmetic mean), ARI and purity."""
    labels = pd.factorize(labels, sort=True)[0]  # once, or each score would sort the texts again
    counts = contingency_matrix(clusters, labels)
    return {
        "acc": counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels),
        "nmi": normalized_mutual_info_score(labels, clusters),
        "ari": adjusted_rand_score(labels, clusters),
        "purity": counts.max(1).sum() / len(labels),
    }


def _compare(prepared: PreparedViews, own: dict[str, np.ndarray], labels: np.ndarray | None) -> pd.DataFrame:
    """A row per method, all on the sample. The best single view is picked by its score, which flatters it."""
    known = np.zeros(len(prepared.sample), bool) if labels is None else labels != ""

    def row(clusters: np.ndarray) -> dict[str, float]:
        by_label = scores(labels[known], clusters[known]) if labels is not None and known.any() else {}
        return {**by_label, "modularity": prepared.modularity(clusters)}

    found = own | {"kmeans": prepared.kmeans(), "spectral": prepared.spectral()}
    singles = [row(prepared.kmeans(view)) for view in range(len(prepared.names))]
    rows = {name: row(clusters) for name, clusters in found.items()}
    rows["best_view"] = max(singles, key=lambda single: single.get("acc", single["modularity"]))
    return pd.DataFrame(rows).T.rename_axis("method").reset_index()


class _Snapshots:
    """Pass it as `after_epoch`. It keeps a few frames of the sample's codes, as 2-D maps, and its clusters."""

    def __init__(self, estimator: RAV, prepared: PreparedViews) -> None:
        self._estimator, self._prepared = estimator, prepared
        self._inputs = [view[prepared.sample] for view in prepared.inputs]
        self._frames: list[tuple[int, np.ndarray, np.ndarray]] = []

    def __call__(self, epoch: int, epochs: int) -> None:
        if epoch not in np.ceil(epochs * np.linspace(0, 1, _FRAMES) ** 2).clip(min=1):  # early epochs move most
            return
        codes, _, vote = self._estimator.encode(self._inputs)
        maps = np.stack([pca(panel) for panel in self._panels(codes)])
        maps /= np.maximum(np.abs(maps).max((1, 2), keepdims=True), 1e-12)
        if self._frames:  # a principal axis has no sign, and must not flip between frames
            maps = np.stack(
                [a @ orthogonal_procrustes(a, b)[0] for a, b in zip(maps, self._frames[-1][1], strict=True)]
            )
        self._frames.append((epoch, maps, vote.argmax(1)))

    def arrays(self) -> dict[str, np.ndarray]:
        """Panels are the views, then their consensus."""
        epochs, maps, clusters = map(np.array, zip(*self._frames, strict=True))
        clusters[-1] = self._estimator.labels_[self._prepared.sample]  # the neighbours count once training is over
        codes = self._estimator.encode(self._inputs).codes
        reduced = np.stack([pca(panel, _CODE_COMPONENTS) for panel in self._panels(codes)])
        by_cluster = np.argsort(clusters[-1], kind="stable")
        some = by_cluster[np.linspace(0, len(by_cluster) - 1, min(_RELATION_ROWS, len(by_cluster))).astype(int)]
        return {
            "sample": self._prepared.sample.astype(np.int32),
            "epochs": epochs,
            "maps": maps.astype(np.float16),
            "map_clusters": clusters.astype(np.uint8),
            "codes": (reduced / np.maximum(reduced.std((1, 2), keepdims=True), 1e-12)).astype(np.float16),
            "relations": self._estimator.relations(codes[:, some]).astype(np.float16),
        }

    def weight_tables(self) -> dict[str, pd.DataFrame]:
        """Both weightings, whichever one trained. Each column of weights sums to 1."""
        names, step = np.array(self._prepared.names, object), max(1, len(self._prepared.sample) // _WEIGHT_ROWS)
        codes = self._estimator.encode([view[::step] for view in self._inputs]).codes
        paper = self._estimator.distance_weights(codes)
        weights = {"neighbours": self._prepared.pair_weights(), "paper": (paper + paper.T) * (1 - np.eye(len(names)))}
        v, u = np.triu_indices(len(names), 1)
        pairs = {"view": names[v], "other": names[u], "shared_neighbours": self._prepared.shared[v, u]}
        return {
            "views": pd.DataFrame({"view": names} | {f"weight_{k}": w.sum(1) / w.sum() for k, w in weights.items()}),
            "pairs": pd.DataFrame(pairs | {f"weight_{k}": w[v, u] / w[v, u].sum() for k, w in weights.items()}),
        }

    def _panels(self, codes: np.ndarray) -> list[np.ndarray]:
        return [*codes, np.hstack(list(codes * self._prepared.view_weights[:, None, None]))]
