"""Figures made of pictures: the grid of each sampler's images, and the particles' family tree."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image
from plotly.graph_objects import Figure

from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab.settings import NAMES
from cutaway.engine.plots import theme

_ROW_HEIGHT, _TALLEST = 92, 470


def image_grid(result: Result) -> Figure:
    """A row of pictures per sampler. While a run goes on, the last row holds the model's current guesses."""
    rows = result.details["rows"]
    strips = [result.arrays[f"strip_{row}"] for row in rows]
    height, width = strips[0].shape[1:3]
    gap, columns = max(2, width // 12), max(map(len, strips))
    sheet = np.zeros((len(rows), height + gap, columns, width + gap, 4), np.uint8)
    for row, pictures in enumerate(strips):
        sheet[row, :height, : len(pictures), :width, :3] = pictures.swapaxes(0, 1)
        sheet[row, :height, : len(pictures), :width, 3] = 255
    source = data_address(sheet.reshape(len(rows) * (height + gap), -1, 4))
    labels = result.details.get("columns", [])
    across = {"tickvals": [n * (width + gap) + width / 2 for n in range(len(labels))], "ticktext": labels}
    down = {"tickvals": [n * (height + gap) + height / 2 for n in range(len(rows))]}
    down["ticktext"] = [_row_label(result, row) for row in rows]
    plain = {"showgrid": False, "fixedrange": True, "constrain": "domain", "tickmode": "array"}
    return theme.unchecked(
        [{"type": "image", "source": source, "hoverinfo": "skip"}],
        min(40 + _ROW_HEIGHT * len(rows), _TALLEST),
        margin={"t": 8},
        xaxis=plain | across | {"side": "top", "constraintoward": "left", "tickangle": 0},
        yaxis=plain | down | {"constraintoward": "top"},
    )


def family_tree(result: Result, sampler: str, search: int = 0) -> Figure:
    """Particles down, transitions across. A line joins each to its parent; one that has no child died there."""
    family = result.tables["family"]
    family = family[(family["sampler"] == sampler) & (family["search"] == search)]
    last, count = family["transition"].max(), family["particle"].max() + 1
    parent = family["parent"].to_numpy().reshape(last, count)
    alive = np.zeros((last, count), bool)
    alive[-1] = True
    for n in range(last - 1, 0, -1):
        alive[n - 1, parent[n, alive[n]]] = True

    guesses = result.arrays.get(f"guesses_{sampler}") if search == 0 else None
    has_pictures = guesses is not None and guesses.shape[1] == count
    shift = 0.2 * has_pictures  # the dot stands to the right of its picture

    def links(chosen: np.ndarray, colour: str, width: float) -> dict[str, Any]:
        step, particle = np.nonzero(chosen)
        gaps = np.full(len(step), np.nan)
        x = np.stack([step + shift, step + 1 - shift, gaps], 1)
        y = np.stack([parent[step, particle] + 1, particle + 1, gaps], 1)
        line = {"color": colour, "width": width}
        return {"type": "scatter", "mode": "lines", "x": x.ravel(), "y": y.ravel(), "line": line, "hoverinfo": "skip"}

    nodes = {
        "type": "scatter",
        "mode": "markers",
        "x": family["transition"].to_numpy() + shift,
        "y": family["particle"].to_numpy() + 1,
        "customdata": family[["reward", "weight", "time"]].to_numpy(),
        "hovertemplate": "particle %{y} · t = %{customdata[2]:.2f}<br>reward %{customdata[0]:.3g} · "
        "weight %{customdata[1]:.2f}<extra></extra>",
        "marker": {
            "size": 6 + 26 * np.sqrt(family["weight"].to_numpy()),
            "color": family["reward"].to_numpy(),
            "colorscale": theme.AMOUNT,
            "opacity": 1,
            "line": {"width": 1, "color": theme.BASELINE},
            "colorbar": {"title": {"text": "reward"}, "thickness": 10, "outlinewidth": 0},
        },
    }
    frame = {"xref": "x", "yref": "y", "sizex": 0.3, "sizey": 0.94, "xanchor": "center", "yanchor": "middle"}
    pictures = [
        frame | {"source": data_address(guesses[n, place]), "x": n + 0.95, "y": place + 1}
        for n, place in np.ndindex(last, count)
        if guesses is not None and has_pictures
    ]
    sizes = 1 / np.square(family["weight"].to_numpy().reshape(last, count)).sum(1)
    times = family["time"].unique()
    labels = ["noise", *(f"t = {t:.2f}<br>{size:.1f} effective" for t, size in zip(times, sizes, strict=True))]
    every = -(-last // 10)
    return theme.unchecked(
        [links(~alive, "rgba(138,145,158,0.45)", 1), links(alive, colour_of(sampler), 2.2), nodes],
        int(min(700, 90 + count * (48 if has_pictures else 30))),
        showlegend=False,
        images=pictures,
        margin={"t": 8},
        xaxis={"tickvals": list(range(last + 1))[::every], "ticktext": labels[::every], "showgrid": False},
        yaxis={"title": {"text": "particle"}, "range": [count + 0.7, 0.3], "showgrid": False, "tickformat": "d"},
    )


def png_bytes(pixels: np.ndarray) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(content, "PNG")
    return content.getvalue()


def data_address(pixels: np.ndarray) -> str:
    return "data:image/png;base64," + base64.b64encode(png_bytes(pixels)).decode()


def _row_label(result: Result, row: str) -> str:
    name = f"<b>{NAMES[row]}</b>" if row == "glass" else NAMES[row]
    measured = [
        f"{m} {result.metrics[f'{m}_{row}']:.2f}" for m in ("spread", "reward") if f"{m}_{row}" in result.metrics
    ]
    return "<br>".join([name, *measured])


def colour_of(name: str) -> str:
    return theme.METHOD if name in ("glass", "glass_euler", "guided") else theme.BASELINE
