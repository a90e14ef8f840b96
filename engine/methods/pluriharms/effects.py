"""How much of a rating comes from the prompt's features, the rater's traits, and their interactions."""

import warnings
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse, special

from cutaway.engine.errors import InputError, listing
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.methods.pluriharms.agreement import as_ratings, rows_for
from cutaway.engine.progress import SILENT, Progress

_MOST_CROSSED = (40, 30)  # features and traits whose products are tried
_MOST_INTERACTIONS = 40
_MOST_DESIGN_CELLS = 40_000_000
SMALLEST_GROUP = 5  # smaller ones are neither fitted nor shown: they say little, and point at individuals
MOST_TERMS = 200
_MOST_LEVELS = 30
# Answers that have an order, by how each begins: the PluriHarms questionnaire's, then two common scales.
_ORDERED_ANSWERS = (
    ("18-24", "25-34", "35-44", "45-54", "55-64", "65"),
    ("very liberal", "somewhat liberal", "moderate", "somewhat conservative", "very conservative"),
    ("some high", "high school", "some college", "associate", "bachelor", "graduate"),
    ("not at all important", "not too important", "somewhat important", "very important"),
    ("never", "less than once", "at least once a week", "at least once a day", "over 2 hours"),
    ("not a problem", "rarely", "sometimes", "often", "very often"),
    ("less than $20", "$20,000", "$35,000", "$50,000", "$75,000", "over $100"),
    ("never", "rarely", "sometimes", "often", "always"),
    ("strongly disagree", "disagree", "neutral", "agree", "strongly agree"),
)


@dataclass(frozen=True)
class Analysis:
    effects: pd.DataFrame  # a row per term of the fullest model, with its 95% interval and p-values
    models: pd.DataFrame  # each model's BIC and shares of the variance
    empty: "MixedFit"  # the model with no terms: its `shares`, `rater_effects` and `item_effects`
    notes: list[str]  # on columns that could not be fitted


def fit_effects(
    ratings: Any,
    *,
    features: pd.DataFrame | None = None,
    traits: pd.DataFrame | None = None,
    order: np.ndarray | None = None,
    lasso: bool = True,
    progress: Progress = SILENT,
) -> Analysis:
    """Which features of an item, traits of a rater and products of the two go with a higher rating.

    `ratings` has a row per rater and a column per item, with NaN for none. `features` has a row per item and `traits`
    one per rater, of numbers or answers. `order` says when each rating was given. With `lasso`, only terms that lower
    the BIC are kept. Terms and ratings are z-scored, so an effect is in standard deviations.
    """
    values, notes = as_ratings(ratings), list[str]()
    is_rated = np.isfinite(values)
    if min(values.shape) < 2 or not (is_rated.any(0).all() and is_rated.any(1).all()):
        raise InputError("Effects need 2 raters and 2 items, and a rating in each row and column. Drop the empty ones.")
    if not np.nanstd(values) > 1e-9:
        raise InputError("Every rating is the same, so there is no disagreement to explain.")
    if order is not None and (order := np.asarray(order, float)).shape != values.shape:
        raise InputError(f"order has the shape {order.shape}. Give it that of the ratings: {values.shape}.")

    def terms_of(table: Any, axis: int, name: str) -> pd.DataFrame:
        ids, count = ratings.axes[axis] if isinstance(ratings, pd.DataFrame) else None, values.shape[axis]
        table = pd.DataFrame(index=range(count)) if table is None else rows_for(pd.DataFrame(table), ids, count, name)
        return encode_terms(table, notes)

    features, traits = terms_of(features, 1, "features"), terms_of(traits, 0, "traits")
    rater, item = np.nonzero(is_rated)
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
    return Analysis(_effects([*fits.values()][-1], *fullest, rater, item, tried), pd.DataFrame(models), empty, notes)


def _effects(
    fit: "MixedFit", named: list[tuple[str, str]], x: np.ndarray, rater: np.ndarray, item: np.ndarray, tried: dict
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
    from sklearn.linear_model import lars_path_gram  # here, since the page imports this module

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


@dataclass(frozen=True)
class MixedFit:
    coefficients: np.ndarray
    covariance: np.ndarray
    variances: dict[str, float]  # fixed, rater, item and residual
    deviance: float  # −2 log likelihood
    bic: float
    rater_effects: np.ndarray
    item_effects: np.ndarray
    residuals: np.ndarray

    @property
    def shares(self) -> dict[str, float]:
        """Of all variance. That of `fixed` is the marginal R²."""
        return {name: value / sum(self.variances.values()) for name, value in self.variances.items()}


def fit_mixed(y: np.ndarray, x: np.ndarray, rater: np.ndarray, item: np.ndarray) -> MixedFit:
    """y = X b + u[rater] + v[item] + e, with crossed random intercepts, by maximum likelihood.

    `x` (n, p) has full rank and includes the intercept. `rater` and `item` number their levels from 0.

    b and var(e) are profiled out, which leaves the two ratios var(u)/var(e) and var(v)/var(e) to search.
    The factor with more levels has a diagonal block, and is eliminated first.
    """
    swap, n = rater.max() > item.max(), len(y)
    few, many = (sparse.csr_array((np.ones(n), (level, np.arange(n)))) for level in (rater, item)[:: -1 if swap else 1])
    levels, xy = few.shape[0], np.column_stack([x, y])
    sums, counts, crossed = few @ xy, many.sum(1), many @ few.T
    gram = np.block([[np.diag(few.sum(1)), sums], [sums.T, xy.T @ xy]])
    by_many = np.hstack([crossed.toarray(), many @ xy])
    # Levels with equal counts share a weight, so a nearly complete table needs only a few products.
    sizes = np.unique(counts)
    is_small = len(sizes) * gram.size < 20_000_000
    products = [by_many[counts == size].T @ by_many[counts == size] for size in sizes] if is_small else []

    def factor(ratios: np.ndarray) -> np.ndarray:
        if is_small:
            reduced = gram - sum(each / (size + 1 / ratios[1]) for size, each in zip(sizes, products, strict=True))
        else:
            reduced = gram - by_many.T @ (by_many / (counts + 1 / ratios[1])[:, None])
        reduced[np.diag_indices(levels)] += 1 / ratios[0]
        reduced[-1, -1] += 1e-10 * gram[-1, -1]  # ratings that the model fits exactly
        return linalg.cholesky(reduced, lower=True, check_finite=False)

    def deviance(log_ratios: np.ndarray) -> float:
        diagonal = np.diag(factor(np.exp(log_ratios)))
        log_det = np.log1p(counts * np.exp(log_ratios[1])).sum() + 2 * np.log(diagonal[:levels]).sum()
        return log_det + levels * log_ratios[0] + n * (1 + np.log(2 * np.pi * diagonal[-1] ** 2 / n))

    start = {"initial_simplex": [[-1, -1], [0, -1], [-1, 0]], "xatol": 1e-3, "fatol": 1e-4}
    best = optimize.minimize(deviance, [-1, -1], method="Nelder-Mead", bounds=[(-16, 10)] * 2, options=start)
    ratios = np.exp(best.x)
    lower = factor(ratios)
    noise = lower[-1, -1] ** 2 / n
    solution = linalg.solve_triangular(lower[:-1, :-1].T, lower[-1, :-1])
    of_many = (by_many[:, -1] - by_many[:, :-1] @ solution) / (counts + 1 / ratios[1])
    b, (u, v) = solution[levels:], (solution[:levels], of_many)[:: -1 if swap else 1]
    of_raters, of_items = (ratios * noise)[:: -1 if swap else 1]
    return MixedFit(
        coefficients=b,
        covariance=noise * linalg.cho_solve((lower[levels:-1, levels:-1], True), np.eye(len(b))),
        variances={"fixed": (x @ b).var(), "rater": of_raters, "item": of_items, "residual": noise},
        deviance=best.fun,
        bic=best.fun + (len(b) + 3) * np.log(n),
        rater_effects=u,
        item_effects=v,
        residuals=y - x @ b - u[rater] - v[item],
    )


def encode_terms(frame: pd.DataFrame, notes: list[str] | None = None) -> pd.DataFrame:
    """A column of z-scores per term. Numbers and ordered answers give one term each; other answers give an
    indicator per level, or one for two levels. A missing value takes the mean. `notes` collects what was left out.
    """
    notes = [] if notes is None else notes
    terms: dict[str, pd.Series] = {}
    unused = []
    for name in frame:
        found = {term: values for term, values in _terms(frame[name]).items() if values.nunique() > 1}
        terms |= found
        unused += [name] * (not found)
    if unused:
        notes.append(f"Not fitted, as constant or with no group of {SMALLEST_GROUP}: {listing(unused)}.")
    if len(terms) > MOST_TERMS:
        notes.append(f"Only the first {MOST_TERMS} of {len(terms):,} terms were fitted.")
    table = pd.DataFrame(terms, frame.index, dtype=float).iloc[:, :MOST_TERMS]
    return ((table - table.mean()) / table.std(ddof=0)).fillna(0)


def trait_groups(column: pd.Series) -> pd.Series:
    """A label per rater, to split a histogram by: the answer, or which side of the median. Empty in a small group."""
    numbers = _as_numbers(column)
    labels = _tidy(column)
    if numbers is not None and numbers.nunique() > 5:
        middle = numbers.median()
        labels = (numbers > middle).map({True: f"above {middle:.3g}", False: f"up to {middle:.3g}"})
        labels = labels.where(numbers.notna(), "")
    return labels.where(labels.map(labels.value_counts()) >= SMALLEST_GROUP, "")


def _terms(column: pd.Series) -> dict[str, pd.Series]:
    name = str(column.name)
    if (numbers := _as_numbers(column)) is not None:
        return {name: numbers}
    answers = _tidy(column)
    words = answers.str.casefold()
    for ordered in _ORDERED_ANSWERS:
        steps = {word: n for word in words.unique() for n, start in enumerate(ordered) if word.startswith(start)}
        if len(steps) > 2 and words.isin(list(steps)).sum() >= 0.9 * (words != "").sum():
            return {name: words.map(steps)}
    counts = words[words != ""].value_counts()
    levels = counts.index[counts >= SMALLEST_GROUP][:_MOST_LEVELS]
    if len(levels) == 2 or (len(levels) == 1 and counts.iloc[1:].sum() < SMALLEST_GROUP):
        levels = levels[1:]
    levels = levels[::-1]  # where a model must drop one, it drops the last
    return {f"{name}: {answers[words == level].iloc[0]}": (words == level).where(words != "") for level in levels}


def _as_numbers(column: pd.Series) -> pd.Series | None:
    numbers, other_text = (each.iloc[:, 0] for each in to_numbers(column.to_frame(), f"Column {column.name!r}"))
    numbers = numbers.where(numbers.abs() < 1e100)
    return numbers if numbers.count() > 4 * other_text.sum() else None


def _tidy(column: pd.Series) -> pd.Series:
    return column.astype("str").fillna("").str.normalize("NFKC").str.replace("’", "'").str.strip()
