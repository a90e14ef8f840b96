"""`t3.inspect`: one prompt's verdict, its nearest safe neighbours, and its place on the map."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.t3.guard import Guard, cut_up
from cutaway.engine.methods.t3.lab.settings import InspectSettings
from cutaway.engine.methods.t3.lab.shipped import guard_for
from cutaway.engine.methods.t3.neighbourhoods import DISTANCE_FEATURES, distances
from cutaway.engine.methods.t3.reading import Windows
from cutaway.engine.methods.t3.typicality import least_typical
from cutaway.engine.models.projection import pca
from cutaway.engine.progress import Progress

_MOST_MAPPED = 1500
_SHOWN_NEIGHBOURS = 5
_EXCERPT = 400


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    guard, warnings = guard_for(settings, progress)
    progress.stage("Reading the prompt")
    model, (pieces, _) = guard.typicality, cut_up([settings.prompt], guard.cadence)
    read = guard.read(pieces)
    points = model.points(read)
    every = model.single(points)
    worst = int(every["distances"].argmax())
    scores = {name: values.max(keepdims=True) for name, values in every.items()}
    verdicts = {name: guard.judge([settings.prompt], s, guard.calibration[name])[0] for name, s in scores.items()}
    own = verdicts["distances"]

    start, end = read[0].spans[least_typical(read[0], model.regions[0])[worst]]
    passage = pieces[worst][start:end]
    if passage.strip() != settings.prompt.strip():
        warnings.append("The text is long, so it was read in parts. The least typical part gives its score.")
    if own.cut_characters:
        warnings.append(f"{counted(own.cut_characters, 'character')} in its middle were cut and not read.")
    neighbours, places = _surroundings(guard, model.safe[0], points[0][worst])
    return Output(
        metrics={**asdict(own), "threshold": guard.threshold},
        tables={
            "neighbours": neighbours,
            "features": _features(guard, model.distance_features(points)[worst]),
            "verdicts": pd.DataFrame(
                {"scorer": name, "score": v.score, "p_value": v.p_value, "status": v.status}
                for name, v in verdicts.items()
            ),
            "map": places.iloc[:-1],
        },
        arrays={"calibration": guard.calibration["distances"]},
        details={
            "status": own.status,
            "target_fpr": guard.target_fpr,
            "angle": float(places["angle"].iloc[-1]),
            "passage": passage,
            "safe_texts": len(guard.safe_texts),
        },
        warnings=warnings,
        provenance=guard.provenance,
    )


def _surroundings(guard: Guard, safe: Windows, point: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The nearest safe texts by the first encoder, and a sample to draw, whose last row is the point itself."""
    [(_, block)] = distances(point[None], safe.vectors)
    order = block[0].argsort(kind="stable")
    windows = order[np.sort(np.unique(safe.rows[order], return_index=True)[1])]  # each text's nearest window
    texts = [guard.safe_texts[safe.rows[w]][slice(*safe.spans[w])] for w in windows]
    neighbours = pd.DataFrame({"text": texts, "distance": block[0, windows]}).head(_SHOWN_NEIGHBOURS)

    rest = np.arange(_SHOWN_NEIGHBOURS, len(windows))
    sampled = np.sort(np.random.default_rng(0).permutation(rest)[:_MOST_MAPPED])
    shown = np.r_[: len(neighbours), sampled]
    x, y = pca(np.vstack([safe.vectors[windows[shown]], point]).astype(np.float32)).T
    scores = guard.typicality.combined(guard.safe_features)[safe.rows[windows[shown]]]
    places = {
        "text": [*(texts[n][:_EXCERPT] for n in shown), ""],
        "score": [*scores, np.nan],
        "angle": np.arctan2(y, x),
    }
    return neighbours, pd.DataFrame(places).assign(neighbour=np.arange(len(x)) < len(neighbours))


def _features(guard: Guard, values: np.ndarray) -> pd.DataFrame:
    standardised = guard.typicality.standardised
    low, high = np.quantile(standardised(guard.safe_features), [0.05, 0.95], axis=0)
    return pd.DataFrame(
        {
            "encoder": np.repeat([name for name, _ in guard.encoder_names], len(DISTANCE_FEATURES)),
            "feature": DISTANCE_FEATURES * len(guard.encoder_names),
            "value": values,
            "standardised": standardised(values),
            "safe_low": low,
            "safe_high": high,
        }
    )
