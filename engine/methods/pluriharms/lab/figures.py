"""PluriHarms's runs in pictures and words, and a visitor's place among the raters. Stored ratings are on 0 to 1."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.lab import Result
from cutaway.engine.methods.pluriharms import Crowd
from cutaway.engine.plots import theme

MOST_POINTS, MOST_EFFECTS = 5000, 14
_ERROR = "Mean absolute error, as a share of the scale"
_RING = {"symbol": "circle-open", "size": 18, "color": theme.SELECTED, "line": {"width": 3}}
_KINDS = {
    "prompt": ("Prompt feature", theme.METHOD),
    "rater": ("Rater trait", theme.ALERT),
    "interaction": ("Trait × feature", theme.SELECTED),
    "order": ("Order", theme.BASELINE),
}
TITLES = {
    "personal": "Personal predictor (ours)",
    "consensus": "Consensus",
    "ridge": "Ridge regression, rescaled per rater",
    "line": "Mean rating, rescaled per rater",
    "own_median": "The rater's own median",
    "constant": "One constant",
    "own_examples": "Model, with the rater's examples",
    "mean_examples": "Model, with mean ratings",
    "zero_shot": "Model, with no examples",
    "probability": "Classifier's probability",
    "verdict": "Classifier's verdict",
    "calibrated": "Classifier, rescaled per rater",
}
BASELINES = ("personal", "own_median", "constant")  # of the benchmark


class Visitor:
    """Someone who rates a few of an analysed panel's prompts: what to ask next, and whom they resemble.

    `answers` maps an item's position to a rating on 0 to 1, in the order given. NaN skips the item.
    """

    def __init__(self, analysis: Result, answers: Mapping[int, float]) -> None:
        self._analysis, self._answers = analysis, answers
        self._values, self._crowd = analysis.arrays["ratings"], _crowd(analysis)
        self.items = np.array([item for item, rating in answers.items() if np.isfinite(rating)], int)
        self.ratings = np.array([answers[item] for item in self.items])
        self._consensus = self._crowd.predict(self.items[:0], self.ratings[:0])

    def next_item(self) -> int | None:
        left = np.setdiff1d(np.arange(self._values.shape[1]), list(self._answers))
        return self._crowd.most_informative(self.items, left) if len(left) else None

    def predicted(self) -> np.ndarray:
        return self._crowd.predict(self.items, self.ratings)

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """For each answer, how far off the prediction from the earlier ones was, and how far the consensus."""
        guesses = [self._crowd.predict(self.items[:n], self.ratings[:n])[item] for n, item in enumerate(self.items)]
        return np.abs(np.array(guesses) - self.ratings), np.abs(self._consensus[self.items] - self.ratings)

    def resemblance(self) -> pd.DataFrame:
        """The raters, nearest first. A prompt that one left unrated counts at the panel's average distance."""
        gaps = np.abs(self._values[:, self.items] - self.ratings)
        table = self._analysis.tables["raters"].filter(regex="^(rater$|trait: )").copy()
        table.insert(1, "gap", np.where(np.isfinite(gaps), gaps, np.nanmean(gaps, 0)).mean(1))
        table.insert(2, "in common", np.isfinite(gaps).sum(1))
        table = table[table["in common"] > 0].sort_values("gap", kind="stable")
        return table.rename(columns=lambda name: name.replace("trait: ", "") if name[7:] not in table else name)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The raters and the visitor on the two main directions in which the panel departs from its consensus."""
        deviations, axes = _directions(self._analysis)
        return deviations @ axes, (self.predicted() - self._consensus) @ axes


@lru_cache(maxsize=4)
def _crowd(analysis: Result) -> Crowd:
    return Crowd.of_rated_items(analysis.arrays["ratings"].astype(float))


@lru_cache(maxsize=4)
def _directions(analysis: Result) -> tuple[np.ndarray, np.ndarray]:
    deviations = np.nan_to_num(analysis.arrays["ratings"] - _crowd(analysis).consensus)
    axes = np.linalg.svd(deviations, full_matrices=False)[2][:2].T
    return deviations, axes * np.where(axes.sum(0) < 0, -1, 1)


def prompt_map(result: Result, item: int | None = None) -> go.Figure:
    """Each prompt by its mean rating and by how far its raters disagree. `item` is a row of the table `items`."""
    items = result.tables["items"].fillna({"sd": 0})
    low, high = result.details["scale"]
    items = items.assign(mean=low + (high - low) * items["mean"], sd=(high - low) * items["sd"])
    drawn = items.nlargest(MOST_POINTS, "ratings")
    figure = go.Figure()
    figure.add_scatter(
        x=drawn["mean"],
        y=drawn["sd"],
        mode="markers",
        marker={"size": 11 if len(drawn) < 400 else 5, "color": drawn["mean"], "colorscale": theme.SIGNED},
        customdata=drawn.index.tolist(),
        hovertext=_names(drawn),
        hovertemplate="%{hovertext}<br>mean %{x:.3g} · standard deviation %{y:.3g}",
    )
    figure.update_traces(marker={"cmin": low, "cmax": high})
    if item is not None:
        figure.add_scatter(x=[items["mean"][item]], y=[items["sd"][item]], marker=_RING, hoverinfo="skip")
    xaxis = {"title": "Harm: the mean rating", "range": [low - (high - low) / 50, high + (high - low) / 50]}
    yaxis = {"title": "Disagreement: the standard deviation"}
    return theme.styled(figure, 400, xaxis=xaxis, yaxis=yaxis, showlegend=False, margin_t=8, uirevision=result.id)


def rating_histogram(result: Result, item: int, trait: str | None = None) -> go.Figure:
    """One prompt's ratings, split by a column of the table `raters`."""
    values, edges = result.arrays["ratings"][:, item].astype(float), np.linspace(0, 1, 11)
    labels = result.tables["raters"][trait] if trait else pd.Series("All", range(len(values)))
    groups = pd.Series(values).dropna().groupby(labels[labels != ""])
    figure, (low, high) = go.Figure(), result.details["scale"]
    for name, own in sorted(groups, key=lambda group: -len(group[1]))[: len(theme.GROUPS)]:
        figure.add_bar(
            x=low + (high - low) * (edges[1:] - 0.05),
            y=np.histogram((own + 1e-6).clip(0, 1), edges)[0],
            name=f"{theme.literal(name[:22])}: {low + (high - low) * own.mean():.3g}",
            hovertemplate="%{y} near %{x:.3g}",
        )
    xaxis = {"title": "Rating (the legend gives means)", "range": [low, high]}
    return theme.styled(figure, 270, barmode="stack", bargap=0.06, showlegend=True, xaxis=xaxis, yaxis_title="Raters")


def forest(result: Result) -> go.Figure:
    """The largest effects of each kind. Hollow ones do not survive a correction for all the terms tried."""
    effects = result.tables["effects"]
    place = effects.groupby("kind").cumcount().sort_values(kind="stable")
    shown, figure = effects.loc[sorted(place.index[:MOST_EFFECTS])], go.Figure()
    labels: list[str] = []
    for kind, (title, colour) in _KINDS.items():
        own = shown[shown["kind"] == kind]
        figure.add_scatter(
            x=own["effect"],
            y=len(labels) + np.arange(len(own)),
            name=title,
            mode="markers",
            marker={"color": colour, "size": 9, "symbol": np.where(own["p_adjusted"] < 0.05, "circle", "circle-open")},
            error_x={"array": own["high"] - own["effect"], "color": colour, "width": 0},
            hovertext=[theme.excerpt(term) for term in own["term"]],
            hovertemplate="%{hovertext}<br>%{x:+.2f} standard deviations",
        )
        labels += [theme.literal(term[:48] + "…" * (len(term) > 48)) for term in own["term"]]
    figure.add_vline(0, line={"color": theme.BASELINE, "width": 1})
    yaxis = {"tickvals": list(range(len(labels))), "ticktext": labels, "autorange": "reversed"}
    return theme.styled(figure, 380, xaxis_title="Effect in standard deviations, with 95% interval", yaxis=yaxis)


def variance_shares(result: Result) -> go.Figure:
    models, figure = result.tables["models"], go.Figure()
    names = models["model"].replace({"no terms": "no features or traits"}).tolist()
    parts = {"fixed": ("Explained", theme.GOOD), "item": ("Prompt", theme.METHOD), "rater": ("Rater", theme.ALERT)}
    for column, (title, colour) in (parts | {"residual": ("Rest", theme.BASELINE)}).items():
        figure.add_bar(x=models[column], y=names, name=title, orientation="h", marker_color=colour)
        figure.data[-1].update(hovertemplate=f"{title}: %{{x:.1%}}")
    xaxis = {"title": "Share of the variance", "tickformat": ".0%", "range": [0, 1]}
    return theme.styled(
        figure, 380, barmode="stack", xaxis=xaxis, yaxis_autorange="reversed", legend_traceorder="normal"
    )


def shots_curve(result: Result) -> go.Figure:
    """Each predictor's error against the number of a rater's own ratings that it was given."""
    board, figure, dashes = result.tables["leaderboard"], go.Figure(), iter(theme.BASELINE_DASHES)
    for name, own in board.groupby("predictor", sort=False):
        is_own = name == "personal"
        line = {"color": theme.METHOD, "width": 3} if is_own else {"color": theme.BASELINE, "dash": next(dashes)}
        figure.add_scatter(
            x=own["shots"],
            y=own["mae"],
            name=TITLES[name],
            mode="lines+markers" if is_own or len(own) == 1 else "lines",
            line=line | ({"color": theme.ALERT} if name == "consensus" else {}),
            hovertemplate=f"{TITLES[name]}<br>%{{y:.3f}} with %{{x}} shots",
        )
    return theme.styled(figure, 400, xaxis_title="Ratings of their own that it was given", yaxis_title=_ERROR)


def rater_gains(result: Result) -> go.Figure:
    raters = result.tables["raters"].head(MOST_POINTS)
    top, figure = 1.05 * raters[["mae", "mae_consensus"]].max().max(), go.Figure()
    figure.add_scatter(
        x=raters["mae_consensus"],
        y=raters["mae"],
        mode="markers",
        hovertext=[theme.literal(name) for name in raters["rater"]],
        hovertemplate="Rater %{hovertext}<br>consensus %{x:.3f} · personal %{y:.3f}",
    )
    figure.add_shape(type="line", x0=0, y0=0, x1=top, y1=top, line={"color": theme.BASELINE, "dash": "dash"})
    return theme.styled(
        figure, 400, xaxis_title="Error of the consensus", yaxis_title="Error of the personal predictor"
    )


def model_scatter(result: Result) -> go.Figure:
    """The model's score for each test prompt, against the raters' mean."""
    items, figure = result.tables["items"], go.Figure()
    hover = "%{hovertext}<br>raters %{x:.2f} · model %{y:.2f}"
    figure.add_scatter(x=items["mean"], y=items["model"], mode="markers", hovertext=_names(items), hovertemplate=hover)
    figure.add_shape(type="line", x0=0, y0=0, x1=1, y1=1, line={"color": theme.BASELINE, "dash": "dash"})
    ends = [-0.03, 1.03]
    xaxis, yaxis = {"title": "The raters' mean", "range": ends}, {"title": "The model's score", "range": ends}
    return theme.styled(figure, 380, xaxis=xaxis, yaxis=yaxis, margin_t=8)


def model_bars(result: Result) -> go.Figure:
    board, figure = result.tables["leaderboard"], go.Figure()
    figure.add_bar(
        x=board["mae"],
        y=board["predictor"].map(TITLES),
        orientation="h",
        marker_color=np.where(board["predictor"].isin(BASELINES), theme.BASELINE, theme.METHOD),
        error_x={"array": (board["high"] - board["mae"]).fillna(0), "color": theme.BASELINE},
        texttemplate="%{x:.3f}",
        insidetextanchor="start",
        insidetextfont_color="white",
        hovertemplate="%{y}: %{x:.3f}",
    )
    return theme.styled(figure, 380, xaxis_title=_ERROR, yaxis_autorange="reversed", margin_t=8)


def rater_map(result: Result, visitor: Visitor, nearest: int = 5) -> go.Figure:
    """The panel by how each rater departs from the consensus, with the visitor's predicted place."""
    (points, own), figure = visitor.places(), go.Figure()
    names = np.array([f"Rater {theme.literal(name)}" for name in result.tables["raters"]["rater"]])
    groups = [(np.arange(min(len(points), MOST_POINTS)), "The panel", theme.BASELINE, 7)]
    if len(visitor.items):
        groups.append((visitor.resemblance().index[:nearest].to_numpy(), "Most like you", theme.METHOD, 11))
    for rows, name, colour, size in groups:
        marker = {"color": colour, "size": size}
        figure.add_scatter(x=points[rows, 0], y=points[rows, 1], name=name, marker=marker, hovertext=names[rows])
    star = {"symbol": "star", "size": 20, "color": theme.ALERT}
    figure.add_scatter(x=own[:1], y=own[1:], name="You", marker=star, hovertext="You, as predicted so far")
    figure.update_traces(mode="markers", hoverinfo="text")
    bare = {"showticklabels": False, "showgrid": False, "zeroline": True}
    xaxis, yaxis = (
        bare | {"title": "The main way in which raters differ"},
        bare | {"title": "The second way in which they differ"},
    )
    return theme.styled(figure, 360, xaxis=xaxis, yaxis=yaxis)


def visitor_errors(visitor: Visitor) -> go.Figure:
    """The running mean of the errors, each made before the answer was given."""
    figure, count = go.Figure(), np.arange(1, len(visitor.items) + 1)
    for errors, name, colour in zip(visitor.errors(), ("From your answers", "Consensus"), theme.GROUPS, strict=False):
        figure.add_scatter(x=count, y=errors.cumsum() / count, name=name, line_color=colour, mode="lines+markers")
    figure.update_traces(hovertemplate="%{y:.2f} after %{x} answers")
    yaxis = {"title": "Mean error so far", "rangemode": "tozero"}
    return theme.styled(figure, 250, xaxis={"title": "Answers", "dtick": 1 + len(count) // 12}, yaxis=yaxis)


def _names(items: pd.DataFrame) -> list[str]:
    return [theme.excerpt(text) for text in items.get("text", "Item " + items["item"])]


def analysis_finding(result: Result) -> str:
    metrics = result.metrics
    text = (
        f"Among {_raters(result)} and {metrics['items']:,.0f} prompts, the prompt explains "
        f"**{metrics['item_share']:.0%}** of the variance in ratings, and the rater's strictness "
        f"**{metrics['rater_share']:.0%}**."
    )
    return text + (f" Agreement (Krippendorff's α) is {metrics['alpha']:.2f}." if "alpha" in metrics else "")


def prediction_finding(result: Result) -> str:
    metrics = result.metrics
    is_level = not metrics.get("over_consensus_high", 0) < 0
    prompts = "nobody has rated" if result.settings["setting"] == "new-prompts" else "others have rated"
    return (
        f"On prompts that {prompts}, up to {metrics['shots']:.0f} of a person's own ratings predict their others "
        f"with a mean error of **{metrics['mae']:.1%}** of the scale, against {metrics['mae_consensus']:.1%} for the "
        f"consensus ({_raters(result)})." + " **Knowing the person gives no clear gain.**" * is_level
    )


def benchmark_finding(result: Result) -> str:
    metrics = result.metrics
    return (
        f"Against {_raters(result)} on {metrics['items']:.0f} prompts, the model's mean error is "
        f"**{metrics['mae']:.1%}** of the scale. Without reading them, one constant gives "
        f"{metrics['mae_constant']:.1%}, and each rater's own median {metrics['mae_own_median']:.1%}."
    )


def _raters(result: Result) -> str:
    return f"{result.metrics['raters']:,.0f} {'simulated ' * result.details['simulated']}raters"
