"""Each experiment's main figure, the line charts, and the figures on the plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ImageColor
from plotly.graph_objects import Figure

from cutaway.engine.errors import CutawayError, suggest
from cutaway.engine.lab import Result
from cutaway.engine.methods.glass.lab import image_figures
from cutaway.engine.methods.glass.lab.image_figures import colour_of, data_address
from cutaway.engine.methods.glass.lab.settings import NAMES
from cutaway.engine.plots import theme
from cutaway.engine.plots.animation import animated

SAMPLERS = ("glass", "ode", "sde", "ancestral", "sde2")
TASKS = {"posterior": "Posterior", "transition": "One transition", "sample": "Whole samples", "value": "Value"}
_STYLES = {
    "glass": ("solid", "circle"),
    "glass_euler": ("dot", "circle-open"),
    "ode": ("dashdot", "diamond"),
    "sde": ("solid", "square"),
    "ancestral": ("dot", "triangle-up"),
    "sde2": ("dash", "star"),
    "best_of_n": ("dashdot", "diamond"),
}
Trace = dict[str, Any]
_THIN_PATHS = {"ode": 150, "glass": 24}  # an SDE's scribbles would hide the rest, so it has fewer
_FEW_PATHS = 3
_LARGE_SHARE = 0.52
_FRAMES = 40
_CLICK_GRID = 23


def is_images(result: Result) -> bool:
    return result.details["space"] == "images"


def samples(result: Result, futures: Result | None = None, sampler: str | None = None, alone: bool = False) -> Figure:
    """One sampler's paths, large, with the others' beside it unless `alone`. `futures` is a glass.futures run."""
    if is_images(result):
        return image_figures.image_grid(result)
    drawn = [name for name in SAMPLERS if f"paths_{name}" in result.arrays]
    if (sampler := sampler or result.settings["sampler"]) not in drawn:
        raise CutawayError(f"This run has no paths by {sampler!r}. {suggest(sampler, drawn)}")
    names = [sampler, *(name for name in drawn if name != sampler and not alone)]
    times = np.linspace(0, 1, _FRAMES + 1)
    clouds = [_resampled(result, name, times)[:, : None if name == sampler else 120] for name in names]
    traces = [
        _dots(cloud[-1], panel, colour_of(name), 5 if panel == 1 else 3, 0.6)
        for panel, (name, cloud) in enumerate(zip(names, clouds, strict=True), 1)
    ]
    for panel, name in enumerate(names, 1):
        traces += _trails(result, name, panel)
    if futures and f"draws_{sampler}" in futures.arrays:
        traces += _fan(futures, sampler, 1)
    errors = [f"{result.metrics[f'error_{name}']:.3f}" for name in names]
    titles = [f"{NAMES[name]} · {error}" for name, error in zip(names, errors, strict=True)]
    titles[0] = f"<b>{NAMES[sampler]}</b> · error {errors[0]}"
    frames = {f"{t:.3f}".rstrip("0").rstrip("."): [_xy(cloud[n]) for cloud in clouds] for n, t in enumerate(times)}
    figure = animated(_panels(result, traces, titles, 440, first_is_large=True), frames, "time t = ", 70)
    return figure.update_layout(margin_t=20, sliders=[{"pad": {"t": 8}}], updatemenus=[{"pad": {"t": 26}}])


def posterior(result: Result) -> Figure:
    if is_images(result):
        return image_figures.image_grid(result)
    names = [name for name in ("sde", "sde2", "glass") if f"draws_{name}" in result.arrays]
    names, traces = list(dict.fromkeys([*names, result.settings["sampler"]])), []
    for panel, name in enumerate(names, 1):
        if "exact" in result.arrays:
            traces.append(_outline(result, "exact", panel))
        traces.append(_dots(result.arrays[f"draws_{name}"], panel, colour_of(name), 4, 0.55))
        traces.append(_mark(result.details["mean"], panel, "posterior mean", "diamond-open"))
        traces.append(_mark(result.details["point"], panel, "noisy point"))
        if "exact" in result.arrays:
            traces.append(_click_grid(result, panel))
    titles = [f"<b>{NAMES[name]}</b> · error {result.metrics[f'error_{name}']:.3f}" for name in names]
    return _panels(result, traces, titles, 340)


def steering(result: Result) -> Figure:
    if is_images(result):
        return image_figures.image_grid(result)
    own = result.settings["sampler"]
    names = [name for name in dict.fromkeys(("best_of_n", "sde2", "glass", own)) if f"draws_{name}" in result.arrays]
    traces = []
    for panel, name in enumerate(names, 1):
        traces.append(_dots(result.arrays[f"draws_{name}"], panel, colour_of(name), 4, 0.5))
        if "target" in result.details:
            traces.append(_mark(result.details["target"], panel, "target"))
        if corners := result.details.get("region"):
            traces.append(_lines(np.array([*corners, corners[0]])[:, None], panel, theme.ALERT, 2))
    titles = [f"<b>{NAMES[name]}</b> · reward {result.metrics[f'reward_{name}']:.2f}" for name in names]
    return _panels(result, traces, titles, 320)


def reward_curves(result: Result, lit: Sequence[str] = ()) -> Figure:
    """Reward against counted calls and, where the data's density is known, that of the winners. `lit` dims the rest."""
    curve, traces = result.tables["curve"], []
    has_density, budgets = "log_density" in curve, sorted(set(curve["budget"]))
    for place, (name, rows) in enumerate(curve.groupby("sampler", sort=False)):
        (dash, symbol), colour = _STYLES[name], colour_of(name)
        x = rows["budget"].to_numpy() * 1.015 ** (place - 2)  # apart, so that the intervals do not hide each other
        line = _line(x, rows["reward"].to_numpy(), NAMES[name], {"color": colour, "dash": dash, "width": 1.5})
        line |= {"mode": "lines+markers", "marker": {"symbol": symbol, "size": 9}}
        line["line"]["width"], line["opacity"] = 3 if name == "glass" else 1.5, 0.15 if lit and name not in lit else 1
        line["customdata"] = np.column_stack([rows["particles"], rows["steps"] * rows["inner_steps"]])
        split = "<br>%{customdata[0]} particles, at %{customdata[1]} calls each<extra></extra>"
        bars = {"array": (rows["reward_high"] - rows["reward"]).to_numpy(), "thickness": 1, "width": 3, "color": colour}
        traces.append(line | {"error_y": bars, "hovertemplate": f"{NAMES[name]}: reward %{{y:.3g}}{split}"})
        if has_density:
            beside = {"y": rows["log_density"].to_numpy(), "xaxis": "x2", "yaxis": "y2", "showlegend": False}
            traces.append(line | beside | {"hovertemplate": f"{NAMES[name]}: log density %{{y:.3g}}{split}"})
    across = {"type": "log", "title": {"text": "model calls for one search"}, "tickvals": budgets}
    layout: dict[str, Any] = {"xaxis": across, "yaxis": {"title": {"text": "best reward (higher is better)"}}}
    if has_density:
        level = np.repeat(result.metrics["log_density_exact"], 2)
        real = _line(np.array(budgets)[[0, -1]], level, "Real data", {"color": theme.GOOD, "dash": "dash"})
        traces.append(real | {"xaxis": "x2", "yaxis": "y2"})
        layout |= {"xaxis": across | {"domain": [0, 0.58]}, "xaxis2": across | {"domain": [0.68, 1], "anchor": "y2"}}
        layout["yaxis2"] = {"title": {"text": "log density of the winners"}, "anchor": "x2"}
    return theme.unchecked(traces, 400, showlegend=True, meta={"least_width": 620}, **layout)


def futures(result: Result) -> Figure:
    """One state's futures by each sampler, over the exact law that it aims at, with GLASS's inner flow."""
    names, traces = ["ode", "sde", "glass"], []
    for panel, name in enumerate(names, 1):
        traces.append(_outline(result, "exact" if name == "glass" else "exact_sde", panel))
        traces.append(_dots(result.arrays[f"draws_{name}"], panel, theme.SELECTED, 9 if name == "ode" else 3, 0.5))
    flow = result.arrays["inner_flow"]
    traces += [_lines(flow, 3, theme.METHOD, 1.2), _dots(flow[0], 3, theme.METHOD, 6, 1, "circle-open")]
    traces.append(_dots(flow[-1], 3, theme.METHOD, 6, 1))
    traces += [_mark(result.details["point"], panel, "the state") for panel in (1, 2, 3)]
    titles = [f"<b>{NAMES[name]}</b> · error {result.metrics[f'error_{name}']:.3f}" for name in names]
    return _panels(result, traces, ["<b>ODE</b> · one future", *titles[1:]], 300)


def training(result: Result) -> Figure:
    """The network's samples at each snapshot."""
    snapshots, steps = result.arrays["snapshots"], result.tables["snapshots"]["step"]
    traces = [_dots(snapshots[-1], 1, theme.METHOD, 3, 0.6)]
    figure = _panels(result, traces, [f"Samples, from {len(snapshots)} snapshots up to step {steps.iloc[-1]:,}"], 400)
    return animated(figure, {str(n): [_xy(each)] for n, each in zip(steps, snapshots, strict=True)}, "step ", 350)


def error_curves(result: Result, task: str = "posterior") -> Figure:
    """Error against counted calls, with 95% bands over seeds."""
    if task not in TASKS:
        raise CutawayError(f"There is no task {task!r}. {suggest(task, TASKS)}")
    curves = result.tables["curves"]
    curves, traces = curves[curves["task"] == task], []
    calls = np.unique(curves["model_calls"][curves["model_calls"] > 0])
    for name, rows in curves.groupby("sampler", sort=False):
        if name not in _STYLES:
            line = {"dash": "dash", "color": theme.GOOD if name == "floor" else theme.ALERT}
            traces.append(_line(calls[[0, -1]], np.repeat(rows["error"].to_numpy(), 2), NAMES[name], line))
            continue
        x, error, colour = rows["model_calls"].to_numpy(), rows["error"].to_numpy(), colour_of(name)
        low = np.maximum(rows["low"].to_numpy(), error / 3)  # a log axis has no room for 0
        band = _line(np.r_[x, x[::-1]], np.r_[rows["high"], low[::-1]], NAMES[name], {"width": 0})
        band |= {"fill": "toself", "fillcolor": colour + "22", "showlegend": False, "hoverinfo": "skip"}
        dash, symbol = _STYLES[name]
        curve = _line(x, error, NAMES[name], {"color": colour, "dash": dash})
        traces += [
            band | {"hovertemplate": None},
            curve | {"mode": "lines+markers", "marker": {"symbol": symbol, "size": 8}},
        ]
    measure = "root mean square error of the value" if task == "value" else "sliced Wasserstein distance"
    return theme.unchecked(
        traces,
        400,
        margin={"t": 64},
        xaxis={"type": "log", "title": {"text": "model calls per sample"}, "tickvals": calls.tolist()},
        yaxis={"type": "log", "title": {"text": measure}, "dtick": "D2", "tickformat": "~g"},
    )


def inner_clock(result: Result) -> Figure:
    """The time t* at which the model is asked, at each inner time s."""
    calls, (_, t_next) = result.tables["inner_calls"], result.details["times"]
    asked = _line(
        calls["inner_time"].to_numpy(), calls["model_time"].to_numpy(), "model is asked", {"color": theme.METHOD}
    )
    end = _line(np.array([0, 1]), np.array([t_next] * 2), "jump ends", {"color": theme.BASELINE, "dash": "dash"})
    axes = {
        "xaxis": {"title": {"text": "share of the jump done"}},
        "yaxis": {"range": [0, 1.02], "title": {"text": "time (1 is data)"}},
    }
    return theme.unchecked([asked | {"mode": "lines+markers"}, end], 300, **axes)


def training_curve(result: Result, table: str) -> Figure:
    """`loss`, or the samples' error at the `snapshots`."""
    rows, is_loss = result.tables[table], table == "loss"
    name = "flow-matching loss" if is_loss else "error of the samples"
    traces = [_line(rows["step"].to_numpy(), rows.iloc[:, 1].to_numpy(), name, {"color": theme.METHOD})]
    if not is_loss:
        exact = np.repeat(result.metrics["error_exact_denoiser"], 2)
        line = {"color": theme.BASELINE, "dash": "dash"}
        traces.append(_line(rows["step"].to_numpy()[[0, -1]], exact, "with the exact denoiser", line))
    y_axis = {} if is_loss else {"rangemode": "tozero"}
    return theme.unchecked(traces, 195, showlegend=True, xaxis={"title": {"text": "step"}}, yaxis=y_axis)


def _line(x: np.ndarray, y: np.ndarray, name: str, line: dict[str, Any]) -> dict[str, Any]:
    labels = {"name": name, "legendgroup": name, "hovertemplate": f"{name}: %{{y:.3g}} at %{{x:.3~g}}<extra></extra>"}
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "line": line} | labels


def _panels(
    result: Result, traces: list[Trace], titles: Sequence[str], height: int, *, first_is_large: bool = False
) -> Figure:
    """Square panels that share their range. Axes are equal unless the data's two units differ greatly."""
    box, layout = result.arrays["box"] if "box" in result.arrays else _around(traces), dict[str, Any]()
    width, tall = box[1] - box[0]
    is_equal = 1 / 3 < width / tall < 3
    half = np.full(2, max(width, tall) / 2) if is_equal else np.array([width, tall]) / 2
    x_range, y_range = np.stack([box.mean(0) - half, box.mean(0) + half], 1).tolist()
    x_name, y_name = (theme.literal(name[:30]) if name not in ("x", "y") else "" for name in result.details["axes"])
    for number in range(1, len(titles) + 1):
        axis, style = _suffix(number), {"constrain": "domain", "showgrid": False, "nticks": 5}
        style |= {"showline": True, "mirror": True, "linecolor": theme.GRID}
        domain = [(number - 1) / len(titles) + 0.006, number / len(titles) - 0.006]
        layout[f"xaxis{axis}"] = style | {"domain": domain, "range": x_range, "anchor": f"y{axis}"}
        layout[f"xaxis{axis}"]["title"] = {"text": x_name}
        layout[f"yaxis{axis}"] = style | {"range": y_range, "anchor": f"x{axis}", "showticklabels": number == 1}
        layout[f"yaxis{axis}"] |= {"scaleanchor": f"x{axis}", "scaleratio": float(half[0] / half[1])}
        if first_is_large:
            across, down = _beside_the_first(number, len(titles))
            layout[f"xaxis{axis}"] |= {"domain": across, "showticklabels": False, "automargin": False}
            layout[f"yaxis{axis}"]["domain"] = down
            layout[f"xaxis{axis}"]["title"] = {"text": x_name * (number == 1), "standoff": 0}
    layout["yaxis"]["title"] = {"text": y_name}
    heading = {"x": 0.5, "y": 1, "yanchor": "bottom", "showarrow": False}
    layout["annotations"] = [
        heading | {"text": title, "xref": f"x{_suffix(n)} domain", "yref": f"y{_suffix(n)} domain"}
        for n, title in enumerate(titles, 1)
    ]
    layout["images"] = _backdrops(result, len(titles)) if "density" in result.arrays else []
    room = {"least_width": 860} if sum(name.startswith("xaxis") for name in layout) > 2 else {}  # for the titles
    return theme.unchecked(traces, height, showlegend=False, uirevision=result.id, meta=room, **layout)


def _beside_the_first(number: int, count: int) -> tuple[list[float], list[float]]:
    """A panel's domain across and down. The small ones stand two by two."""
    if number == 1:
        return [0, _LARGE_SHARE if count > 1 else 1], [0, 1]
    (row, column), width = divmod(number - 2, 2), (1 - _LARGE_SHARE) / 2
    return [_LARGE_SHARE + column * width + 0.01, _LARGE_SHARE + (column + 1) * width], [
        0.535 - row * 0.535,
        1 - row * 0.535,
    ]


def _around(traces: list[Trace]) -> np.ndarray:
    points = np.concatenate([np.column_stack([trace["x"], trace["y"]]) for trace in traces])
    low, high = np.nanquantile(points, [0.002, 0.998], axis=0).astype(float)
    room = 0.08 * np.where(high > low, high - low, (high - low).max() or 1)
    return np.stack([low - room, high + room])


def _resampled(result: Result, name: str, times: np.ndarray) -> np.ndarray:
    """The paths at even times, by straight lines between their states."""
    known, states = result.arrays[f"times_{name}"], result.arrays[f"paths_{name}"]
    place = np.interp(times, known, np.arange(len(known)))
    before = np.minimum(place.astype(int), len(known) - 2)
    share = (place - before)[:, None, None]
    return (1 - share) * states[before] + share * states[before + 1]


def _trails(result: Result, name: str, panel: int) -> list[Trace]:
    """Thin paths and one bold one. In the large panel it has a dot to click wherever a transition starts."""
    paths, steps, colour = result.arrays[f"paths_{name}"], result.settings["steps"], colour_of(name)
    count = _THIN_PATHS.get(name, _FEW_PATHS) // (1 if panel == 1 else 3)
    thin = _lines(paths[:, : count + 1], panel, colour, 1) | {"opacity": 0.3}
    is_scribble = name not in _THIN_PATHS
    bold = _lines(paths[:, :1], panel, colour, (3 if panel == 1 else 2) / (1 + is_scribble))
    if panel > 1:
        return [thin, bold]
    states = _resampled(result, name, np.arange(steps + 1) / steps)[:, 0]
    ends = _dots(states[[0, -1]], panel, colour, 8, 1) | {
        "mode": "markers+text",
        "text": ["<b>noise</b>", "<b>sample</b>"],
    }
    marks: Trace = _dots(states[:-1], panel, colour, 8, 1) | {
        "customdata": [[name, 0, step] for step in range(steps)],
        "marker": {"color": colour, "size": 12, "line": {"width": 1.5, "color": "white"}},
        "hoverinfo": "text",
        "hovertext": [f"The state at t = {step / steps:.2f}" for step in range(steps)],
    }
    return [thin, bold, ends | {"textposition": ["top center", "bottom center"]}, marks]


def _fan(futures: Result, name: str, panel: int) -> list[Trace]:
    point, later = np.array(futures.details["point"]), futures.arrays[f"draws_{name}"][: 1 if name == "ode" else 40]
    rays = _lines(np.stack([np.broadcast_to(point, later.shape), later]), panel, theme.SELECTED, 1)
    rays["opacity"] = 1 if name == "ode" else 0.45
    return [rays, _dots(later, panel, theme.SELECTED, 8 if name == "ode" else 5, 1), _mark(point, panel, "the state")]


def _backdrops(result: Result, panels: int) -> list[dict[str, Any]]:
    """The data's density under each panel. It is a picture, since Plotly drops a heat map while it animates."""
    density, (low, high) = result.arrays["density"].astype(float), result.arrays["box"]
    pixels = np.empty((*density.shape, 4), np.uint8)
    pixels[..., :3], pixels[..., 3] = ImageColor.getrgb(theme.GOOD), 115 * np.sqrt(density[::-1])
    cell = (high - low) / (len(density) - 1)
    (left, bottom), (width, height) = (low - cell / 2).tolist(), (high - low + cell).tolist()
    picture = {"source": data_address(pixels), "layer": "below", "sizing": "stretch"}
    place = {"x": left, "y": bottom + height, "sizex": width, "sizey": height}
    return [picture | place | {"xref": f"x{_suffix(n)}", "yref": f"y{_suffix(n)}"} for n in range(1, panels + 1)]


def _outline(result: Result, array: str, panel: int) -> Trace:
    """Dashed rings around the regions that hold 50% and 90% of an exact law."""
    density = result.arrays[array].astype(float)
    ordered = np.sort(density.ravel())[::-1]
    inner, outer = ordered[np.searchsorted(ordered.cumsum(), np.array([0.5, 0.9]) * ordered.sum())]
    gap = max(inner - outer, 0.01)
    (x0, y0), (dx, dy) = result.arrays["box"][0], np.diff(result.arrays["box"], axis=0)[0] / (len(density) - 1)
    return _on(panel) | {
        "type": "contour",
        "z": ((density - outer) / gap).astype(np.float32),
        **{"x0": x0, "y0": y0, "dx": dx, "dy": dy},
        "contours": {"start": 0, "end": 1.01, "size": 1, "coloring": "none"},
        "autocontour": False,
        "showscale": False,
        "line": {"color": theme.ALERT, "dash": "dash", "width": 1.5},
    }


def _click_grid(result: Result, panel: int) -> Trace:
    """Unseen points across the panel, since Plotly reports no click on empty space."""
    low, high = result.arrays["box"]
    x, y = np.linspace(low, high, _CLICK_GRID).T
    places = np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)
    hover = {"hoverinfo": "all", "hovertemplate": "Start from (%{x:.3g}, %{y:.3g})<extra></extra>"}
    return _dots(places, panel, theme.SELECTED, 10, 0) | hover | {"customdata": places.tolist()}


def _dots(points: np.ndarray, panel: int, colour: str, size: int, opacity: float, symbol: str = "circle") -> Trace:
    marker = {"color": colour, "size": size, "opacity": opacity, "symbol": symbol}
    return _on(panel) | _xy(points) | {"type": "scatter", "mode": "markers", "marker": marker}


def _mark(point: Any, panel: int, label: str, symbol: str = "x") -> Trace:
    return _dots(np.array([point]), panel, theme.ALERT, 11, 1, symbol) | {"hoverinfo": "text", "hovertext": label}


def _lines(states: np.ndarray, panel: int, colour: str, width: float) -> Trace:
    """One trace for many paths, given as (times, paths, 2)."""
    broken = np.concatenate([states, np.full_like(states[:1], np.nan)]).swapaxes(0, 1).reshape(-1, 2)
    return _on(panel) | _xy(broken) | {"type": "scatter", "mode": "lines", "line": {"color": colour, "width": width}}


def _xy(points: np.ndarray) -> Trace:
    # Half the bytes, unless the data lies so far from 0 that float32 would snap it to a lattice.
    is_near = np.nanmax(np.abs(points)) < 1000 * (np.nanmax(points, 0) - np.nanmin(points, 0)).min()
    x, y = np.ascontiguousarray(points.T, np.float32 if is_near else float)
    return {"x": x, "y": y}


def _on(panel: int) -> Trace:
    return {"xaxis": f"x{_suffix(panel)}", "yaxis": f"y{_suffix(panel)}", "hoverinfo": "skip"}


def _suffix(panel: int) -> str:
    return str(panel) if panel > 1 else ""
