"""transfer.gap: the share recovered, from a user's own three sets of scores."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.schemas.samples import require_numbers
from cutaway.engine.inputs.table import one_spelling, read_table
from cutaway.engine.lab import Output
from cutaway.engine.methods.transfer import gap_recovered
from cutaway.engine.methods.transfer.lab.settings import SCORES, GapSettings
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, mean_interval

_ROLES = tuple(SCORES.required)
_MOST_TASKS = 1000


def calculate(settings: GapSettings, progress: Progress) -> Output:
    scores, warnings = _read(settings.data) if settings.data else _typed(settings)
    sign, rows = -1 if settings.lower_is_better else 1, []
    for task, group in scores.groupby("task", sort=False):
        sets = {role: group[role].dropna() for role in _ROLES}
        if empty := [role for role, values in sets.items() if values.empty]:
            raise CutawayError(f"There is no {listing(empty)} score for {task!r}. Add one, or remove that task.")
        paired = settings.paired and bool(group[list(_ROLES)].notna().all(axis=None))
        if settings.paired and not paired:
            warnings.append(f"Some scores for {task!r} are missing, so its three sets were taken as unpaired.")
        share = gap_recovered(*(sign * values for values in sets.values()), paired=paired) or Interval(*[np.nan] * 3)
        means = {role: values.mean() for role, values in sets.items()}
        rows.append(
            {"task": task, "recovered": share.value, "low": share.low, "high": share.high, **means, "rows": len(group)}
        )
    table = pd.DataFrame(rows)
    defined = table.dropna(subset="recovered")
    if gapless := table["task"][table["recovered"].isna()].tolist():
        warnings.append(
            f"The strong model is no better than the weak one, beyond noise, on {listing(gapless)}. "
            "The share recovered is undefined there. If lower scores are better, set lower_is_better."
        )
    metrics = {role: table[role].mean() for role in _ROLES} | {"tasks": len(defined)}
    if len(defined):
        overall = mean_interval(defined["recovered"]) if len(defined) > 1 else Interval(*defined.iloc[0, 1:4])
        if np.isnan(overall.low):
            warnings.append("One score for each model gives no interval. Give one for each item, seed or task.")
        metrics |= {name: value for name, value in overall.as_metrics("recovered").items() if not np.isnan(value)}
    return Output(metrics, {"tasks": table}, warnings=warnings)


def _typed(settings: GapSettings) -> tuple[pd.DataFrame, list[str]]:
    columns = {role: pd.Series(getattr(settings, role), dtype=float) for role in _ROLES}
    return pd.DataFrame(columns).assign(task="these scores"), []


def _read(source: str) -> tuple[pd.DataFrame, list[str]]:
    table = read_table(source, SCORES)
    columns = [table.columns(role)[0] for role in _ROLES]
    tasks = one_spelling(table.texts("task").get("task", pd.Series(["these scores"] * table.rows)))
    if tasks.nunique() > _MOST_TASKS:
        raise CutawayError(
            f"{table.name} has more than {_MOST_TASKS:,} tasks, the limit. If they are items, set roles to task=none."
        )
    scores, other_text = table.numbers(columns)
    require_numbers(table, scores, other_text)
    table.rows_used = len(scores.dropna(how="all"))
    return scores.set_axis(list(_ROLES), axis=1).assign(task=tasks), table.notes
