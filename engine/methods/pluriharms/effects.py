"""How much of a rating comes from the prompt's features, the rater's traits, and their interactions."""

import warnings
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special
from sklearn.linear_model import lars_path_gram

from cutaway.engine.methods.pluriharms.mixed import MixedFit, fit_mixed
from cutaway.engine.progress import SILENT, Progress

_MOST_CROSSED = (40, 30)  # features and traits whose products are tried
_MOST_INTERACTIONS = 40
_MOST_DESIGN_CELLS = 40_000_000


@dataclass(frozen=True)
class Analysis:
    effects: pd.DataFrame  # of the fullest model
    models: pd.DataFrame
    empty: MixedFit  # with no terms


def analyse(
    values: np.ndarray,
    features: pd.DataFrame,
    traits: pd.DataFrame,
    order: np.ndarray | None = None,
    *,
    lasso: bool = True,
    progress: Progress = SILENT,
) -> Analysis:
    """`features` and `traits` hold z-scores. Ratings are z-scored too, so an effect is in standard deviations."""
    rater, item = np.nonzero(np.isfinite(values))
    y = _z_scores(values[rater, item])
    ones = np.ones((len(y), 1))
    empty = fit_mixed(y, ones, rater, item)
    room = max(1, min(_MOST_DESIGN_CELLS // len(y), len(y) // 2) // 3)

    # A feature has one value per item, and a trait one per rater: each is chosen against effects at its own level.
    chosen_features = _choose_columns(features, empty.item_effects, lasso)[:room]
    chosen_traits = _choose_columns(traits, empty.rater_effects, lasso)[:room]
    terms = {
        "prompt": {name: features[name].to_numpy()[item] for name in chosen_features},
        "rater": {name: traits[name].to_numpy()[rater] for name in chosen_traits},
    }
    crossed = list(dict.fromkeys([*chosen_features, *features]))[: _MOST_CROSSED[0]]
    crossing = list(dict.fromkeys([*chosen_traits, *traits]))[: _MOST_CROSSED[1]]
    pairs = _choose_pairs(features[crossed], traits[crossing], rater, item, empty.residuals, lasso)
    terms["interaction"] = {
        f"{trait} × {feature}": traits[trait].to_numpy()[rater] * features[feature].to_numpy()[item]
        for trait, feature in pairs[: min(room, _MOST_INTERACTIONS)]
    }
    timed = order is not None and np.isfinite(order[rater, item]).all() and np.ptp(order[rater, item]) > 0
    terms["order"] = {"Trial order": _z_scores(order[rater, item])} if timed and order is not None else {}

    plans = {"prompt features": ["prompt"], "rater traits": ["rater"]}
    plans |= {"features and traits": ["prompt", "rater"], "with interactions": ["prompt", "rater", "interaction"]}
    plans["with trial order"] = list(terms)
    fits = {"no terms": empty}
    fullest: tuple[list[tuple[str, str]], np.ndarray] = ([], ones)
    for done, (title, kinds) in enumerate(plans.items()):
        progress.stage(f"Fitting: {title}", done, len(plans))
        if not terms[kinds[-1]] or (len(kinds) == 2 and not terms["prompt"]):
            continue
        named = [(kind, name) for kind in kinds for name in terms[kind]]
        x = np.column_stack([ones, *(terms[kind][name] for kind, name in named)])
        kept = _independent(x.T @ x)
        fullest = ([named[place - 1] for place in kept[1:]], x[:, kept])
        fits[title] = fit_mixed(y, fullest[1], rater, item)

    tried = {"prompt": features.shape[1], "rater": traits.shape[1], "interaction": len(crossed) * len(crossing)}
    models = [
        {"model": title, "terms": len(fit.coefficients) - 1, "bic": fit.bic, "deviance": fit.deviance, **fit.shares}
        for title, fit in fits.items()
    ]
    return Analysis(_effects([*fits.values()][-1], *fullest, rater, item, tried), pd.DataFrame(models), empty)


def _effects(
    fit: MixedFit, named: list[tuple[str, str]], x: np.ndarray, rater: np.ndarray, item: np.ndarray, tried: dict
) -> pd.DataFrame:
    """`p_adjusted` is Bonferroni's over every term of its kind that was tried, chosen or not."""
    table = pd.DataFrame(named, columns=["kind", "term"], dtype="str")
    table["effect"], error = fit.coefficients[1:], np.sqrt(np.diag(fit.covariance))[1:]
    levels = {"prompt": item.max() + 1, "rater": rater.max() + 1, "order": len(x)}
    levels["interaction"] = min(levels["prompt"], levels["rater"])
    within = table["kind"].isin(["prompt", "rater"]).to_numpy()
    count = table["kind"].map(levels).to_numpy(float)
    freedom = np.maximum(count - 1 - within * table.groupby("kind")["kind"].transform("size").to_numpy(float), 1)
    error = error * np.sqrt(np.where(within, count / freedom, 1))  # maximum likelihood understates a variance
    if (crossed := (table["kind"] == "interaction").to_numpy()).any():
        # People differ in what a feature does to them, which random intercepts leave out. So cluster the errors.
        products = x[:, 1:][:, crossed]
        clustered = [_clustered_errors(products, fit.residuals, level) for level in (rater, item)]
        error[crossed] = np.max([error[crossed], *clustered], axis=0)
    half = special.stdtrit(freedom, 0.975) * error
    p = 2 * special.stdtr(freedom, -np.abs(table["effect"].to_numpy(float)) / error)
    adjusted = np.minimum(1, p * table["kind"].map(tried).fillna(1).to_numpy(float))
    table = table.assign(low=table["effect"] - half, high=table["effect"] + half, p=p, p_adjusted=adjusted)
    return table.sort_values("effect", key=np.abs, ascending=False, ignore_index=True)


def _clustered_errors(x: np.ndarray, residuals: np.ndarray, level: np.ndarray) -> np.ndarray:
    scores = pd.DataFrame(x * residuals[:, None]).groupby(level).sum().to_numpy() @ np.linalg.pinv(x.T @ x)
    return np.sqrt((scores**2).sum(0) * len(scores) / (len(scores) - 1))


def _choose_columns(frame: pd.DataFrame, target: np.ndarray, lasso: bool) -> list[str]:
    x, target = frame.to_numpy(), target - target.mean()
    most = len(x) // 2 if lasso else len(x) - 3
    return list(frame.columns[_choose(x.T @ x, x.T @ target, target @ target, len(x), most, lasso)])


def _choose_pairs(
    features: pd.DataFrame, traits: pd.DataFrame, rater: np.ndarray, item: np.ndarray, left: np.ndarray, lasso: bool
) -> list[tuple[str, str]]:
    """Products of a trait and a feature, chosen on what the random intercepts leave. No product is ever formed."""
    pairs, f, t = list(product(traits, features)), features.to_numpy(), traits.to_numpy()
    if not pairs:
        return []
    residuals, gram = np.zeros((len(t), len(f))), np.zeros((len(pairs), len(pairs)))
    residuals[rater, item] = left
    per_rater = np.stack([(own := f[rated]).T @ own for rated in np.split(item, np.flatnonzero(np.diff(rater)) + 1)])
    gram = np.einsum("ra,rb,rij->aibj", t, t, per_rater, optimize=True).reshape(gram.shape)
    products = (t.T @ residuals @ f).ravel()
    return [pairs[n] for n in _choose(gram, products, left @ left, len(left), _MOST_INTERACTIONS, lasso)]


def _choose(gram: np.ndarray, products: np.ndarray, total: float, rows: int, most: int, lasso: bool) -> list[int]:
    """Columns in the order that they join the lasso's path, up to the least BIC of their least-squares fit."""
    if not len(gram) or most < 1 or total <= 0:
        return []
    if not lasso:
        return _independent(gram)[:most]
    with warnings.catch_warnings(action="ignore"):  # it reports each column that others already span
        path = lars_path_gram(products / np.sqrt(total), gram, n_samples=rows, method="lasso", max_iter=2 * most)[2]
    joined = (path != 0).argmax(1)
    steps = [np.flatnonzero(step).tolist() for step in path.T]
    sets = [sorted(step, key=lambda n: joined[n]) for step in steps if len(step) <= most]

    def bic(chosen: list[int]) -> float:
        fitted = products[chosen] @ np.linalg.lstsq(gram[np.ix_(chosen, chosen)], products[chosen])[0] if chosen else 0
        return rows * np.log(max(1 - fitted / total, 1e-12)) + len(chosen) * np.log(rows)

    return min(sets, key=bic)


def _independent(gram: np.ndarray) -> list[int]:
    """The columns that earlier ones do not span. Shares that sum to 1 lose their last."""
    left, kept = gram.copy(), []
    for column in range(len(gram)):
        if left[column, column] > 1e-6 * gram[column, column]:
            kept.append(column)
            left -= np.outer(left[column], left[column]) / left[column, column]
    return kept


def _z_scores(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()
