"""A sentence and a table that say how a clustering compares."""

import pandas as pd

from cutaway.engine.lab import Result

METHODS = {
    "rav": "RAV",
    "start": "Its spectral start",
    "random_start": "RAV from a random start",
    "spectral": "Spectral clustering",
    "kmeans": "k-means on the joined views",
    "best_view": "k-means on the best single view",
}
_SCORES = {"acc": "ACC", "nmi": "NMI", "ari": "ARI", "purity": "Purity", "modularity": "Modularity"}


def finding(result: Result) -> str:
    metrics, table = result.metrics, result.tables["comparison"]
    score, name = ("acc", "accuracy") if "acc" in table else ("modularity", "modularity")
    means = table.groupby("method")[score].mean()
    rival = means[["spectral", "kmeans", "best_view"]].idxmax()
    ahead = round(means[rival], 3) > round(means["rav"], 3)
    beside = (
        f"**{METHODS[rival]} does better**, at" if ahead else f"The best simple method, {METHODS[rival].lower()}, has"
    )
    return (
        f"RAV puts {metrics['rows']:,} rows into {metrics['clusters']} clusters with {name} **{means['rav']:.3f}**. "
        f"{beside} {means[rival]:.3f}. All views agree on {1 - metrics['disagreement']:.0%} of the rows."
    )


def comparison(result: Result) -> pd.DataFrame:
    """Each score's mean, and its standard deviation where there are several seeds."""
    by_method = result.tables["comparison"].groupby("method")
    table = pd.DataFrame({"Method": METHODS})
    for score, title in _SCORES.items():
        if score in result.tables["comparison"]:
            spread = by_method[score].std().map(" ± {:.3f}".format, na_action="ignore").fillna("")
            table[title] = by_method[score].mean().map("{:.3f}".format) + spread.astype("str")
    return table
