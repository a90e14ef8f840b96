"""The scorecard's picture: each claim's interval against the bar that it has to pass."""

import numpy as np
import plotly.graph_objects as go

from cutaway.engine.lab.result import Result
from cutaway.engine.lab.studies.wording import in_words
from cutaway.engine.plots import theme

_LOOKS = {
    "holds": (theme.METHOD, "circle"),
    "unclear": (theme.BASELINE, "diamond"),
    "does not hold": (theme.ALERT, "x"),
}


def differences(result: Result) -> go.Figure:
    """The claims have different units, so each row is scaled to its own far end. Only its side of the line counts."""
    claims = result.tables["claims"].query("verdict != 'failed'")
    figure = go.Figure()
    for verdict, (colour, symbol) in _LOOKS.items():
        rows = claims[claims["verdict"] == verdict]
        sign = np.where(rows["better"] == "higher", 1, -1)
        middle, *ends = (sign * rows[name].to_numpy(float) - rows["margin"] for name in ("difference", "low", "high"))
        least, most = np.fmin(np.fmin(*ends), middle), np.fmax(np.fmax(*ends), middle)
        scale = np.maximum(np.maximum(abs(least), abs(most)), 1e-300)
        told = [in_words(row) for row in rows.to_dict("records")]
        figure.add_scatter(
            x=middle / scale,
            y=[theme.literal(words["Method"]) for words in told],
            error_x={"array": (most - middle) / scale, "arrayminus": (middle - least) / scale, "width": 0},
            customdata=rows["method"].tolist(),
            hovertext=["<br>".join(theme.excerpt(words[part]) for part in ("Claim", "Difference")) for words in told],
            hoverinfo="text",
            name=verdict,
            mode="markers",
            marker={"color": colour, "symbol": symbol, "size": 10},
        )
    order = [name for trace in figure.data for name in trace.y]
    figure.add_shape(type="line", x0=0, x1=0, y0=0, y1=1, yref="paper", line={"color": theme.BASELINE, "width": 1.5})
    sides = {"tickvals": [-0.55, 0.55], "ticktext": ["← short of the claim", "past it →"]}
    return theme.styled(
        figure,
        110 + 22 * max(len(claims), 2),
        showlegend=True,
        xaxis={"range": [-1.08, 1.08], "showgrid": False, "fixedrange": True, **sides},
        yaxis={"categoryorder": "array", "categoryarray": order[::-1], "type": "category", "fixedrange": True},
    )
