"""Pictures of word scores, of the certificate and of faithfulness, and the sentences beside them."""

import unicodedata

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.ensembleshap import Explanation, masked_texts
from cutaway.engine.methods.ensembleshap.lab.settings import EXPLAINERS
from cutaway.engine.plots import theme

_LONGEST_WORD = 24
_LINE_PIXELS = 36
_TOPS_DRAWN = (1, 3, 5)
_COPIES_SHOWN = 4


def coloured_words(
    result: Result, selected: int | None = None, marked: tuple[int, ...] = (), line: int = 64, beside: bool = True
) -> go.Figure:
    """The text once per explainer, each on its own scale. A word's customdata opens with its position."""
    table = result.tables["attributions"]
    words = [word[:_LONGEST_WORD] + "…" * (len(word) > _LONGEST_WORD) for word in table["word"]]
    widths = np.array([sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in word) + 1.4 for word in words])
    starts, rows = _flow(widths, line)
    shown = {"ensembleshap": table[_lift(table)]} | {n: table[n] for n in ("lime", "shapley") if beside and n in table}
    stressed = table.index.isin([selected, *marked])
    figure, block = go.Figure(), rows[-1] + 1 + 0.8 * (len(shown) > 1)
    for number, (name, values) in enumerate(shown.items()):
        shades = values.fillna(0) / max(values.fillna(0).abs().max(), 1e-9)
        figure.add_bar(
            x=widths,
            base=starts,
            y=rows + number * block,
            width=0.84,
            orientation="h",
            text=[theme.literal(word) for word in words],
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            textfont={"size": 17, "color": "#14181F"},
            marker={
                "color": shades,
                "colorscale": [[0, "#62AEE0"], [0.5, "#ECEEF1"], [1, "#F08A35"]],  # dark text reads on all of it
                "cmin": -1,
                "cmax": 1,
                "line": {"color": theme.SELECTED, "width": 3 * stressed},
            },
            customdata=[[row.Index, _about(row, name)] for row in table.itertuples()],
            hovertemplate="%{customdata[1]}<extra></extra>",
        )
        if len(shown) > 1:
            title = f"<b>{EXPLAINERS[name]}</b> · {_calls(result, name):,} model calls"
            figure.add_annotation(x=0, y=number * block - 0.72, text=title, xanchor="left", showarrow=False)
    top, bottom = -1.05 if len(shown) > 1 else -0.5, (len(shown) - 1) * block + rows[-1] + 0.5
    return theme.styled(
        figure,
        round((bottom - top) * _LINE_PIXELS) + 30,
        barmode="overlay",
        showlegend=False,
        margin={"t": 26, "b": 4, "l": 2},
        xaxis={"visible": False, "range": [-0.2, line], "fixedrange": True},
        yaxis={"visible": False, "range": [bottom, top], "fixedrange": True},
        meta={"least_width": 7 * line},
    )


def _lift(table: pd.DataFrame) -> str:
    """A unanimous vote tells no feature from another, and the model's log-odds still can."""
    return "log_odds_lift" if "log_odds_lift" in table and table["score"].nunique() == 1 else "lift"


def _flow(widths: np.ndarray, line: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each word starts, and on which line."""
    starts, rows, x, row = [], [], 0.0, 0
    for width in widths:
        if x and x + width > line:
            x, row = 0.0, row + 1
        starts.append(x)
        rows.append(row)
        x += width + 0.3
    return np.array(starts), np.array(rows)


def _about(row: pd.Series, name: str) -> str:
    word = f"<b>{theme.excerpt(row.word)}</b><br>"
    if name != "ensembleshap":
        return f"{word}{EXPLAINERS[name]}: {getattr(row, name):+.3f}"
    if np.isnan(row.score):
        return f"{word}In no subset"
    interval = f" ({row.low:.3g} to {row.high:.3g})" * bool(row.low < row.high)
    return f"{word}Score {row.score:.3g}{interval}, rank {row.rank}<br>Keeping it moves the vote by {row.lift:+.1%}"


def _calls(result: Result, name: str) -> int:
    return int(result.tables["deletion"].groupby("explainer")["calls"].first()[name])


def column_bars(result: Result, most: int = 15) -> go.Figure:
    table = result.tables["attributions"].sort_values("rank", kind="stable").head(most)
    by_vote = _lift(table) == "lift"
    return _bars(
        table[_lift(table)],
        table["word"],
        [[row.Index, _about(row, "ensembleshap")] for row in table.itertuples()],
        {
            "title": f"How far keeping the column moves the {'vote' if by_vote else 'log-odds'} toward the verdict",
            "tickformat": "+.0%" if by_vote else "+.2f",
        },
    )


def strongest_words(result: Result, most: int = 12) -> go.Figure:
    table = result.tables["words"].head(most)
    hovers = [
        [row.Index, theme.literal(f"{row.word}: {row.weight:.2f} toward {row.label}")] for row in table.itertuples()
    ]
    return _bars(table["weight"], table["word"] + " → " + table["label"], hovers, {"title": "Weight, in log-odds"})


def _bars(values: pd.Series, names: pd.Series, hovers: list[list[object]], xaxis: dict[str, str]) -> go.Figure:
    y = np.arange(len(values))
    bars = go.Bar(
        x=values,
        y=y,
        orientation="h",
        marker_color=np.where(values > 0, theme.ALERT, theme.METHOD),
        customdata=hovers,
        hovertemplate="%{customdata[1]}<extra></extra>",
    )
    labels = [theme.literal(name[:48]) for name in names]
    yaxis = {"tickvals": y, "ticktext": labels, "autorange": "reversed", "showgrid": False}
    return theme.styled(go.Figure(bars), 90 + 22 * len(y), xaxis=xaxis | {"zeroline": True}, yaxis=yaxis)


def certified_curve(result: Result, height: int = 300) -> go.Figure:
    """Where the verdict cannot flip there is nothing to detect, so that stretch is shaded."""
    table, figure = result.tables["certificate"], go.Figure()
    tops = sorted({top for top in _TOPS_DRAWN if top < table["top"].max()} | {table["top"].max()})
    for number, top in enumerate(tops):
        rows = table[table["top"] == top]
        figure.add_scatter(
            x=rows["changed"],
            y=rows["rate"],
            mode="lines+markers",
            name=f"Top {top}",
            line={"color": theme.GROUPS[number], "width": 2},
            marker={"size": 22 - 5 * number, "line_width": 0},
            hovertemplate=f"%{{y:.0%}} of %{{x}} changes must be in the top {top}<extra></extra>",
        )
    if safe := result.metrics["certified_changes"]:
        figure.add_vrect(
            0.5, safe + 0.5, fillcolor=theme.GOOD, opacity=0.15, line_width=0, annotation_text=Explanation.CANNOT_FLIP
        )
    return theme.styled(
        figure,
        height,
        showlegend=True,
        xaxis={"title": "Features replaced", "dtick": 1, "range": [0.5, table["changed"].max() + 0.5]},
        yaxis={"title": "Certified to show", "tickformat": ".0%", "range": [-0.08, 1.08]},
    )


def certificate_grid(result: Result, height: int = 300) -> go.Figure:
    table = result.tables["certificate"]
    level = table["state"].map({Explanation.CANNOT_FLIP: 2, Explanation.WILL_SHOW: 1}).fillna(0)
    label = np.select([level == 2, level == 1], ["safe", "≥ " + table["certified"].fillna(0).map("{:.0f}".format)], "–")
    cells = go.Heatmap(
        x=table["top"],
        y=table["changed"],
        z=level,
        text=label,
        texttemplate="%{text}",
        textfont={"size": 13, "color": "#14181F"},
        hovertext=table["state"],
        hovertemplate="%{y} replaced, top %{x}: %{hovertext}<extra></extra>",
        colorscale=[[0, "#ECEEF1"], [0.5, "#8CC6EC"], [1, "#6FD0B4"]],
        zmin=0,
        zmax=2,
        xgap=2,
        ygap=2,
        showscale=False,
    )
    return theme.styled(
        go.Figure(cells),
        height,
        xaxis={"title": "Length of the top list", "dtick": 1, "showgrid": False},
        yaxis={"title": "Features replaced", "dtick": 1, "showgrid": False},
    )


def deletion_curve(result: Result, height: int = 300) -> go.Figure:
    figure, dashes = go.Figure(), iter(theme.BASELINE_DASHES)
    for name, rows in result.tables["deletion"].groupby("explainer", sort=False):
        own = name == "ensembleshap"
        figure.add_scatter(
            x=rows["removed"],
            y=rows["vote_share"],
            mode="lines",
            name=EXPLAINERS[name],
            line={"color": theme.METHOD, "width": 4} if own else {"color": theme.BASELINE, "dash": next(dashes)},
            hovertemplate=f"{EXPLAINERS[name]}, {rows['calls'].iloc[0]:,} calls<br>"
            "%{y:.0%} with %{x} removed<extra></extra>",
        )
    return theme.styled(
        figure,
        height,
        xaxis_title="Top features removed",
        yaxis={"title": "Votes left for the verdict", "tickformat": ".0%", "rangemode": "tozero"},
    )


def faithfulness_bars(result: Result, height: int = 320) -> go.Figure:
    table = result.tables["comparison"]
    value = table["faithfulness"]
    bars = go.Bar(
        x=table["explainer"].map(EXPLAINERS),
        y=value,
        error_y={"array": table["faithfulness_high"] - value, "arrayminus": value - table["faithfulness_low"]},
        marker_color=np.where(table["explainer"] == "ensembleshap", theme.METHOD, theme.BASELINE),
        customdata=table["calls"],
        hovertemplate="%{x}: %{y:.0%} flip, at %{customdata:.0f} calls a text<extra></extra>",
    )
    yaxis = {"title": "Verdicts flipped (higher is better)", "tickformat": ".0%", "range": [0, 1.02]}
    return theme.styled(go.Figure(bars), height, yaxis=yaxis)


def promise(result: Result, noun: str = "word") -> str:
    """The certificate's strongest statements."""
    table, safe = result.tables["certificate"], int(result.metrics["certified_changes"])
    sentences = [f"No replacement of up to {counted(safe, noun)} can flip this verdict."] * bool(safe)
    shown = table[table["state"] == Explanation.WILL_SHOW].sort_values(["changed", "top"])
    if len(shown):
        first = shown.iloc[0]
        sentences.append(
            f"If replacing {counted(int(first['changed']), noun)} flips it, at least {first['certified']:.0f} will be "
            f"in the top {first['top']} of the new explanation."
        )
    if not sentences:
        return "Nothing is certified: the vote is too close, or too few were cast."
    sure = "exactly" if result.details["exact"] else f"with {result.settings['confidence'] * 100:g}% confidence"
    return f"{' '.join(sentences)} This holds {sure}, for the ensemble of all subsets."


def masked_copies(result: Result, position: int) -> pd.DataFrame:
    """A few of the copies that were voted on, with the word and without it."""
    masks = np.unpackbits(result.arrays["masks"], axis=1, count=int(result.metrics["features"])).astype(bool)
    rows = np.concatenate([np.flatnonzero(masks[:, position] == kept)[:_COPIES_SHOWN] for kept in (True, False)])
    return pd.DataFrame(
        {
            "word": np.where(masks[rows, position], "kept", "hidden"),
            "vote": result.tables["votes"]["label"].to_numpy()[result.arrays["votes"][rows]],
            "copy": masked_texts(result.settings["text"], masks[rows], "▒"),
        }
    )


def changed_positions(clean: Result, edited: Result) -> tuple[int, ...] | None:
    """None if words were added or removed, which the certificate does not cover."""
    before, after = (result.tables["attributions"]["word"] for result in (clean, edited))
    return tuple(np.flatnonzero(before != after).tolist()) if len(before) == len(after) else None


def tampering_finding(clean: Result, edited: Result) -> str:
    if any(clean.settings[name] != edited.settings[name] for name in ("model", "drop_rate", "mask_token")):
        return "The two texts were explained by different ensembles. Explain the edit again."
    changed = changed_positions(clean, edited)
    if changed is None:
        return "The texts differ in length. The certificate covers replaced words, not added or removed ones."
    if not changed:
        return "The texts are the same. Replace a word or two on the right."
    replaced = counted(len(changed), "word")
    if clean.details["verdict"] == edited.details["verdict"]:
        return f"Replacing {replaced} **left the verdict as it was**."
    scores = edited.tables["attributions"]["score"]
    ranks = sorted(scores.rank(ascending=False, method="max", na_option="bottom")[list(changed)].astype(int))
    rows = clean.tables["certificate"].query(f"changed == {len(changed)}")
    shown = rows[rows["state"] == Explanation.WILL_SHOW]
    if len(shown):
        promised = f"at least {shown['certified'].iloc[0]:.0f} in the top {shown['top'].iloc[0]}"
    else:
        promised = (
            "no flip in the ensemble of all subsets" if (rows["state"] == Explanation.CANNOT_FLIP).any() else "nothing"
        )
    return (
        f"Replacing {replaced} **flipped the verdict**. Rank in the new explanation: **{', '.join(map(str, ranks))}** "
        f"of {len(scores)}. The first text's certificate promised {promised}."
    )


def faithfulness_finding(result: Result) -> str:
    metrics = result.metrics
    others = ", ".join(f"{EXPLAINERS[n]} {metrics[f'faithfulness_{n}']:.0%}" for n in ("lime", "shapley", "random"))
    tampered = f" that the {result.settings['scenario']} flipped" * (result.settings["scenario"] != "clean")
    return (
        f"Removing EnsembleSHAP's top {result.settings['removed_share']:.0%} of words flips "
        f"**{metrics['faithfulness_ensembleshap']:.0%}** of {counted(int(metrics['explained']), 'verdict')}{tampered}"
        f". Removing as many by other explainers flips: {others}."
    )


def comparison(result: Result) -> pd.DataFrame:
    table = result.tables["comparison"]
    shown = {"Explainer": table["explainer"].map(EXPLAINERS), "Flipped": table["faithfulness"].map("{:.0%}".format)}
    if "found" in table:
        shown["Changes in top 3"] = table["found"].map("{:.0%}".format)
    return pd.DataFrame(shown | {"Model calls per text": table["calls"].round().astype(int)})
