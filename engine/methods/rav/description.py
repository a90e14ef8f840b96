"""What sets each cluster apart: the columns, categories and words in which it differs most from the other rows."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri
from sklearn.feature_extraction.text import CountVectorizer

from cutaway.engine.errors import InputError
from cutaway.engine.methods.rav.data import read_views
from cutaway.engine.methods.rav.layout import Views

Kind = Literal["number", "category", "word"]
_COLUMNS = ["cluster", "view", "feature", "effect", "summary"]
_MOST_WORDS = 5000


def describe_clusters(views: Views | pd.DataFrame, clusters: Any, most: int = 10) -> pd.DataFrame:
    """Up to `most` rows for each cluster, strongest first. `views` is what `read_views` gave, or one table.

    `effect` is the cluster's mean less that of the other rows, in standard deviations of the whole column.
    A difference that a random split would show in some column is left out. The clusters were found on these same
    columns, so this describes them and is no test.
    """
    read = views if isinstance(views, Views) else read_views(views)
    if len(clusters := np.asarray(clusters)) != read.rows:
        raise InputError(f"There are {len(clusters):,} clusters for {read.rows:,} rows. Give one for each row.")
    labels, codes = np.unique(clusters, return_inverse=True)
    member = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    parted = read.layout.apply(read.views)
    blocks = {name: _features(read, name, view) for name, view in parted.items() if name not in read.layout.images}
    bar = -ndtri(0.025 / max(1, sum(len(names) for _, names, _ in blocks.values())))
    rows = []
    for view, (values, names, kinds) in blocks.items():
        inside, outside, effect, z = _contrast(values, member)
        is_category = np.array([kind == "category" for kind in kinds], bool)
        for place, cluster in enumerate(labels):
            # A category that a cluster lacks says less than the one that it has, and of two it says the same.
            strength = np.where((abs(z[place]) > bar) & ~(is_category & (z[place] < 0)), abs(effect[place]), 0)
            for j in np.argsort(-strength, kind="stable")[: min(most, np.count_nonzero(strength))]:
                summary = _summary(names[j], kinds[j], inside[place, j], outside[place, j])
                rows.append((cluster, view, names[j], effect[place, j], summary))
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"cluster": labels.dtype, "effect": float})
    table = table.sort_values("effect", key=abs, ascending=False, kind="stable").sort_values("cluster", kind="stable")
    return table.groupby("cluster").head(most).reset_index(drop=True)


def _features(read: Views, name: str, view: Any) -> tuple[Any, list[str], list[Kind]]:
    if isinstance(view, pd.Series):
        words = CountVectorizer(binary=True, max_features=_MOST_WORDS)
        if not any(map(words.build_analyzer(), view)):
            return np.empty((len(view), 0)), [], []
        return words.fit_transform(view), list(words.get_feature_names_out()), ["word"] * len(words.vocabulary_)
    encoder, width = read.layout.parts[name][1], view.shape[1]
    if encoder is None:
        names = read.column_names.get(name) or [f"column {number}" for number in range(1, width + 1)]
        return view, names, ["number"] * width
    return view, encoder.features, ["number" if j < len(encoder.numbers) else "category" for j in range(width)]


def _contrast(values: Any, member: sparse.csr_array) -> tuple[np.ndarray, ...]:
    """Each (clusters, columns): the means inside and outside, the effect, and the effect in standard errors."""
    if sparse.issparse(values):
        values, origin = sparse.csr_array(values, dtype=float, copy=True), 0.0
        values.data[~np.isfinite(values.data)] = 0
        counts, sums = member.sum(1)[:, None] * np.ones(values.shape[1]), (member @ values).toarray()
    else:
        known = np.isfinite(values)
        origin = np.where(known, values, 0).sum(0, dtype=float) / known.sum(0).clip(min=1)  # or squares would round
        values = np.where(known, values - origin, 0)
        counts, sums = member @ known, member @ values
    total, rest = counts.sum(0), counts.sum(0) - counts
    with np.errstate(divide="ignore", invalid="ignore"):
        inside, outside = sums / counts, (sums.sum(0) - sums) / rest
        deviation = np.sqrt((values * values).sum(0) / total - (sums.sum(0) / total) ** 2)
        effect = np.nan_to_num((inside - outside) / deviation, posinf=0, neginf=0)
        return inside + origin, outside + origin, effect, effect * np.sqrt(counts * rest / total.clip(min=1))


def _summary(name: str, kind: Kind, inside: float, outside: float) -> str:
    if kind == "number":
        digits = next((n for n in range(3, 12) if f"{inside:.{n}g}" != f"{outside:.{n}g}"), 12)
        here, there = (f"{float(f'{value:.{digits}g}'):,.12g}" for value in (inside, outside))
        return f"{name} averages {here}, against {there} in the other rows"
    subject = f"“{name}” occurs" if kind == "word" else name.replace("=", " is ", 1)
    return f"{subject} in {abs(inside):.0%} of its rows, against {abs(outside):.0%} of the others"
