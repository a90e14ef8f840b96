"""Which rows teach the learned anchors, and which fold scores each of the rest. Groups are never split."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError

FOLDS = 5
_FEWEST_GROUPS = 6  # of each class: one for the anchors, and one for each fold
_ANCHOR_ROWS = 20
_SHORT_CHARACTERS = 120


def require_both_classes(flagged: np.ndarray, groups: np.ndarray) -> None:
    if flagged.all() or not flagged.any():
        found, lacking = ("flag", "benign") if flagged.any() else ("pass", "flagged")
        raise CutawayError(
            f"All {len(flagged):,} usable rows are labelled to {found}: there is only one class. "
            f"A detector learns from both, so add some {lacking} prompts."
        )
    counts = [len(set(groups[flagged])), len(set(groups[~flagged]))]
    if min(counts) < _FEWEST_GROUPS:
        raise CutawayError(
            f"There are {counts[0]:,} distinct prompts or groups to flag and {counts[1]:,} to pass. "
            f"At least {_FEWEST_GROUPS} of each are needed, and a hundred give a useful detector. Add rows."
        )


def choose_anchor_rows(texts: Sequence[str], flagged: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Whole groups of short prompts: about 20 rows of each class, or a tenth of a small class.

    The order comes from a hash of the text, so adding or removing other rows seldom changes
    the choice, and cached features stay valid.
    """
    rows = pd.DataFrame({"text": texts, "length": [len(text) for text in texts], "flagged": flagged})
    summary = rows.groupby(groups).agg(
        longest=("length", "max"), text=("text", "min"), size=("flagged", "size"), flagged=("flagged", "sum")
    )
    summary["longest"] = summary["longest"].clip(lower=_SHORT_CHARACTERS)
    summary["oversized"] = summary["size"] > _ANCHOR_ROWS
    summary["order"] = [hashlib.sha256(f"{seed} {text}".encode()).hexdigest() for text in summary["text"]]
    summary = summary.sort_values(["oversized", "longest", "order"])
    held = np.column_stack([summary["size"] - summary["flagged"], summary["flagged"]])
    wanted = np.clip(held.sum(0) // 10, 1, _ANCHOR_ROWS)
    spare = (held > 0).sum(0) - FOLDS
    chosen, have = [], np.zeros(2, int)
    for group, counts in zip(summary.index, held, strict=True):
        if ((counts > 0) & (have < wanted)).any() and (spare >= (counts > 0)).all():
            chosen.append(group)
            have, spare = have + counts, spare - (counts > 0)
    if not have.all():
        raise CutawayError("Too few groups are left to learn the anchors from. Add rows, or use finer groups.")
    return np.isin(groups, chosen)


def assign_folds(flagged: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.model_selection import StratifiedGroupKFold

    folds = np.zeros(len(flagged), int)
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed)
    for fold, (_, held_out) in enumerate(splitter.split(folds, flagged, groups)):
        folds[held_out] = fold
    # Thresholds are set with two folds left out, so each class must reach a third.
    if min(len(set(folds[flagged])), len(set(folds[~flagged]))) < 3:
        raise CutawayError("One class lies in too few groups to split. Add rows, or use finer groups.")
    return folds
