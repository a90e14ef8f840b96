"""Reward against what is kept, the support as it contracts, the three weights, and two checkpoints' likelihoods."""

import math
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cutaway.engine.lab import Result
from cutaway.engine.plots import theme
from cutaway.engine.plots.animation import animated

MEASURES = {
    "srr": "Share of the starting model's answers kept",
    "entropy": "Entropy, nats per token",
    "distinct_2": "Distinct token pairs",
    "self_bleu": "Self-BLEU (lower is more varied)",
    "kl": "KL from the start, nats per token",
}
_WEIGHTS = {"w_reward": "reward", "w_entropy": "entropy", "w_closeness": "closeness"}
_CORNERS = np.array([[0.5, 0.87], [0.0, 0.0], [1.0, 0.0]])
_PAIR = {"ppo": ("Plain PPO", theme.BASELINE), "cappo": ("CaPPO", theme.METHOD)}
_TRUTH = {"color": theme.GOOD, "dash": "dash", "width": 1.5}


def frontier(
    result: Result, measure: str = "srr", temperature: float | None = None, gain: str = "win_rate", height: int = 390
) -> go.Figure:
    """PPO at each KL weight as a line, and the other policies as points. `gain` is win_rate or reward."""
    table = result.tables["policies"]
    table = table[table["temperature"] == (temperature or table["temperature"].iloc[0])]
    line = table[table["kl_weight"].notna()].sort_values("kl_weight")
    labels = [f"{weight:g}" for weight in line["kl_weight"]]
    penalised = table[table["policy"].str.startswith("support")]
    series: list[tuple[pd.DataFrame, str, str, str, dict[str, Any]]] = [
        (line, "PPO, by KL penalty", theme.BASELINE, "circle", {"mode": "lines+markers+text", "text": labels}),
        (
            penalised,
            "PPO with a support penalty",
            theme.GOOD,
            "circle-open",
            {"mode": "lines+markers", "line_dash": "dot"},
        ),
    ]
    looks = {"start": (theme.BASELINE, "x"), "controller": (theme.ALERT, "square"), "cappo": (theme.METHOD, "star")}
    for row in table[table["kl_weight"].isna()].drop(penalised.index).itertuples():
        colour, symbol = looks.get(row.policy, (theme.METHOD, "diamond-open"))
        series.append((table.loc[[row.Index]], row.title, colour, symbol, {"mode": "markers"}))
    figure = go.Figure()
    for rows, name, colour, symbol, style in series:
        bars = {
            f"error_{axis}": {"array": rows[f"{of}_high"] - rows[of], "arrayminus": rows[of] - rows[f"{of}_low"]}
            | {"thickness": 1, "width": 0, "color": colour}
            for axis, of in (("x", gain), ("y", measure))
            if f"{of}_high" in rows
        }
        figure.add_scatter(
            x=rows[gain],
            y=rows[measure],
            name=name,
            marker={"color": colour, "symbol": symbol, "size": 17 if symbol == "star" else 9},
            line_color=colour,
            textposition="bottom left",
            hovertext=rows["title"],
            hovertemplate=f"%{{hovertext}}<br>{gain.replace('_', ' ')} %{{x:.3g}} · {MEASURES[measure]} %{{y:.3g}}",
            **style,
            **bars,
        )
    axis = (
        {"title": "Wins against the starting model", "tickformat": ".0%"}
        if gain == "win_rate"
        else {"title": "Mean reward"}
    )
    return theme.styled(figure, height, xaxis=axis, yaxis_title=MEASURES[measure])


def tracked_answers(result: Result) -> go.Figure:
    """The start's answers, best rewarded first, fading as each policy drops them; and CaPPO's weights."""
    wall, tau = result.tables["wall"], result.details["wall_threshold"]
    order = np.argsort(-wall["reward"].to_numpy(), kind="stable")
    rows, columns = np.divmod(np.arange(len(wall)), math.ceil(math.sqrt(1.2 * len(wall))))
    hover = [f"{theme.excerpt(a)}<br>reward {r:.2f}" for a, r in wall.loc[order, ["answer", "reward"]].to_numpy()]
    history = result.tables["training"].query("policy == 'cappo'")
    path = history[list(_WEIGHTS)].to_numpy() @ _CORNERS
    frames = {}
    for look in range(max(len(result.arrays[f"wall_{name}"]) for name in _PAIR)):
        done, changes = min(look * result.details["wall_every"], result.details["steps"]), []
        for name, (_, colour) in _PAIR.items():
            seen = result.arrays[f"wall_{name}"]
            is_kept = seen[min(look, len(seen) - 1), order] >= tau
            marker = {"symbol": "square", "size": 15, "color": colour, "opacity": np.where(is_kept, 1, 0.12).tolist()}
            changes.append({"marker": marker})
        trail, now = path[: max(done, 1)], path[[min(max(done, 1), len(path)) - 1]]
        frames[str(done)] = changes + [{"x": each[:, 0].tolist(), "y": each[:, 1].tolist()} for each in (trail, now)]

    figure = make_subplots(1, 3, subplot_titles=["Plain PPO", "CaPPO", "CaPPO's three weights"])
    last: list[Any] = list(frames.values())[-1]
    for column in (1, 2):
        points = {"x": columns, "y": -rows, "text": hover, "hoverinfo": "text", "mode": "markers"}
        figure.add_scatter(**points, **last[column - 1], row=1, col=column)
    third: dict[str, Any] = {"row": 1, "col": 3, "hoverinfo": "skip"}
    figure.add_scatter(**last[2], mode="markers", marker={"color": theme.METHOD, "size": 5, "opacity": 0.4}, **third)
    figure.add_scatter(**last[3], mode="markers", marker={"color": theme.SELECTED, "size": 12}, **third)
    outline, names = (
        _CORNERS[[0, 1, 2, 0]].T,
        {"text": ["  reward", "<br>entropy", "<br>closeness", ""], "cliponaxis": False},
    )
    places = {"textposition": ["middle right", "bottom center", "bottom center", "top center"], "mode": "lines+text"}
    figure.add_scatter(x=outline[0], y=outline[1], line={"color": theme.BASELINE}, **names, **places, **third)
    floor = result.details["floor"] * _CORNERS[0] + (1 - result.details["floor"]) * _CORNERS[1:]
    label = {"text": ["", "  limit"], "textposition": "middle right", "mode": "lines+text"}
    figure.add_scatter(x=floor[:, 0], y=floor[:, 1], line=_TRUTH, **label, **third)
    figure.update_xaxes(visible=False).update_yaxes(visible=False).update_annotations(font_size=14)
    figure.update_xaxes(range=[-0.2, 1.2], col=3).update_yaxes(range=[-0.12, 0.95], col=3)
    return animated(theme.styled(figure, 380, showlegend=False), frames, "Batch ", 350)


def curves(result: Result) -> go.Figure:
    panels = {
        "reward": "Reward",
        "entropy": "Entropy, and its target",
        "kl": "KL from the start",
        "srr": "Answers kept",
    }
    figure = make_subplots(1, 5, subplot_titles=[*panels.values(), "Entropy bonus (β)"], horizontal_spacing=0.05)
    for policy, (name, colour) in _PAIR.items():
        history = result.tables["training"][result.tables["training"]["policy"] == policy]
        for column, measure in enumerate([*panels, "beta"], 1):
            rows = history.reindex(columns=["batch", measure]).dropna()
            style = {"name": name, "line_color": colour, "legendgroup": name, "showlegend": column == 1}
            hover = {"mode": "lines", "hovertemplate": f"{name}, batch %{{x}}: %{{y:.3g}}"}
            figure.add_scatter(x=rows["batch"], y=rows[measure], **style, **hover, row=1, col=column)
    figure.add_hline(result.metrics["entropy_target"], line=_TRUTH, row=1, col=2)
    figure.update_xaxes(title="Batch").update_annotations(font_size=13).update_yaxes(rangemode="tozero", col=5)
    return theme.styled(figure, 260, legend_y=1.16)


def retention(result: Result) -> go.Figure:
    """SRR at every threshold."""
    support, figure = result.tables["support"], go.Figure()
    first, *others = (
        {"start": ("The start", theme.GOOD), **_PAIR}
        if "start" in support
        else {"before": ("Before", theme.BASELINE), "after": ("After", theme.METHOD)}
    ).items()
    for column, (name, colour) in (first, *others):
        values = np.sort(support[column])
        style = {"name": name, "line": {"color": colour, "shape": "vh"}, "hovertemplate": "%{y:.0%} at τ = %{x:.2f}"}
        figure.add_scatter(x=values, y=1 - np.arange(len(values)) / len(values), mode="lines", **style)
    tau = np.quantile(support[first[0]], result.settings["quantile"])
    figure.add_vline(tau, line=_TRUTH | {"color": theme.BASELINE}, annotation_text="τ")
    axes = {
        "xaxis_title": "Threshold, log-probability per token",
        "yaxis": {"title": "Answers kept", "tickformat": ".0%"},
    }
    return theme.styled(figure, 300, **axes)


def likelihoods(result: Result) -> go.Figure:
    """Each of the first model's answers, by how likely the two models find it."""
    support, figure = result.tables["support"], go.Figure()
    for is_kept, name, colour, symbol in ((True, "Kept", theme.METHOD, "circle"), (False, "Lost", theme.ALERT, "x")):
        rows = support[support["kept"] == is_kept]
        figure.add_scatter(
            x=rows["before"],
            y=rows["after"],
            name=f"{name}: {len(rows):,}",
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 7, "opacity": 0.75},
            text=[theme.excerpt(answer) for answer in rows["answer"]],
            hovertemplate="%{text}<br>before %{x:.2f} · after %{y:.2f}",
        )
    ends = [support["before"].min(), support["before"].max()]
    figure.add_scatter(x=ends, y=ends, name="No change", mode="lines", line={"color": theme.BASELINE, "width": 1})
    figure.add_hline(result.metrics["threshold"], line=_TRUTH, annotation_text="threshold τ")
    return theme.styled(
        figure, 390, xaxis_title="Log-probability per token, before", yaxis_title="Log-probability per token, after"
    )
