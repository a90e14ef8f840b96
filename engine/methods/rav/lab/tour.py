"""RAV's tour, captions and terms."""

from typing import Any

from cutaway.engine.lab import Caption, Control, Example, Result, Step, Tour, load
from cutaway.engine.methods.rav.lab import figures
from cutaway.engine.text import verbatim

_RIVALS = {
    "start": "the graph clustering that training starts from",
    "spectral": "spectral clustering",
    "kmeans": "k-means on the joined views",
    "best_view": "k-means on the best single view",
}
_MAPS = (
    "Each dot is one row, coloured by its cluster. The small maps place it by what one view's network learnt, and the "
    "large one by all of them. Near dots are alike."
)


def _finding(result: Result) -> str:
    metrics, table = result.metrics, result.tables["comparison"]
    if result.details.get("no_structure"):
        return (
            "**No shared groups were found.** The views agree no more than shuffled rows would "
            f"(p = {metrics['structure_p']:.2f})."
        )
    score, name = ("acc", "an accuracy") if "acc" in table else ("modularity", "a modularity")
    means = table.groupby("method")[score].mean()
    rival = str(means[list(_RIVALS)].idxmax())
    title = "graph clustering with no training" if rival == "start" and _is_random(result) else _RIVALS[rival]
    verb = "**does better**, with" if means[rival] > means["rav"] + 0.002 else "has"
    return (
        f"RAV puts {metrics['rows']:,} rows into {metrics['clusters']} clusters, with {name} of "
        f"**{means['rav']:.3f}**. The strongest baseline, {title}, {verb} {means[rival]:.3f}."
    )


def _is_random(result: Result) -> bool:
    usual = "random" if result.settings["preset"] == "paper" else "spectral"
    return (result.settings["start"] or usual) == "random"


def _reading(result: Result) -> str:
    return _MAPS + " Each picture is its cluster's most typical row, over the cluster's number." * (
        "typical_images" in result.arrays
    )


def _laid_out(**view: Any) -> dict[str, Any]:
    return {"layout": load("rav-map"), **view}


def _steadiest(result: Result) -> int:
    return int(result.tables["clusters"].nlargest(1, "stability")["cluster"].iloc[0])


def _problem(result: Result) -> str:
    views = ", ".join(map(verbatim, result.details["views"]))
    return (
        f"Here are {result.metrics['rows']:,} handwritten digits, whose labels only score the result. "
        "Each is described in "
        f"{result.metrics['views']} views: {views}, all computed from its picture. Taken alone, a view is a rough "
        "guide: k-means on the best one puts "
        f"**{result.metrics['acc_best_view']:.0%}** of the digits with their own kind."
    )


def _one_cluster(result: Result) -> str:
    cluster = _steadiest(result)
    about = result.tables["clusters"].set_index("cluster").loc[cluster]
    summary = result.tables["descriptions"].set_index("cluster")["summary"][cluster].iloc[0]
    return (
        f"RAV trains a small network for each view, until all of them put the same rows together. These "
        f"{about['rows']:.0f} rows are cluster {cluster}, lit in every map. Its stability is "
        f"**{about['stability']:.2f}** out of 1. What sets it apart most: {verbatim(summary)}."
    )


def _disputed(result: Result) -> tuple[int, ...]:
    table = result.tables["assignments"]
    return tuple(table.index[table["dissenting_views"] >= 2])


def _weights(result: Result) -> str:
    weights = result.tables["views"].set_index("view")["weight_neighbours"]
    return (
        "A view that agrees with no other should count for less. Ours are weighed by the nearest neighbours that they "
        f"share, from {weights.max():.0%} for {verbatim(weights.idxmax())} down to {weights.min():.0%} for "
        f"{verbatim(weights.idxmin())}. The paper's weights compare only the overall shapes of the views, so they "
        "cannot notice a view whose rows were shuffled."
    )


def _without_the_start(result: Result) -> str:
    metrics = result.metrics
    return (
        "That accuracy comes from the start, which is our addition: a clustering of the graph of nearest "
        "neighbours. From a random start, as in the paper, the same networks reach "
        f"**{metrics['acc_random_start']:.3f}**, and plain k-means has {metrics['acc_kmeans']:.3f}."
    )


_BARS = "Each bar is one method on the same views. Labels were used only to score, and the bars are means over seeds."

TOUR = Tour(
    steps=(
        Step("Several views, and no labels", "rav-digits", _problem, lambda _: _laid_out()),
        Step("Follow one cluster", "rav-digits", _one_cluster, lambda run: _laid_out(cluster=_steadiest(run))),
        Step(
            "Where the views disagree",
            "rav-digits",
            lambda run: (
                f"For these **{len(_disputed(run)):,}** rows, two or more views would choose another cluster. A row's "
                "cluster comes from a vote of its views together with the clusters of its nearest neighbours. The "
                "download gives each row's confidence, so that you can check such rows yourself."
            ),
            lambda run: _laid_out(selected=_disputed(run)),
        ),
        Step(
            "How much each view counts",
            "rav-digits",
            _weights,
            figure=figures.weight_bars,
            reading="Each pair of bars is one view's share of the weight: ours in blue, and the paper's in grey.",
        ),
        Step("The result", "rav-digits", _finding, figure=figures.score_bars, reading=_BARS),
        Step("Where it fails", "rav-digits", _without_the_start, {"lit": ["random_start"]}, figures.score_bars, _BARS),
    ),
    invitation="Upload a table of your own, and read what sets each group apart.",
    captions={
        "rav.cluster": Caption(_finding, _reading),
        "rav.map": Caption(lambda run: f"The maps hold {run.metrics['rows']:,} rows, laid out by UMAP.", _MAPS),
    },
    terms={
        "accuracy": "The share of rows in the right cluster, after clusters are matched one to one with the labels.",
        "ARI": "Adjusted Rand index: how often clusters and labels agree on a pair of rows. 0 is chance, 1 is perfect.",
        "modularity": "The share of links between near neighbours that stay inside a cluster, less what chance gives. "
        "It needs no labels, and higher is better.",
        "NMI": "Normalised mutual information between clusters and labels, from 0 (none) to 1.",
        "purity": "The share of rows that have their cluster's most common label.",
        "spectral clustering": "Linking each row to its nearest neighbours, and cutting where links are few.",
        "stability": "How well a cluster comes back when a fifth of the rows is left out: its mean overlap with the "
        "closest new cluster. Under 0.6, do not rely on it.",
        "start": "The clusters that RAV's networks are first taught, which come from the graph of nearest neighbours.",
        "view": "One description of the samples, such as a table of measurements, a column of text or their pictures.",
    },
    examples=(
        Example(
            "Handwritten digits",
            "rav-digits",
            [Control("Cluster", "cluster", {"All": None} | {str(cluster): cluster for cluster in range(10)})],
        ),
        Example(
            "Breast tumours, where a simpler method wins",
            "rav-tumours",
            [Control("Cluster", "cluster", {"All": None, "0": 0, "1": 1})],
        ),
    ),
)
