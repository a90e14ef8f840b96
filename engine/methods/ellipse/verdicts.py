"""From every candidate's checks to one verdict per output, with a status that says how far to trust it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted, listing
from cutaway.engine.methods.ellipse.checking import LOOSE_DISTANCE

NONE = "none"
_BLIND_RESIDUAL = 0.2  # nats. Distinct models can lie this near to each other's planes.
_FEW_SPARE_VALUES = 16
UNCERTAIN = ("loose match", "too coarse", "overlap", "too few values")
_SHOWN = ["distance", "residual", "distance_tolerance", "residual_tolerance", "values", "stored_as", "run_in"]
_ADVICE = {
    "loose match": "so coarse or so few values that the ellipse is blurred. A close relative of the model named "
    "could pass too. Finer or more values would settle it.",
    "too coarse": "a candidate passes (see `fits`), but rounding blurs its key so much that other models would "
    "too, so none is named. It takes outputs computed and saved in a finer format.",
    "overlap": "the keys of several candidates overlap at this precision (see `fits`). One is named only if its "
    "residual is clearly the least. A fine-tune that leaves the last norm and the unembedding alone, as most LoRA "
    "does, keeps its parent's key.",
    "off the ellipse": "in a candidate's plane but off its ellipse. That is a temperature that was not stated, "
    "logarithms that are not natural, a relative with the same unembedding, or a forgery.",
    "too few values": "too few values to decide for at least one candidate. Each needs its width plus 2, and about "
    "30 more if the values are rounded.",
}


def decide(checks: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """`model` is the candidate that passes both checks, or "none". The measures are those of the `nearest`."""
    names = np.array(list(checks), object)

    def stacked(column: str) -> np.ndarray:
        return np.stack([table[column].to_numpy() for table in checks.values()])

    residual, freedom, tolerance = stacked("residual"), stacked("freedom"), stacked("distance_tolerance")
    loose = tolerance > LOOSE_DISTANCE
    # With the ellipse blurred and few values to spare, a stranger could pass by luck.
    undecided = np.isnan(residual) | (stacked("accepted") & loose & (freedom < _FEW_SPARE_VALUES))
    accepted = stacked("accepted") & ~undecided
    in_plane = stacked("in_plane") & ~undecided
    # With the plane blurred too, a key passes strangers as a rule. It names no one, and yields to a sharper key.
    sharp = accepted & ~(loose & (stacked("residual_tolerance") > _BLIND_RESIDUAL))
    accepted = np.where(sharp.any(0), sharp, accepted)
    order = np.lexsort((stacked("distance"), residual.astype(np.float32), ~in_plane, ~accepted), axis=0)
    rows = np.arange(residual.shape[1])
    best, second = (order[0], rows), (order[min(1, len(names) - 1)], rows)

    passing = accepted.sum(0)
    is_clear = residual[second] > residual[best] * (1.1 + 4 / np.sqrt(np.maximum(freedom[best], 1)))
    statuses = {
        "overlap": passing > 1,
        "too coarse": (passing == 1) & ~sharp[best],
        "loose match": (passing == 1) & loose[best],
        "match": passing == 1,
        "too few values": undecided.any(0),
        "off the ellipse": (in_plane & ~loose).any(0),
    }
    shown = {column: stacked(column)[best] for column in _SHOWN}
    return pd.DataFrame(
        {
            "model": np.where(sharp[best] & ((passing == 1) | is_clear), names[order[0]], NONE),
            "status": np.select(list(statuses.values()), list(statuses), "no fit"),
            "nearest": names[order[0]],
            **shown,
            "fits": [", ".join(names[column]) for column in accepted.T],
        }
    )


def warnings_for(verdicts: pd.DataFrame, checks: Mapping[str, pd.DataFrame]) -> list[str]:
    counts = verdicts["status"].value_counts()
    found = [f"{counted(counts[status], 'output')}: {advice}" for status, advice in _ADVICE.items() if status in counts]
    unnamed = (verdicts["fits"] == "") & (verdicts["stored_as"] != "float32")
    if near := [name for name, table in checks.items() if (table["fits_16_bits"] & ~table["accepted"] & unnamed).any()]:
        found.append(
            f"Some unnamed outputs would fit {listing(near)} if the model ran in 16 bits, which rounded values "
            "do not show. If it did, set run_in."
        )
    return found
