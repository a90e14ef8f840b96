"""transfer.gap: the share recovered, from a user's own three sets of scores."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.inputs.schemas.numbers import to_numbers
from cutaway.engine.inputs.table import one_spelling, read_table
from cutaway.engine.lab import Output
from cutaway.engine.methods.transfer import gap_recovered
from cutaway.engine.methods.transfer.lab.settings import GapSettings
from cutaway.engine.progress import Progress
from cutaway.engine.stats import Interval, mean_interval

_ROLES = {
    "weak": ("weak", "base", "before", "untuned"),
    "tuned": ("tuned", "fine_tuned", "finetuned", "after", "student"),
    "strong": ("strong", "teacher", "frontier"),
}
_TASKS = ("task", "benchmark", "topic")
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
    table = read_table(source, [*_TASKS, *(name for names in _ROLES.values() for name in names)])
    columns = {role: table.find(names) for role, names in _ROLES.items()}
    if missing := [role for role, column in columns.items() if column is None]:
        raise CutawayError(
            f"{table.name} has no column for {listing(missing)}. It has {listing(table.frame.columns)}. "
            "Name its columns weak, tuned and strong, and task if there are several."
        )
    cells = table.frame[list(columns.values())].set_axis(list(_ROLES), axis=1).astype("str").fillna("")
    percent = cells.apply(lambda column: column.str.strip().str.endswith("%"))
    values, text = to_numbers(cells.apply(lambda column: column.str.strip().str.rstrip("%")), table.name)
    if (bad := text.to_numpy() | np.isinf(values.to_numpy())).any():
        row, column = np.argwhere(bad)[0]
        raise CutawayError(
            f"Row {row + 1} of {table.name} holds {cells.iat[row, column]!r} as a score. Enter a number."
        )
    task = table.find(_TASKS)
    tasks = table.frame[task].astype("str").fillna("").str.strip() if task else pd.Series("these scores", values.index)
    tasks = one_spelling(tasks)
    if tasks.nunique() > _MOST_TASKS:
        raise CutawayError(
            f"{table.name} has more than {_MOST_TASKS:,} tasks, the limit. If they are items, drop the column."
        )
    return values.mask(percent, values / 100).assign(task=tasks), table.notes
