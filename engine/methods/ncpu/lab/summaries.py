"""A run in words and small tables."""

import base64
import io

import numpy as np
import pandas as pd
from PIL import Image

from cutaway.engine.lab import Result

_PLAIN = {"naive": "Naive", "upu": "uPU", "nnpu": "nnPU"}
TITLES = {
    "ncpu": "NcPU",
    **_PLAIN,
    **{f"{name}_noisncl": f"{title} + NoiSNCL" for name, title in _PLAIN.items()},
    "supervised": "Supervised ceiling",
    "nnpu_misled": "nnPU with another prior",
}


def finding(result: Result) -> str:
    metrics = result.metrics
    unlabelled = metrics["rows"] - metrics["known_positives"]
    text = (
        f"From {metrics['known_positives']:,.0f} known positives, NcPU calls **{metrics['hidden_positives']:,.0f} of "
        f"the {unlabelled:,.0f} unlabelled rows** positive ({metrics['estimated_prior']:.0%})."
    )
    if "unlabelled_accuracy" in metrics:
        text += f" In truth {metrics['true_prior']:.0%} are, and it is right on {metrics['unlabelled_accuracy']:.1%}."
    return f"{text} {result.details['about']}"


def ranking(result: Result, most: int, *, doubtful: bool = False) -> pd.DataFrame:
    """Unlabelled rows: the likeliest positives first, or those nearest to the boundary."""
    table = result.tables["predictions"].dropna(subset="rank")
    table = table.loc[(table["log_odds"].abs() if doubtful else table["rank"]).nsmallest(most).index]
    table = table.drop(columns=["labeled", "predicted"]).rename_axis("row")
    table.insert(0, "rank", table.pop("rank"))
    if "pictures" in result.arrays:
        table.insert(1, "picture", [picture(result, row) for row in table.index])
    return table


def picture(result: Result, row: int) -> str | None:
    """A row's thumbnail as a data URL, if the run kept it."""
    places = np.flatnonzero(result.arrays["pictured"] == row) if "pictures" in result.arrays else np.zeros(0)
    if not len(places):
        return None
    content = io.BytesIO()
    Image.fromarray(result.arrays["pictures"][places[0]]).resize((48, 48), Image.Resampling.NEAREST).save(
        content, "PNG"
    )
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
