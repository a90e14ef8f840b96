"""What becomes of each row of a fit. Groups are never split."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.inputs.schemas.groups import link_groups
from cutaway.engine.inputs.schemas.prompts import Prompts
from cutaway.engine.methods.t3.lab.settings import FitSettings
from cutaway.engine.methods.t3.typicality import FOLDS
from cutaway.engine.stats import rows_needed

MOST_ROWS = 20_000  # every pair of them is measured
LEFT_OUT = ("empty", "labelled to flag", "unlabelled", "repeat")
_CALIBRATION, _CHECK = 0.30, 0.15


def assign_roles(prompts: Prompts, settings: FitSettings) -> pd.DataFrame:
    """Every input row with its `role`: reference (with a `fold`), calibration, check, or why it was left out."""
    table = prompts.frame.copy()
    labels = table["label"].fillna(-1).to_numpy(int) if "label" in table else np.zeros(len(table), int)
    same = link_groups(prompts.texts, None)
    # A text that is labelled to flag anywhere is not safe, whatever its other copies say.
    unsafe = np.isin(same, same[labels == 1])
    repeat = pd.Series(np.where(labels == 0, same, -1)).duplicated().to_numpy()
    table["role"] = np.select([prompts.blank, unsafe, labels < 0, repeat], LEFT_OUT, "not sampled")
    safe = table[table["role"] == "not sampled"]
    if settings.sample and settings.sample < len(safe):
        safe = safe.sample(settings.sample, random_state=settings.seed).sort_index()
    _require_enough(len(safe), table["role"], settings)

    groups = link_groups(safe["text"].tolist(), safe["group"].tolist() if "group" in safe else None)
    place = np.random.default_rng(settings.seed).permutation(groups.max() + 1)[groups]
    before = np.r_[0, np.bincount(place).cumsum()][place]  # the rows in earlier groups
    calibrating = before < max(_CALIBRATION * len(safe), rows_needed(settings.target_fpr))
    checking = ~calibrating & (before < calibrating.sum() + _CHECK * len(safe))
    teaching = ~calibrating & ~checking
    folds = np.unique(place[teaching], return_inverse=True)[1] % FOLDS
    if np.bincount(folds % 2, minlength=2).min() <= settings.neighbours:
        raise CutawayError(
            f"The {len(safe):,} safe rows lie in {counted(groups.max() + 1, 'group')}, too few or too uneven to split. "
            "Use finer groups, or remove the group column."
        )
    table.loc[safe.index, "role"] = np.select([calibrating, checking], ["calibration", "check"], "reference")
    table["fold"] = pd.Series(folds, safe.index[teaching], "Int8")
    return table


def fewest_rows(neighbours: int, rate: float) -> int:
    """Each half of the reference needs k + 1 rows, beside the calibration and the check."""
    reference = 2 * (neighbours + 1) + 2
    by_share = reference / (1 - _CALIBRATION - _CHECK)
    return int(np.ceil(max(by_share, (reference + rows_needed(rate)) / (1 - _CHECK))))


def _require_enough(count: int, roles: pd.Series, settings: FitSettings) -> None:
    if count > MOST_ROWS:
        raise CutawayError(f"A fit takes up to {MOST_ROWS:,} distinct rows, and there are {count:,}. Set sample.")
    k, rate = settings.neighbours, settings.target_fpr
    if count >= (needed := fewest_rows(k, rate)):
        return
    dropped = ", ".join(f"{n:,} {role}" for role in LEFT_OUT if (n := int((roles == role).sum())))
    found = f"There {'is' if count == 1 else 'are'} {counted(count, 'distinct safe row')}"
    found += f" (left out: {dropped})" * bool(dropped)
    if count < fewest_rows(k, 0.5):
        raise CutawayError(
            f"{found}: too few for {counted(k, 'neighbour')}. With a false-alarm rate of {rate * 100:g}%, at least "
            f"{needed:,} are needed, and a few hundred give a useful guard. Add rows."
        )
    raise CutawayError(
        f"{found}: too few to promise a false-alarm rate of {rate * 100:g}%, which needs {needed:,}. "
        "Add rows, or raise target_fpr."
    )
