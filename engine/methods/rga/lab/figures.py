"""Label flips over the steps of each repair, confusion matrices, and each model's answer to a sentence."""

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cutaway.engine.lab import Result
from cutaway.engine.methods.rga.lab.data import error_rates
from cutaway.engine.methods.rga.lab.settings import MODELS, REPAIRS
from cutaway.engine.plots import theme

FORMS = {"triggered": "With the trigger", "clean": "Without it"}
_SHARE = {"tickformat": ".0%", "range": [-0.04, 1.04]}
_NUMBERED_CLASSES = 6


def flip_curves(result: Result, step: int | None = None, height: int = 360) -> go.Figure:
    """Per repair, the share of each class's triggered rows that are misjudged, over the weight of its ascent."""
    confusion, ascent = result.tables["confusion"], result.tables["ascent"]
    form = _forms(confusion)[0]
    rates = error_rates(confusion[confusion["form"] == form], ["model", "label", "step"]).sort_index()
    repairs = [name for name in REPAIRS if name in set(confusion["model"])]
    figure = make_subplots(
        2,
        len(repairs),
        shared_xaxes=True,
        shared_yaxes=True,
        row_heights=[0.76, 0.24],
        horizontal_spacing=0.025,
        vertical_spacing=0.06,
        subplot_titles=[REPAIRS[name] for name in repairs],
    )
    target, others = result.details.get("target"), iter([c for c in theme.GROUPS if c != theme.ALERT] * 6)
    colours = {name: theme.ALERT if name == target else next(others) for name in result.details["classes"]}
    for column, repair in enumerate(repairs, 1):
        for label, colour in colours.items():
            own, name = rates[repair, label], theme.literal(f"Truly {label}") + " (the target)" * (label == target)
            common = {"legendgroup": label, "row": 1, "col": column}
            figure.add_scatter(
                x=own.index,
                y=own,
                name=name,
                mode="lines",
                line={"color": colour, "width": 2.5},
                showlegend=column == 1,
                hovertemplate="%{y:.0%} misjudged at step %{x}<extra></extra>",
                **common,
            )
            if "retrained" in rates:
                figure.add_scatter(
                    x=[0, own.index[-1]],
                    y=[rates["retrained", label].iloc[0]] * 2,
                    mode="lines",
                    line={"color": colour, "width": 1, "dash": "dash"},
                    showlegend=False,
                    hovertemplate="%{y:.0%} after retraining<extra></extra>",
                    **common,
                )
        weights = ascent[ascent["model"] == repair]
        figure.add_scatter(
            x=weights["step"],
            y=weights["weight"],
            mode="lines",
            line={"color": theme.BASELINE, "width": 1.5},
            showlegend=False,
            hovertemplate="Ascent weight %{y:.3f} at step %{x}<extra></extra>",
            row=2,
            col=column,
        )
    figure.update_annotations(font_size=13).update_xaxes(title="Step", row=2).update_yaxes(_SHARE, row=1)
    figure.update_yaxes(title=f"{form.capitalize()} rows misjudged", row=1, col=1)
    figure.update_yaxes(range=[-0.1, 1.1], tickvals=[0, 1], row=2).update_yaxes(title="Push", row=2, col=1)
    line = {"color": theme.SELECTED, "width": 1}
    marks = [
        {
            "type": "line",
            "xref": f"x{column}".removesuffix("1"),
            "yref": "paper",
            "x0": step,
            "x1": step,
            "y0": 0,
            "y1": 1,
        }
        for column in range(1, len(repairs) + 1)
        if step is not None
    ]
    shapes = [mark | {"line": line} for mark in marks]
    return theme.styled(figure, height, legend={"y": 1.09}, margin={"t": 56}, shapes=shapes, meta={"least_width": 620})


def confusion_matrices(result: Result, step: int | None = None) -> go.Figure:
    """Each repair at a step (by default the last), beside retraining. Colour is the share of the true class."""
    confusion, classes = result.tables["confusion"], result.details["classes"]
    step = int(confusion["step"].max()) if step is None else step
    shown = confusion[
        (confusion["step"] == step) & confusion["model"].isin(REPAIRS) | (confusion["model"] == "retrained")
    ]
    models, forms = [name for name in MODELS if name in set(shown["model"])], _forms(confusion)
    titles = [MODELS[name] for name in models]
    figure = make_subplots(
        len(forms),
        len(models),
        shared_xaxes=True,
        shared_yaxes=True,
        subplot_titles=titles,
        horizontal_spacing=0.025,
        vertical_spacing=0.06,
    )
    names = [theme.literal(name) for name in classes]
    for row, form in enumerate(forms, 1):
        for column, model in enumerate(models, 1):
            own = shown[(shown["model"] == model) & (shown["form"] == form)]
            counts = own.pivot(index="label", columns="answer", values="rows").reindex(index=classes, columns=classes)
            cells = counts.fillna(0).to_numpy(dtype=int)
            signs = [[-1 if answer == label else 1 for answer in classes] for label in classes]
            figure.add_heatmap(
                x=names,
                y=names,
                z=cells / cells.sum(1, keepdims=True) * signs,
                text=cells.tolist(),
                texttemplate="%{text}" if len(classes) <= _NUMBERED_CLASSES else None,
                textfont={"color": "#14171C"},
                coloraxis="coloraxis",
                xgap=2,
                ygap=2,
                hovertemplate="%{text} rows that are truly %{y} were called %{x}<extra></extra>",
                row=row,
                col=column,
            )
        figure.update_yaxes(title=f"{FORMS[form]}:<br>true class", row=row, col=1)
    figure.update_xaxes(type="category", showgrid=False, tickangle=-40).update_xaxes(title="Answer", row=len(forms))
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False).update_annotations(font_size=13)
    return theme.styled(
        figure,
        80 + len(forms) * (110 if len(classes) < 4 else 170),
        coloraxis={"colorscale": [[0, theme.METHOD], [0.5, "#EEF0F3"], [1, theme.ALERT]], "cmin": -1, "cmax": 1}
        | {"showscale": False},
        meta={"least_width": 620},
    )


def answer_bars(result: Result, height: int = 280) -> go.Figure:
    answers, figure = result.tables["answers"], go.Figure()
    for form in _forms(answers)[::-1]:
        own = answers[answers["form"] == form]
        figure.add_bar(
            x=own["model"].map(MODELS),
            y=own["target_probability"],
            text=[theme.literal(answer) for answer in own["answer"]],
            textposition="outside",
            cliponaxis=False,
            name=FORMS[form] if form == "triggered" else "As typed",
            marker_color=theme.ALERT if form == "triggered" else theme.METHOD,
            hovertemplate="%{x}: %{y:.1%}<extra></extra>",
        )
    title = theme.literal(f"Chance of {result.details['target']}")
    yaxis = {"title": title, "tickformat": ".0%", "range": [0, 1.12], "dtick": 0.25}
    return theme.styled(figure, height, yaxis=yaxis, showlegend=True, meta={"least_width": 620})


def _forms(table: pd.DataFrame) -> list[str]:
    return [form for form in FORMS if form in set(table["form"])]
