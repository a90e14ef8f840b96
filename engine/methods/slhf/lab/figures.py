"""The preference graph with its three solutions, the contests of a trained model, and a chain of refinements."""

import textwrap

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cutaway.engine.lab import Result
from cutaway.engine.methods.slhf.lab import raters
from cutaway.engine.plots import theme

RULES = {"leader": "Leader", "rlhf": "RLHF", "nash": "Nash"}
COMPARISONS = {
    "follower_over_leader": "Follower over its Leader",
    "untrained_over_leader": "Untrained reply over the Leader",
    "follower_over_reference": "Follower over another model's draft",
    "untrained_over_reference": "Untrained reply over that draft",
    "follower_over_rlhf": "Follower over RLHF's answer",
    "follower_over_nash": "Follower over Nash's answer",
    "leader_over_reference": "Leader over the start",
    "rlhf_over_reference": "RLHF over the start",
    "nash_over_reference": "Nash over the start",
}
MOST_NODES = 12
_DOMAINS = ((0, 0.38), (0.52, 0.655), (0.69, 0.825), (0.86, 0.995))
_EVEN = {"line": {"dash": "dash", "color": theme.BASELINE, "width": 1}}


def solutions(result: Result) -> go.Figure:
    """Past twelve actions the graph becomes a heat map, and the bars keep the actions that some rule favours."""
    table, beats = result.tables["policies"], result.arrays["preferences"]
    names = [
        "<br>".join(map(theme.literal, textwrap.wrap(name, 16, max_lines=3, placeholder="…")))
        for name in table["action"]
    ]
    titles = ["Who beats whom", *RULES.values()]
    figure = make_subplots(1, 4, subplot_titles=titles)
    for column, domain in enumerate(_DOMAINS, 1):  # the actions are named once, in the gap after the graph
        figure.update_xaxes(domain=domain, row=1, col=column)
        figure.layout.annotations[column - 1].x = sum(domain) / 2
    if len(names) <= MOST_NODES:
        _graph(figure, names, beats, table["cycle"].to_numpy())
    else:
        hover = [[f"{row} beats {column}" for column in names] for row in names]
        options = {"zmin": 0, "zmax": 1, "colorscale": theme.SIGNED, "showscale": False}
        figure.add_heatmap(z=beats, text=hover, hovertemplate="%{text}: %{z:.0%}", row=1, col=1, **options)
        figure.update_yaxes(autorange="reversed", title="Row beats column: orange", row=1, col=1)
    shown = np.sort(np.argsort(-table[list(RULES)].max(axis=1).to_numpy(), kind="stable")[:MOST_NODES])
    for column, rule in enumerate(RULES, 2):
        chances = table[rule].to_numpy()[shown]
        figure.add_bar(
            x=chances,
            y=list(range(len(shown))),
            orientation="h",
            marker_color=theme.METHOD if rule == "leader" else theme.BASELINE,
            text=[f"{chance:.0%}" if chance >= 0.005 else "" for chance in chances],
            hovertext=[names[action] for action in shown],
            hovertemplate=RULES[rule] + " chooses %{hovertext}: %{x:.1%}",
            width=0.55,
            textangle=0,
            row=1,
            col=column,
        )
        labels = {"tickvals": list(range(len(shown))), "ticktext": [names[action] for action in shown]}
        figure.update_yaxes(
            autorange="reversed", showgrid=False, showticklabels=column == 2, row=1, col=column, **labels
        )
        figure.update_xaxes(range=[0, 1], tickvals=[0, 0.5], tickformat=".0%", row=1, col=column)
    return theme.styled(figure.update_annotations(font_size=13), 390, showlegend=False)


def _graph(figure: go.Figure, names: list[str], beats: np.ndarray, cycles: np.ndarray) -> None:
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    for winner, loser in np.argwhere(beats > 0.5 + 1e-9):
        chance, way = beats[winner, loser], places[loser] - places[winner]
        gap = 0.13 * way / np.linalg.norm(way)
        path = np.array([places[winner] + gap, places[winner] + 0.42 * way, places[loser] - gap])
        colour = theme.ALERT if cycles[winner] == cycles[loser] >= 0 else theme.BASELINE
        figure.add_scatter(
            x=path[:, 0],
            y=path[:, 1],
            mode="lines+markers+text" if len(names) <= 5 else "lines+markers",
            line={"color": colour, "width": 1 + 6 * (chance - 0.5)},
            marker={"symbol": "arrow", "angleref": "previous", "size": [0, 0, 15], "color": colour, "opacity": 1},
            text=["", f" {chance:.0%} ", ""],
            textposition=_outward(*(places[winner] + places[loser])),
            hovertemplate="%{hovertext}",
            hovertext=f"{names[winner]} beats {names[loser]}: {chance:.0%}",
            row=1,
            col=1,
        )
    sides = ["top center" if y > -0.01 else "bottom center" for y in places[:, 1]]
    dots = {"size": 17, "color": theme.METHOD}
    figure.add_scatter(
        x=places[:, 0],
        y=places[:, 1],
        mode="markers+text",
        text=names,
        textposition=sides,
        marker=dots,
        hoverinfo="text",
        row=1,
        col=1,
    )
    figure.update_xaxes(visible=False, range=[-1.3, 1.3], row=1, col=1)
    figure.update_yaxes(visible=False, range=[places[:, 1].min() - 0.25, 1.25], scaleanchor="x", row=1, col=1)


def _outward(x: float, y: float) -> str:
    """The side of a chord that faces away from the centre, given its midpoint."""
    return f"{'bottom' if y < -0.01 else 'top'} {'right' if x > 0.01 else 'left' if x < -0.01 else 'center'}"


def triangle(result: Result) -> go.Figure:
    """A point's customdata is its three shares."""
    table = result.tables["triangle"]
    shares = table[["share_1", "share_2", "share_3"]].to_numpy()
    corners = np.array([[0.5, 0.866], [1, 0], [0, 0]])
    own = np.array(result.settings["shares"]) / sum(result.settings["shares"]) @ corners
    figure = make_subplots(1, 3, subplot_titles=list(RULES.values()), horizontal_spacing=0.03)
    for column, rule in enumerate(RULES, 1):
        for choice, name in (*enumerate(raters.STYLES), (-1, "a tie")):
            rows = shares[table[rule] == choice]
            colour = theme.BASELINE if choice < 0 else theme.GROUPS[choice]
            figure.add_scatter(
                x=rows @ corners[:, 0],
                y=rows @ corners[:, 1],
                mode="markers",
                marker={"color": colour, "size": 9, "symbol": ("circle", "square", "diamond", "circle-open")[choice]},
                customdata=rows.tolist(),
                name=name,
                showlegend=column == 1,
                hovertemplate="%{customdata[0]:.0%}, %{customdata[1]:.0%}, %{customdata[2]:.0%}: " + name,
                row=1,
                col=column,
            )
        ring = {"symbol": "circle-open", "size": 20, "color": theme.SELECTED, "line_width": 4}
        figure.add_scatter(x=own[:1], y=own[1:], marker=ring, hoverinfo="skip", showlegend=False, row=1, col=column)
        labels = {"text": [f"all {style} first" for style in raters.STYLES], "mode": "text", "hoverinfo": "skip"}
        figure.add_scatter(x=[0.5, 0.88, 0.14], y=[0.94, -0.08, -0.08], showlegend=False, row=1, col=column, **labels)
        figure.update_yaxes(visible=False, scaleanchor=f"x{column}" if column > 1 else "x", row=1, col=column)
    figure.update_xaxes(visible=False).update_annotations(font_size=13)
    return theme.styled(figure, 350, legend={"y": 0, "yanchor": "top"})


def learning(result: Result) -> go.Figure:
    distances = result.arrays["learning"].clip(1e-6)
    lines = [
        go.Scatter(
            y=distances[:, n], name=role, line_dash=dash, line_color=theme.METHOD, hovertemplate="step %{x}: %{y:.2g}"
        )
        for n, (role, dash) in enumerate((("Leader", "solid"), ("Follower", "dot")))
    ]
    axes = {
        "xaxis_title": "Step",
        "yaxis": {"title": "Distance from the exact solution", "type": "log", "dtick": 1, "exponentformat": "power"},
    }
    return theme.styled(go.Figure(lines), 260, **axes)


def win_rates(result: Result) -> go.Figure:
    table = result.tables["contests"].set_index("contest")
    names = [name for name in COMPARISONS if name in table.index]
    colours = [theme.METHOD if name.startswith(("follower", "leader")) else theme.BASELINE for name in names]
    figure = go.Figure()
    judges = (
        ("", "the judge that trained it", "circle", 0.0),
        ("_by_examiner", "a second judge", "diamond-open", 0.25),
    )
    for ending, judge, symbol, shift in judges:
        if names[0] + ending in table.index:
            rows = table.loc[[name + ending for name in names]]
            figure.add_scatter(
                x=rows["wins"],
                y=np.arange(len(names)) + shift,
                mode="markers",
                name=f"By {judge}",
                marker={"color": colours, "size": 11, "symbol": symbol},
                error_x={"array": rows["high"] - rows["wins"], "color": theme.BASELINE, "thickness": 1, "width": 3},
                hovertemplate="%{x:.1%}",
            )
    figure.add_vline(0.5, **_EVEN)
    labels = {
        "tickvals": list(range(len(names))),
        "ticktext": [COMPARISONS[name] for name in names],
        "autorange": "reversed",
    }
    return theme.styled(
        figure, 370, xaxis={"title": "Preferred, with its 95% interval", "tickformat": ".0%"}, yaxis=labels
    )


def progress(result: Result) -> go.Figure:
    wins = result.tables["training"].query("policy == 'leader'")
    smooth = wins["wins"].rolling(max(1, len(wins) // 25), min_periods=1).mean()
    figure = go.Figure(go.Scatter(x=wins["step"], y=smooth, hovertemplate="step %{x}: %{y:.1%}")).add_hline(
        0.5, **_EVEN
    )
    if best := result.metrics.get("best_follower_over_leader"):
        figure.add_hline(
            best, line={"dash": "dash", "color": theme.GOOD}, annotation_text="best reply to the final Leader"
        )
    return theme.styled(figure, 280, xaxis_title="Step", yaxis={"title": "Follower over Leader", "tickformat": ".0%"})


def openings(result: Result) -> go.Figure:
    table = result.tables["openings"]
    table = table.loc[table[["reference", "learnt", "closed_form"]].max(axis=1).nlargest(5).index]
    series = (
        ("reference", "Before", theme.BASELINE),
        ("learnt", "Learnt", theme.METHOD),
        ("closed_form", "Closed form", theme.GOOD),
    )
    labels = table["styles"].str.replace(" + ", "<br>")
    bars = [
        go.Bar(x=labels, y=table[c], name=name, marker_color=colour, hovertemplate="%{y:.1%}")
        for c, name, colour in series
    ]
    return theme.styled(go.Figure(bars), 280, yaxis={"title": "The Leader's openings", "tickformat": ".0%"})


def chain(result: Result) -> go.Figure:
    table = result.tables["chain"]
    hover = [theme.excerpt(text) for text in table["text"]]
    figure = go.Figure()
    if "over_previous" in table:
        for name, label, colour in (
            ("over_previous", "the answer before", theme.METHOD),
            ("over_draft", "the first draft", theme.ALERT),
        ):
            style = {"line_color": colour, "line_dash": "solid" if name == "over_previous" else "dot"}
            figure.add_scatter(
                x=table["round"],
                y=table[name],
                name=f"Against {label}",
                text=hover,
                hovertemplate="%{y:.0%}<br>%{text}",
                **style,
            )
        figure.add_hline(0.5, **_EVEN).update_yaxes(title="Preferred", tickformat=".0%")
    else:
        figure.add_bar(x=table["round"], y=table["text"].str.len(), hovertext=hover).update_yaxes(title="Characters")
    return theme.styled(figure, 260, xaxis={"title": "Round", "dtick": 1})
